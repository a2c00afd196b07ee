"""Read a residual stream as predictions: through `ln_f` and the unembedding, as the model does."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gptkit.analysis.weights import unembedding
from gptkit.architecture.numpy_ops import NumpyOps
from gptkit.base.arrays import Array
from gptkit.base.progress import track
from gptkit.runtime.logits import check_finite, highest_first, log_softmax
from gptkit.runtime.model import Model

TOP = 5
_ROWS_AT_ONCE = 256  # of logits
_LONG_TEXT = 128  # tokens, past which progress is shown

# Changes the logits [layers, vocab] of one position, at every layer but the last.
Correction = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Readout:
    """What is kept of each layer's prediction at each position: [layers, tokens]."""

    top_ids: Array  # [layers, tokens, TOP], the likeliest first
    top_probabilities: Array  # of top_ids
    rank: Array  # of the chosen token; 1 is the likeliest
    probability: Array  # of the chosen token
    entropy: Array  # nats
    kl: Array  # KL(last layer || this one), in nats


def read_out(
    model: Model, states: Array, final: Array, token: int, correct: Correction | None = None
) -> Readout:
    """`states` is [layers, tokens, width], before `ln_f`.

    The last layer is read from `final` [tokens, width], which the model itself had after `ln_f`.
    """
    layers, tokens, width = states.shape
    head, ops = unembedding(model), NumpyOps(model.config, model.bundle.weights())
    step = math.ceil(_ROWS_AT_ONCE / layers)
    summaries = []
    starts = range(0, tokens, step)
    for start in track(starts, "Reading the layers") if tokens > _LONG_TEXT else starts:
        part = states[:, start : start + step].swapaxes(0, 1).reshape(-1, width)
        normed = ops.norm("ln_f", part)
        normed[layers - 1 :: layers] = final[start : start + step]  # an edit may have changed it
        for logits in (normed @ head.T).reshape(-1, layers, len(head)):
            if correct:
                logits[:-1] = correct(logits[:-1])
            summaries.append(_summarise(logits, token))
    return Readout(*(np.stack(column, axis=1) for column in zip(*summaries, strict=True)))


def _summarise(logits: Array, token: int) -> list[Array]:
    """One position's part of each field of `Readout`. Its logits [layers, vocab] are overwritten.

    Layers are taken one at a time, because a single row fits in the CPU's cache.
    """
    final = log_softmax(logits[-1])
    expected, fields = np.exp(final), []
    for row in logits:
        row -= row.max()
        weights = np.exp(row)
        total = weights.sum()
        row -= np.log(total)
        entropy = -(weights @ row) / total
        check_finite(entropy)
        top, rank = highest_first(row, TOP), 1 + np.count_nonzero(row > row[token])
        kl = (expected @ (final - row)).clip(0)
        fields.append((top, np.exp(row[top]), rank, np.exp(row[token]), entropy.clip(0), kl))
    return [np.array(field) for field in zip(*fields, strict=True)]
