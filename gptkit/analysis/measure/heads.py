"""Score heads on random tokens that repeat, where nothing but position and repetition can help."""

from dataclasses import dataclass

import numpy as np

from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.runtime.model import Model

SEQUENCES = 4
_PERIOD = 40


@dataclass(frozen=True, eq=False)
class HeadScores:
    """Mean attention, from 0 to 1: [layers, heads]."""

    previous_token: Array  # to the token just before
    induction: Array  # to the token that followed this one the first time
    period: int  # how many random tokens were repeated


def repeated_tokens(model: Model) -> Array:
    """[SEQUENCES, 1 + 2 period]: one token to fill position 0, then distinct tokens, twice."""
    size, start = model.tokenizer.size, model.bundle.start_token
    period = min(_PERIOD, size - 1, (model.config.n_positions - 1) // 2)
    if period < 2:
        raise GptkitError("Scoring heads needs a context of 5 tokens and a vocabulary of 3.")
    random = np.random.default_rng(0)
    drawn = np.stack([random.choice(size, period + 1, replace=False) for _ in range(SEQUENCES)])
    if start is not None:
        drawn[:, 0] = start
    return np.hstack([drawn, drawn[:, 1:]])


def score_heads(model: Model) -> HeadScores:
    rows = repeated_tokens(model)
    length = rows.shape[1]
    period = length // 2
    passes = model.forward_batch(rows.tolist(), attentions=True, logits="none")
    maps = np.mean([np.asarray(out.attentions) for out in passes], axis=0)

    def looking_back(distance: int, first: int) -> Array:
        queries = np.arange(first, length)
        mean: Array = maps[:, :, queries, queries - distance].mean(-1)
        return mean

    # Idle heads rest on position 0, so looking back to it from position 1 shows nothing.
    return HeadScores(looking_back(1, 2), looking_back(period - 1, period + 1), period)
