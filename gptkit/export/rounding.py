"""Round a matrix [inputs, outputs] to 8 or 4 bits, in the layouts of ONNX Runtime's kernels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gptkit.base.arrays import Array
from gptkit.bundle.integers import INT4_BLOCK

_PAIR_LIMIT = 128
_DAMPING = 0.05


@dataclass(frozen=True)
class Rounded:
    tensors: dict[str, Array]  # by the suffix of their names
    values: Array  # [inputs, outputs], what they stand for


def error_feedback(samples: Array) -> Array:
    """How a row's rounding error is best made up for by the later rows (GPTQ, Frantar et al.).

    From inputs [samples, inputs], the upper Cholesky factor of their inverse covariance.
    """
    from scipy.linalg import cholesky, lapack

    # Factoring it in reverse order gives the inverse's factor without forming the inverse.
    # Every matrix lies by columns, as LAPACK wants it, so that none is transposed on the way.
    backwards = samples[:, ::-1].copy()
    covariance = (backwards.T @ backwards).T
    diagonal = np.diag_indices_from(covariance)
    covariance[diagonal] += _DAMPING * covariance[diagonal].mean() + 1e-6
    factor = cholesky(covariance, lower=True, overwrite_a=True, check_finite=False)
    return np.asfortranarray(lapack.strtri(factor, lower=1, overwrite_c=1)[0][::-1, ::-1])


def round_int8(matrix: Array, feedback: Array | None) -> Rounded:
    """One scale an output.

    Without VNNI, x86 adds the products of two neighbouring rows in 16 bits, and saturates. No
    two neighbours here sum to over 128, so the result is exact on every CPU. That costs about
    half a bit, where the usual cure of 7-bit weights costs a whole one.
    """
    pairs = matrix[0:-1:2] + matrix[1::2]
    reach = np.maximum(np.abs(matrix).max(0), np.abs(pairs).max(0, initial=0))
    scale = np.where(reach > 0, reach / (_PAIR_LIMIT - 1), 1).astype(np.float32)
    steps = np.ascontiguousarray(matrix) / scale  # by rows, which are rounded in turn
    if feedback is None:
        np.rint(steps, out=steps)
    else:

        def round_row(row: int) -> Array:
            partner = steps[row - 1] if row % 2 else 0
            low = np.maximum(-_PAIR_LIMIT - partner, -127)
            high = np.minimum(_PAIR_LIMIT - partner, 127)
            rounded: Array = np.minimum(np.maximum(np.rint(steps[row]), low), high)
            return rounded

        _round_in_turn(steps, feedback, round_row)
    return Rounded({"weight": steps.astype(np.int8), "scale": scale}, steps * scale)


def round_int4(matrix: Array, feedback: Array | None) -> Rounded:
    """A scale and a zero point for each block of INT4_BLOCK inputs of each output."""
    inputs, outputs = matrix.shape
    blocks = -(-inputs // INT4_BLOCK)
    values = matrix.copy()
    codes = np.zeros((blocks * INT4_BLOCK, outputs), np.uint8)
    scales = np.empty((blocks, outputs), np.float32)
    zeros = np.zeros((blocks + blocks % 2, outputs), np.float32)

    def round_row(row: int) -> Array:
        block = row // INT4_BLOCK
        if row % INT4_BLOCK == 0:
            scales[block], zeros[block] = _best_grid(values[row : row + INT4_BLOCK])
        rounded, codes[row] = _snap(values[row], scales[block], zeros[block])
        return rounded

    _round_in_turn(
        values, np.eye(inputs, dtype=np.float32) if feedback is None else feedback, round_row
    )
    tensors = {
        "weight": _pack(codes).reshape(outputs, blocks, -1),
        "scale": scales.T,
        "zero": _pack(zeros.astype(np.uint8)),
    }
    return Rounded(tensors, values)


def _round_in_turn(matrix: Array, feedback: Array, round_row: Callable[[int], Array]) -> None:
    """Round the rows in place, in order, passing each one's error on to those still to come."""
    errors = np.empty_like(matrix)
    for start in range(0, len(matrix), INT4_BLOCK):
        end = min(start + INT4_BLOCK, len(matrix))
        matrix[start:end] -= feedback[:start, start:end].T @ errors[:start]
        for row in range(start, end):
            matrix[row] -= feedback[start:row, row] @ errors[start:row]
            rounded = round_row(row)
            errors[row] = (matrix[row] - rounded) / feedback[row, row]
            matrix[row] = rounded


def _best_grid(block: Array) -> tuple[Array, Array]:
    """The scales and zero points with the least squared error: clipping a little often wins."""
    low, high = block.min(0, initial=0), block.max(0, initial=0)
    shrink = np.array([1.0, 0.96, 0.92, 0.88], np.float32)[:, None]
    scales = np.maximum((high - low) * shrink / 15, 1e-12)
    zeros = np.clip(np.rint(7.5 - (high + low) / 2 / scales), 0, 15)
    errors = [
        np.square(_snap(block, *grid)[0] - block).sum(0) for grid in zip(scales, zeros, strict=True)
    ]
    best = np.argmin(errors, axis=0), np.arange(block.shape[1])
    return scales[best], zeros[best]


def _snap(values: Array, scale: Array, zero: Array) -> tuple[Array, Array]:
    """The nearest values on a grid, and their codes."""
    codes = np.minimum(np.maximum(np.rint(values / scale) + zero, 0), 15)
    return (codes - zero) * scale, codes


def _pack(codes: Array) -> Array:
    """[rows, outputs] -> [outputs, rows / 2], the earlier of two codes in the low bits."""
    packed: Array = (codes[0::2] | codes[1::2] << 4).T
    return packed
