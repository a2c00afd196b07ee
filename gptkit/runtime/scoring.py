"""Log-probabilities of a text of any length, through a window that slides over it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from gptkit.arrays import Array
from gptkit.checks import check_int
from gptkit.errors import GptkitError
from gptkit.fidelity import log_softmax
from gptkit.runtime.engine import Engine
from gptkit.runtime.sampling import check_finite

MAX_ALTERNATIVES = 100


@dataclass(frozen=True)
class Scored:
    """The tokens that one window was the first to predict."""

    previous: int  # the token before them
    token_ids: Array  # [tokens]
    log_probs: Array  # [tokens]
    top_ids: Array  # [tokens, alternatives]
    top_log_probs: Array


def score_windows(
    engine: Engine, pieces: Iterable[list[int]], stride: int | None, alternatives: int = 0
) -> Iterator[Scored]:
    """Score every token of `pieces` but the first, once, holding only a window in memory."""
    context = engine.config.n_positions
    stride = check_int("stride", max(1, context // 2) if stride is None else stride, 1, context)
    size = engine.bundle.tokenizer.size
    alternatives = min(check_int("alternatives", alternatives, 0, MAX_ALTERNATIVES), size)
    # Windows overlap by at least a token, which the next one is predicted from.
    for window, new in _windows(pieces, context, max(1, min(stride, context - 1))):
        run = engine.start(1, len(window))
        logits = run.feed([window[:-1]], logits=new).logits[0]
        targets = np.array(window[-new:])
        top_ids = np.empty((new, alternatives), np.int64)
        for row, top in zip(logits, top_ids, strict=True):
            row[:] = log_softmax(row)
            if alternatives:
                best = np.argpartition(row[:size], -alternatives)[-alternatives:]
                top[:] = best[np.argsort(-row[best])]
        log_probs = logits[np.arange(new), targets]
        check_finite(log_probs.sum())
        top_log_probs = np.take_along_axis(logits, top_ids, axis=1)
        yield Scored(window[-new - 1], targets, log_probs, top_ids, top_log_probs)


def perplexity(total_log_prob: float, count: int) -> float:
    return float(np.exp(min(-total_log_prob / count, 700)))  # beyond that, floats overflow


def _windows(
    pieces: Iterable[list[int]], context: int, stride: int
) -> Iterator[tuple[list[int], int]]:
    """Each window, with the number of tokens at its end that no earlier window has scored."""
    held: list[int] = []
    done, any_scored = 1, False
    for piece in pieces:
        held += piece
        while len(held) >= context > 1:
            yield held[:context], context - done
            held, done, any_scored = held[stride:], context - stride, True
    if len(held) > done and context > 1:
        yield held, len(held) - done
    elif not any_scored:
        raise GptkitError(
            "Scoring needs at least two tokens: the first has nothing before it, so it gets no "
            "probability. Give a longer text, or begin it with the model's start token."
        )
