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


def score_tokens(
    logits: Array, tokens: Sequence[int], alternatives: int, size: int
) -> list[TokenScore]:
    """Of `tokens` that may follow the logits [vocab]. Only the first `size` have a token."""
    log_probs = log_softmax(logits)
    own = log_probs[list(tokens)].tolist()
    check_finite(*own)
    top = highest_first(log_probs[:size], alternatives)
    rivals = top.tolist(), log_probs[top].tolist()
    return [TokenScore(*pair, *rivals) for pair in zip(tokens, own, strict=True)]


def as_arrays(scores: Sequence[TokenScore], alternatives: int) -> tuple[Array, Array, Array]:
    """log_probs [tokens], then top_ids and top_log_probs [tokens, alternatives]."""
    shape = len(scores), alternatives
    return (
        np.array([score.log_prob for score in scores], np.float32),
        np.array([score.top_ids for score in scores], np.int64).reshape(shape),
        np.array([score.top_log_probs for score in scores], np.float32).reshape(shape),
    )
