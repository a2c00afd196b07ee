"""Small functions of logits, which decoding, scoring and the studies share."""

import math

import numpy as np

from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError

_COLUMNS = 16  # for each score that is sought


def log_softmax(logits: Array) -> Array:
    """Over the last axis."""
    shifted = logits - logits.max(-1, keepdims=True)
    log_probs: Array = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return log_probs


def check_finite(*values: float) -> None:
    if not all(map(math.isfinite, values)):
        raise GptkitError(
            "The model's logits are NaN or infinite. Its weights may be damaged or may overflow "
            "this precision, or an edit is too large. Check the checkpoint, or try fp32."
        )


def highest(scores: Array, count: int) -> Array:
    """The indices of the `count` highest scores and of any tied with them, in no order."""
    if count >= len(scores):
        return np.flatnonzero(scores > -np.inf)
    if rows := len(scores) // (_COLUMNS * count):
        # The highest of the columns' maxima set a floor, which few other scores reach.
        maxima = scores[: rows * _COLUMNS * count].reshape(rows, -1).max(0)
        near = np.flatnonzero(scores >= np.partition(maxima, -count)[-count])
    else:
        near = np.arange(len(scores))
    top: Array = near[scores[near] >= np.partition(scores[near], -count)[-count]]
    return top


def highest_first(scores: Array, count: int) -> Array:
    """The indices of the `count` highest scores. Of equal ones, the earlier comes first."""
    top = highest(scores, count) if 0 < count < len(scores) else np.arange(min(count, len(scores)))
    return top[np.argsort(-scores[top], kind="stable")[:count]]
