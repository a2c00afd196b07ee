"""The keys and values of texts that were read before, so that their beginnings are read once.

A text is kept in blocks. Texts with the same beginning share them, so a dialogue's turn adds only
its own.
"""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gptkit.base.arrays import Array
from gptkit.runtime import after_fork
from gptkit.runtime.backends.protocol import BLOCK
from gptkit.runtime.decoding.sequence import Sequence

WORTH_SHARING = 32  # fewer tokens are read about as fast as one
_MOST_TEXTS = 1024  # each lookup compares with them all


def shared_length(seq: Sequence, ids: list[int] | Array, salt: Hashable, finished: bool) -> int:
    """How many of its first tokens `seq` may take over from the text `ids`.

    What is taken over shows in the time and in `cached_tokens`, and so would confirm a guess at a
    stranger's prompt. Under another salt, only one who knows the whole text may continue it.
    """
    count = min(len(seq.ids), len(ids))
    if count < WORTH_SHARING or seq.ids[WORTH_SHARING - 1] != ids[WORTH_SHARING - 1]:
        return 0
    differ = np.flatnonzero(np.not_equal(seq.ids[:count], ids[:count]))
    common = int(differ[0]) if len(differ) else count
    allowed = salt == seq.salt or (finished and common == len(ids))
    return common if allowed and common >= WORTH_SHARING else 0


@dataclass(eq=False)
class _Block:
    values: Array
    users: int = 0


@dataclass(eq=False)
class _Text:
    ids: Array
    start: int  # the length of its prompt
    salt: Hashable
    finished: bool
    blocks: list[_Block]
    length: int  # the tokens that those hold
    # The logits after the prompt. With them the same call gives the same text again even in int8
    # on ONNX Runtime, where a token that is read in another pass is rounded otherwise.
    opening: Array | None


class Prefix(NamedTuple):
    """What a sequence can start from."""

    length: int = 0
    blocks: tuple[Array, ...] = ()
    opening: Array | None = None  # the logits that follow, if it is the whole prompt


class PrefixCache:
    """Holds at most `budget` bytes, and forgets what was used longest ago. Threads may share it."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._start_empty()
        after_fork.renew_in_child(self, PrefixCache._start_empty)

    def _start_empty(self) -> None:
        self.nbytes = 0
        self._texts: list[_Text] = []  # the most recently used last
        self._lock = threading.RLock()  # a stream that is collected as garbage keeps its text

    def find(self, seq: Sequence) -> Prefix:
        with self._lock:
            length, text = self._best(seq)
            if text is None:
                return Prefix()
            blocks = tuple(block.values for block in text.blocks)
            if _opens(text, seq, length):
                return Prefix(length, blocks, text.opening)
            return Prefix(min(length, len(seq.ids) - 1), blocks)  # the last gives the next logits

    def keep(
        self, seq: Sequence, length: int, opening: Array | None, save: Callable[[int], Array]
    ) -> None:
        """Keep the first `length` tokens of `seq`. `save` copies out a block by its number."""
        with self._lock:
            shared, source = self._best(seq)
            blocks = source.blocks[: min(shared, length) // BLOCK] if source else []
            size = sum(block.values.nbytes for block in blocks)
            while len(blocks) * BLOCK < length and size <= self.budget:
                blocks.append(_Block(save(len(blocks))))
                size += blocks[-1].values.nbytes
            length = min(length, len(blocks) * BLOCK)
            finished = seq.finish_reason is not None
            self._add(
                _Text(np.array(seq.ids), seq.start, seq.salt, finished, blocks, length, opening)
            )
            if source and source.salt == seq.salt and shared == len(source.ids) == len(seq.ids):
                self._forget(source)  # the same text again
            while self.nbytes > self.budget:
                self._shorten(self._texts[0])
            if len(self._texts) > _MOST_TEXTS:
                self._forget(self._texts[0])

    def _best(self, seq: Sequence) -> tuple[int, _Text | None]:
        """The text that holds the most of `seq`. Of equals, one with its logits, or the latest."""
        best, best_rank = None, (0, True)
        for text in reversed(self._texts):
            length = min(shared_length(seq, text.ids, text.salt, text.finished), text.length)
            rank = length, _opens(text, seq, length)
            if rank > best_rank:
                best, best_rank = text, rank
        return best_rank[0], best

    def _add(self, text: _Text) -> None:
        self._texts.append(text)
        self.nbytes += 0 if text.opening is None else text.opening.nbytes
        for block in text.blocks:
            self.nbytes += 0 if block.users else block.values.nbytes
            block.users += 1

    def _shorten(self, text: _Text) -> None:
        """A block is of no use without those before it, so the last goes first."""
        if text.blocks:
            block = text.blocks.pop()
            block.users -= 1
            self.nbytes -= 0 if block.users else block.values.nbytes
        text.length = min(text.length, len(text.blocks) * BLOCK)
        if text.opening is not None and text.length < text.start:
            self.nbytes -= text.opening.nbytes
            text.opening = None
        if not text.blocks:
            self._texts.remove(text)

    def _forget(self, text: _Text) -> None:
        while text in self._texts:
            self._shorten(text)


def _opens(text: _Text, seq: Sequence, length: int) -> bool:
    """Whether `text` has the logits that `seq` needs next."""
    return text.opening is not None and length == text.start == seq.start == len(seq.ids)
