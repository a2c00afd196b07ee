"""The keys and values of texts that were read before, so that their beginnings are read once.

A text is kept in blocks, each named by a hash of all the tokens up to its end. Texts with the same
beginning thus share its blocks, and a dialogue's turn adds only its own.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gptkit.base.arrays import Array
from gptkit.runtime import after_fork

WORTH_SHARING = 32  # fewer tokens are read about as fast as one
_BLOCK = 16


class Block(NamedTuple):
    values: Array  # [2 * layers, key heads, tokens, head size]
    # The block that ends a prompt has the logits that follow. With them the same call gives the
    # same text again even in int8, where a token read in another pass is rounded otherwise.
    logits: Array | None

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + (0 if self.logits is None else self.logits.nbytes)


class _Span(NamedTuple):
    key: bytes
    start: int
    end: int


class Prefixes:
    """Holds at most `budget` bytes, and forgets what was used longest ago. Threads may share it."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._start_empty()
        after_fork.renew_in_child(self, Prefixes._start_empty)

    def _start_empty(self) -> None:
        self.nbytes = 0
        self._blocks: OrderedDict[bytes, Block] = OrderedDict()
        self._lock = threading.RLock()  # a stream that is collected as garbage keeps its text

    def find(self, prompt: Sequence[int]) -> list[Block]:
        """The blocks that begin `prompt`. If they hold all of it, the last has its logits."""
        found = []
        with self._lock:
            for span in _prompt_spans(prompt):
                if span.key not in self._blocks:
                    break
                found.append(self._blocks[span.key])
        return found

    def keep(
        self,
        ids: Sequence[int],
        start: int,
        logits: Array | None,
        read: Callable[[int, int], Array],
    ) -> None:
        """`logits` followed the first `start` of `ids`. `read` copies out a span's values."""
        spans = _whole_blocks(ids)
        last = _prompt_spans(ids[:start])[-1] if logits is not None else None
        if last:
            spans.insert(sum(span.end < start for span in spans), last)
        with self._lock:
            # A block is of no use without those before it, so the last ones are forgotten first.
            held = [span for span in spans if span.key in self._blocks]
            self._touch(held)
            own = sum(self._blocks[span.key].nbytes for span in held)
            for span in spans:
                if span.key not in self._blocks:
                    block = Block(read(span.start, span.end), logits if span is last else None)
                    own += block.nbytes
                    if own > self.budget:
                        break
                    self._add(span.key, block)
            self._touch([span for span in spans if span.key in self._blocks])

    def _touch(self, spans: Sequence[_Span]) -> None:
        for span in reversed(spans):
            self._blocks.move_to_end(span.key)

    def _add(self, key: bytes, block: Block) -> None:
        self._blocks[key] = block
        self.nbytes += block.nbytes
        while self.nbytes > self.budget:
            self.nbytes -= self._blocks.popitem(last=False)[1].nbytes


def _whole_blocks(ids: Sequence[int]) -> list[_Span]:
    tokens, digest, spans = np.array(ids, np.int32), hashlib.sha256(), []
    for start, end in pairwise([0, *range(WORTH_SHARING, len(ids) + 1, _BLOCK)]):
        digest.update(tokens[start:end].tobytes())
        spans.append(_Span(digest.digest(), start, end))
    return spans


def _prompt_spans(prompt: Sequence[int]) -> list[_Span]:
    """Whole blocks, then one for the rest, which is at least the last token."""
    spans = _whole_blocks(prompt[:-1])
    key = b"prompt" + hashlib.sha256(np.array(prompt, np.int32).tobytes()).digest()
    return [*spans, _Span(key, spans[-1].end if spans else 0, len(prompt))]
