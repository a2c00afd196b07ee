"""A model's tensors in int8 and int4, with the steps that keep GPT-2 faithful."""

import numpy as np

from gptkit.arrays import Array, Weights
from gptkit.config import Config
from gptkit.export.calibration import Inputs, block_inputs
from gptkit.export.floats import Tensors, mean_row
from gptkit.export.layers import HEAD, HEAD_INPUT, MEAN_ROW, NORM_BEFORE, mixer
from gptkit.export.rounding import error_feedback, round_int4, round_int8
from gptkit.progress import track

_HEAD_COLUMNS = 4096  # rounded at a time, to bound memory
_CLIPPED = 1e-5  # the share of inputs that may be clipped, to round the rest more finely

# Every later token attends to position 0, so it counts for more than its share of the samples.
_FIRST_IN_BALANCE, _FIRST_IN_FEEDBACK = 0.25, 0.1


def quantised_tensors(
    config: Config, weights: Weights, precision: str, windows: Array, compensate: bool
) -> Tensors:
    """The blocks and the head, tuned on token ids `windows` [count, tokens].

    With `compensate`, later weights make up for the rounding of earlier ones, which is slower.
    """
    blocks = block_inputs(config, weights, windows)
    for block in track(blocks, f"Quantising to {precision}", total=config.n_layer + 1):
        for name, inputs in block.items():
            if name == HEAD:
                yield from _head(weights[config.unembedding], inputs, compensate)
            else:
                yield from _linear(weights, name, inputs, precision, compensate)


def _linear(
    weights: Weights, name: str, inputs: Inputs, precision: str, compensate: bool
) -> Tensors:
    rounder = round_int8 if precision == "int8" else round_int4
    matrix = weights[f"{name}.weight"]
    bias = weights[f"{name}.bias"] + inputs.mean @ matrix
    _, layer, kind = name.split(".", 2)
    if kind in NORM_BEFORE:
        change = _InputChange(inputs, _rms(matrix, 1), mix=precision == "int8")
        rounded = rounder(change.undo_in(matrix), change.feedback() if compensate else None)
        # The LayerNorm before it now gives (x - mean) / spread, at no cost.
        norm = f"h.{layer}.{NORM_BEFORE[kind]}"
        yield f"{norm}.weight", weights[f"{norm}.weight"] / change.spread
        yield f"{norm}.bias", (weights[f"{norm}.bias"] - inputs.mean) / change.spread
    else:
        rounded = rounder(matrix, error_feedback(_samples(inputs)) if compensate else None)
        bias -= inputs.mean @ rounded.values  # so that the mean input suffers no rounding error
    yield f"{name}.bias", bias
    yield from ((f"{name}.{suffix}", tensor) for suffix, tensor in rounded.tensors.items())


def _head(unembedding: Array, inputs: Inputs, compensate: bool) -> Tensors:
    """This is where ordinary quantisation breaks GPT-2.

    A few channels after ln_f are huge, and they meet a part that all the unembedding's rows
    share. So that mean row stays in fp32, and the channels are centred and balanced.
    """
    mean = mean_row(unembedding)
    variance = np.einsum("vw,vw->w", unembedding, unembedding) / len(unembedding) - mean * mean
    change = _InputChange(inputs, np.sqrt(np.abs(variance)), mix=True)
    feedback = change.feedback() if compensate else None
    parts = []
    for start in range(0, len(unembedding), _HEAD_COLUMNS):
        matrix = (unembedding[start : start + _HEAD_COLUMNS] - mean).T
        rounded = round_int8(change.undo_in(matrix), feedback)
        parts.append(rounded.tensors | {"bias": inputs.mean @ matrix})
    yield MEAN_ROW, mean[:, None]
    yield f"{HEAD_INPUT}.mean", inputs.mean
    yield f"{HEAD_INPUT}.spread", change.spread
    for suffix in parts[0]:
        yield f"{HEAD}.{suffix}", np.concatenate([part[suffix] for part in parts], axis=-1)


class _InputChange:
    """Makes a layer's centred inputs easier to round, in a way that its matrix can undo.

    Each channel is divided by a spread, so that inputs and weights share the hard channels
    (SmoothQuant, Xiao et al.). With `mix`, neighbouring channels are then mixed, which spreads
    what outliers are left, and the whole is scaled to lie from -1 to 1.
    """

    def __init__(self, inputs: Inputs, weight_size: Array, mix: bool) -> None:
        self._inputs = inputs
        self._mixer = mixer(len(weight_size)) if mix else np.ones((1, 1), np.float32)
        input_size = np.maximum(_rms(inputs.later, 0), _FIRST_IN_BALANCE * _rms(inputs.first, 0))
        self.spread = np.sqrt(_above_zero(input_size) / _above_zero(weight_size))
        if mix:
            later, first = (np.abs(self._apply(x)) for x in (inputs.later, inputs.first))
            reach = max(np.quantile(later, 1 - _CLIPPED), first.max())
            self.spread *= reach or 1

    def undo_in(self, matrix: Array) -> Array:
        """The matrix [inputs, outputs] that gives the same product from the changed inputs."""
        blocks = (matrix * self.spread[:, None]).reshape(-1, len(self._mixer), matrix.shape[1])
        mixed: Array = self._mixer.T @ blocks
        return mixed.reshape(matrix.shape)

    def feedback(self) -> Array:
        return error_feedback(self._apply(_samples(self._inputs)))

    def _apply(self, x: Array) -> Array:
        mixed: Array = (x / self.spread).reshape(-1, len(self._mixer)) @ self._mixer
        return mixed.reshape(x.shape)


def _samples(inputs: Inputs) -> Array:
    weight = (_FIRST_IN_FEEDBACK * len(inputs.later) / len(inputs.first)) ** 0.5
    return np.concatenate([inputs.later, weight * inputs.first])


def _rms(values: Array, axis: int) -> Array:
    rms: Array = np.sqrt(np.square(values).mean(axis))
    return rms


def _above_zero(sizes: Array) -> Array:
    floored: Array = np.maximum(sizes, 1e-3 * sizes.mean() + 1e-12)
    return floored
