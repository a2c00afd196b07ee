"""How likely the model found a token, before any penalty, filter or temperature."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gptkit.base.arrays import Array
from gptkit.runtime.logits import check_finite, highest_first, log_softmax


class TokenScore(NamedTuple):
    token: int
    log_prob: float
    top_ids: list[int]  # the likeliest first
    top_log_probs: list[float]


def score_token(logits: Array, token: int, alternatives: int, size: int) -> TokenScore:
    """From the logits [vocab] that `token` follows. Only the first `size` have a token."""
    log_probs = log_softmax(logits)
    check_finite(log_probs[token])
    top = highest_first(log_probs[:size], alternatives)
    return TokenScore(token, float(log_probs[token]), top.tolist(), log_probs[top].tolist())


def as_arrays(scores: Sequence[TokenScore], alternatives: int) -> tuple[Array, Array, Array]:
    """log_probs [tokens], then top_ids and top_log_probs [tokens, alternatives]."""
    shape = len(scores), alternatives
    return (
        np.array([score.log_prob for score in scores], np.float32),
        np.array([score.top_ids for score in scores], np.int64).reshape(shape),
        np.array([score.top_log_probs for score in scores], np.float32).reshape(shape),
    )
