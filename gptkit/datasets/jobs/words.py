"""A word's surprisal, where a word is what lies between white space.

Tokens begin with their space, so the sum over a word's tokens charges it for the end of the word
before, and not for its own (Pimentel and Meister, 2024; Oh and Schuler, 2024). With B the tokens
that begin with a space, and the end token:

    surprisal(w | c) = -log p(tokens of w | c) - log P(B | c, w) + log P(B | c)

A first word has no space, so its last term is over the tokens that begin with none. Where the text
has a line break or a tab, B also holds the tokens that begin with those. Where it has a rarer
space, such as U+00A0, B holds those that begin with any white space.
"""

import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np

from gptkit.base.arrays import Array
from gptkit.bundle import Bundle
from gptkit.datasets.formats.rows import Cells
from gptkit.runtime.scoring.scorer import total_log_prob

CHARACTER_BYTES = 4  # at the most, in UTF-8
_SPACE, _ASCII_WHITE, _ANY_WHITE, _NO_SPACE = range(4)  # the token sets


@lru_cache(1)
def token_sets(bundle: Bundle) -> Array:
    """[4, vocab] of ones and zeros: the three kinds of B, and what can begin a first word."""
    sets = np.zeros((4, bundle.config.vocab_size), np.float32)
    pieces = [bundle.tokenizer.token_bytes(n) for n in range(bundle.config.vocab_size)]
    sets[_SPACE] = [piece.startswith(b" ") for piece in pieces]
    sets[_ASCII_WHITE] = [piece[:1].isspace() for piece in pieces]
    sets[_ANY_WHITE] = [_begins_white(piece) for piece in pieces]
    sets[_NO_SPACE] = 1 - sets[_SPACE]
    sets[:, list(bundle.config.eos_token_ids)] = 1
    return sets


class ScoredText:
    """`pieces` are the bytes of the tokens after `previous`. `scores` has one more record."""

    def __init__(self, previous: bytes, pieces: Sequence[bytes], scores: Array) -> None:
        self._pieces, self._scores = pieces, scores
        self._blanked_previous, *self._blanked = _blanked([previous, *pieces])
        self._edges = dict.fromkeys([*_starts(self._blanked), len(pieces)])  # of words, in order

    def words(self) -> Iterator[Cells]:
        for start, end in pairwise(self._edges):
            outline = b"".join(self._blanked[start:end])
            letters = slice(len(outline) - len(outline.lstrip()), len(outline.rstrip()))
            if word := b"".join(self._pieces[start:end])[letters]:
                yield {"word": word.decode(errors="backslashreplace")} | self.surprisal(start, end)

    def surprisal(self, start: int, end: int) -> Cells:
        """Of the tokens from `start` to `end`, which may be several words, or a part of one."""
        plain = total_log_prob(self._scores[start:end])
        correction = self._boundary(end) - self._boundary(start)
        return {"surprisal": bits(plain + correction), "surprisal_uncorrected": bits(plain)}

    def _boundary(self, at: int) -> float:
        """The log-probability that a word begins with token `at`, given those before it."""
        if at not in self._edges:
            return 0.0  # so the parts of a word add up to the word
        if (self._blanked[at - 1] if at else self._blanked_previous).endswith(b" "):
            return 0.0  # the token before has already ended its word
        piece = self._pieces[at] if at < len(self._pieces) else b" "
        sets = self._scores["sets"][at].tolist()
        if piece[:1].isspace():
            return float(sets[_SPACE if piece.startswith(b" ") else _ASCII_WHITE])
        if not self._blanked[at].startswith(b" "):
            return float(sets[_NO_SPACE])
        if _begins_white(piece):
            return float(sets[_ANY_WHITE])
        # This space takes several tokens, and the first could also begin a mark such as U+3002.
        end = at + 1
        while not _begins_white(b"".join(self._pieces[at:end])):
            end += 1
        return float(np.logaddexp(sets[_ANY_WHITE], total_log_prob(self._scores[at:end])))


def bits(log_prob: float) -> float | None:
    return (0 - log_prob) / math.log(2) if math.isfinite(log_prob) else None  # never -0.0


def _begins_white(piece: bytes) -> bool:
    return piece[:CHARACTER_BYTES].decode(errors="replace")[:1].isspace()


def _blanked(pieces: Sequence[bytes]) -> list[bytes]:
    """`pieces`, with a plain space for each byte of white space, even where a token splits it."""
    text = b"".join(pieces).decode(errors="surrogateescape")
    spaced = re.sub(r"\s", lambda space: " " * len(space[0].encode()), text)
    whole = spaced.encode(errors="surrogateescape")
    return [whole[start:end] for start, end in pairwise(accumulate(map(len, pieces), initial=0))]


def _starts(blanked: Sequence[bytes]) -> Iterator[int]:
    """Where each word's tokens begin. White space belongs to the word after it."""
    yield 0
    lettered = False
    for at, (before, piece) in enumerate(pairwise(blanked), 1):
        lettered = lettered or bool(before.strip())
        if lettered and (piece.startswith(b" ") or before.endswith(b" ")):
            yield at
            lettered = False
