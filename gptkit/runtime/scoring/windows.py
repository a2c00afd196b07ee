"""Log-probabilities of a text of any length, through a window that slides over it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gptkit.base.arrays import Array
from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError
from gptkit.runtime.backends.protocol import Backend, Feed
from gptkit.runtime.edits import Change
from gptkit.runtime.logits import check_finite, highest_first, log_softmax

MAX_ALTERNATIVES = 100
TOKENS_AT_ONCE = 1024  # which bounds the logits of a long context


@dataclass(frozen=True)
class Scored:
    """Consecutive tokens that one window was the first to predict."""

    previous: int  # the token before them
    token_ids: Array  # [tokens]
    log_probs: Array  # [tokens]
    top_ids: Array  # [tokens, alternatives]
    top_log_probs: Array


def score_windows(
    backend: Backend,
    pieces: Iterable[list[int]],
    stride: int | None,
    alternatives: int = 0,
    changes: Sequence[Change] = (),
) -> Iterator[Scored]:
    """Score every token of `pieces` but the first, once, holding only a window in memory."""
    context = backend.config.n_positions
    stride = checked_stride(stride, context)
    size = backend.bundle.tokenizer.size
    alternatives = min(check_int("alternatives", alternatives, 0, MAX_ALTERNATIVES), size)
    cache = backend.cache()
    for number, (window, new) in enumerate(_windows(pieces, context, stride)):
        own = [change.from_position(number * stride) for change in changes]
        slot, last = cache.join(len(window), own), len(window) - 1
        for start in range(0, last, TOKENS_AT_ONCE):
            end = min(start + TOKENS_AT_ONCE, last)
            count = max(0, end - max(start, last - new))
            [output] = cache.feed([Feed(slot, window[start:end], count)])
            if count:
                yield _scored(output.logits, window[end - count : end + 1], alternatives, size)
        cache.leave(slot)


def checked_stride(stride: int | None, context: int) -> int:
    stride = check_int("stride", max(1, context // 2) if stride is None else stride, 1, context)
    return max(1, min(stride, context - 1))  # windows share a token, to predict the next from


def spans(length: int, context: int, stride: int | None) -> Iterator[tuple[int, int, int]]:
    """The same windows over a known length: the start, first new token and end of each."""
    start, done, stride = 0, 0, checked_stride(stride, context)
    while done < length:
        end = min(start + context, length)
        yield start, done, end
        start, done = start + stride, end


def _scored(logits: Array, ids: list[int], alternatives: int, size: int) -> Scored:
    """`logits` [tokens, vocab] follow each of `ids` but the last, and are overwritten."""
    targets = np.array(ids[1:])
    top_ids = np.empty((len(targets), alternatives), np.int64)
    for row, top in zip(logits, top_ids, strict=True):
        row[:] = log_softmax(row)
        check_finite(row.max())
        top[:] = highest_first(row[:size], alternatives)
    log_probs = logits[np.arange(len(targets)), targets]
    check_finite(log_probs.sum())
    return Scored(ids[0], targets, log_probs, top_ids, np.take_along_axis(logits, top_ids, axis=1))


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
        start = 0
        while len(held) - start >= context > 1:
            yield held[start : start + context], context - done
            start, done, any_scored = start + stride, context - stride, True
        held = held[start:]
    if len(held) > done and context > 1:
        yield held, len(held) - done
    elif not any_scored:
        raise GptkitError(
            "Scoring needs at least two tokens: the first has nothing before it, so it gets no "
            "probability. Give a longer text, or begin it with the model's start token."
        )
