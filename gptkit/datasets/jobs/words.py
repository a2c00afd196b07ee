"""A word's surprisal, where a word is what lies between white space.

Tokens begin with their space, so the sum over a word's tokens charges it for the end of the word
before, and not for its own (Pimentel and Meister, 2024; Oh and Schuler, 2024). With B the tokens
that begin with a space, and the end token:

    surprisal(w | c) = -log p(tokens of w | c) - log P(B | c, w) + log P(B | c)

A first word has no space, so its last term is over the tokens that begin with none. Where the text
has a line break or a tab, B also holds the tokens that begin with those.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from gptkit.base.arrays import Array
from gptkit.bundle import Bundle
from gptkit.datasets.formats.rows import Cells
from gptkit.runtime.scoring.spans import LOG_PROB, SETS

_SPACE, _WHITE, _NO_SPACE = SETS, SETS + 1, SETS + 2


@lru_cache(1)
def token_sets(bundle: Bundle) -> Array:
    """[3, vocab] of ones and zeros: B, B with line breaks, and what can begin a first word."""
    starts = [bundle.tokenizer.token_bytes(n)[:1] for n in range(bundle.config.vocab_size)]
    space = np.array([start == b" " for start in starts])
    sets = np.array([space, [start.isspace() for start in starts], ~space], np.float32)
    sets[:, list(bundle.config.eos_token_ids)] = 1
    return sets


def surprisals(previous: bytes, pieces: Sequence[bytes], scores: Array) -> Iterator[Cells]:
    """`pieces` are the bytes of the tokens after `previous`. `scores` has one more row."""

    def boundary(at: int) -> float:
        """The log-probability that a word begins with token `at`, given those before it."""
        start = pieces[at][:1] if at < len(pieces) else b" "
        if not at and not start.isspace() and not previous[-1:].isspace():
            return float(scores[at, _NO_SPACE])
        if (pieces[at - 1] if at else previous)[-1:].isspace():
            return 0.0  # the token before has already ended its word
        return float(scores[at, _SPACE if start == b" " else _WHITE])

    for start, end in pairwise([*_starts(pieces), len(pieces)]):
        if word := b"".join(pieces[start:end]).strip():
            plain = float(scores[start:end, LOG_PROB].sum())
            yield {
                "word": word.decode(errors="backslashreplace"),
                "surprisal": bits(plain + boundary(end) - boundary(start)),
                "surprisal_uncorrected": bits(plain),
            }


def bits(log_prob: float) -> float | None:
    return -log_prob / math.log(2) if math.isfinite(log_prob) else None


def _starts(pieces: Sequence[bytes]) -> Iterator[int]:
    """Where each word's tokens begin. White space belongs to the word after it."""
    yield 0
    lettered = False
    for at, (before, piece) in enumerate(pairwise(pieces), 1):
        lettered = lettered or bool(before.strip())
        if lettered and (piece[:1].isspace() or before[-1:].isspace()):
            yield at
            lettered = False
