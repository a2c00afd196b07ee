"""Carry many cotangents at once back through the blocks, over one window of text."""

from collections.abc import Iterator

import numpy as np

from gptkit.architecture.block import block, embed
from gptkit.architecture.config import Config
from gptkit.architecture.numpy_ops import NumpyOps
from gptkit.architecture.tape import Tape
from gptkit.base.arrays import Array, Weights
from gptkit.base.errors import GptkitError

MAX_GRADIENT_BYTES = 4 << 30


def pull_back(
    config: Config, weights: Weights, ids: Array, cotangents: Array, first: int
) -> Iterator[tuple[int, Array]]:
    """Carry cotangents [rows, width], placed at each position of `ids` from `first` on, down.

    They start at the last block's output. For each block before it, from the top, this yields the
    block's number and the gradient at its output, averaged over those positions: [rows, width].
    """
    states, tapes = embed(NumpyOps(config, weights, range(len(ids))), ids[None]), []
    for layer in range(config.n_layer):
        tape = Tape(config, weights, len(ids), first)
        states = block(tape, layer, states)
        tapes.append((tape, states))

    gradient = np.repeat(cotangents[:, None], len(ids) - first, axis=1)
    for layer in range(config.n_layer - 1, 0, -1):
        tape, output = tapes.pop()
        tape.pull_through(output, gradient)
        mean = gradient.mean(1)
        if not np.isfinite(mean).all():
            raise GptkitError("The model's gradients are not finite. Check its weights.")
        yield layer - 1, mean


def check_memory(config: Config, vectors: int, remedy: str) -> None:
    """Refuse to hold so many gradients of the residual stream, and advise `remedy`."""
    needed = 4 * vectors * config.n_embd
    if needed > MAX_GRADIENT_BYTES:
        raise GptkitError(
            f"This fit needs {needed / 2**30:.1f} GiB for its gradients, and the limit is "
            f"{MAX_GRADIENT_BYTES >> 30}. Use {remedy}."
        )
