"""Drafts from an fp32 bundle's int8 twin, which samples with the same noise as the model."""

from gptkit.base.arrays import Array
from gptkit.runtime.backends.protocol import Backend, Feed
from gptkit.runtime.decoding.sampling import Sampler
from gptkit.runtime.decoding.speculation.drafter import Drafter, Room
from gptkit.runtime.decoding.speculation.ngrams import longest_repeat
from gptkit.runtime.decoding.tree import Tree

_LONGEST = 23  # with the token before them, whole tiles of ONNX Runtime's six rows
_SURE_REPEAT = 12  # what followed one this long is not worth asking the draft model about

# int8 moves logits by about this much. After a closer call, further guesses are likely wasted.
_CLOSE_CALL = 0.05

# A draft model must win back its loading, and its prefill of the text so far.
_LEAST_TOKENS, _PREFILL_PER_TOKEN = 8, 16


def repays(read: int, left: int) -> bool:
    """Whether to start one after `read` tokens, for the `left` that remain."""
    return left >= _LEAST_TOKENS + read // _PREFILL_PER_TOKEN


class DraftModel:
    """Drafts for one sequence, whose window starts at `offset` and may hold `limit` tokens."""

    def __init__(self, backend: Backend, sampler: Sampler, offset: int, limit: int) -> None:
        self._cache, self._sampler, self._offset = backend.cache(), sampler, offset
        self._slot = self._cache.join(limit)
        self._drafter, self._room = Drafter(self._cache, sampler), Room.among(1, backend)
        self._ids: list[int] = []  # as of its last draft, guesses included
        self._state: Array | None = None  # which the last of those was chosen from
        self._length = _LONGEST

    def draft(self, ids: list[int], depth: int) -> Tree:
        """The last of `ids`, and up to `depth` guesses after it."""
        repeat = longest_repeat(ids)
        if repeat.size >= _SURE_REPEAT:
            guesses = repeat.continuation(ids, min(depth, _LONGEST))
        else:
            self._rewind(ids)
            end = len(ids) + min(depth, self._length)
            while len(self._ids) < end and self._advance(end):
                pass
            guesses = self._ids[len(ids) :]
        tree = Tree()
        tree.add(-1, [ids[-1], *guesses])
        return tree

    def _rewind(self, ids: list[int]) -> None:
        """Go back to where its guesses left the text, and draft less after a wrong one."""
        cached = self._ids[:-1]  # the last guess was never fed, and may have been a close call
        pairs = enumerate(zip(cached, ids, strict=False))
        wrong = next((n for n, (guess, token) in pairs if guess != token), None)
        self._cache.trim(self._slot, (len(ids) - 1 if wrong is None else wrong) - self._offset)
        if wrong is None:
            self._length = min(2 * self._length, _LONGEST)
        else:
            self._length = (self._length + 1) // 2
        self._ids, self._state = list(ids), None

    def _advance(self, end: int) -> bool:
        """Add one pass's tokens, short of `end`. False after a close call."""
        assert self._room
        slot, top = self._slot, self._sampler.top
        unread = self._ids[self._offset + slot.length :]
        if len(unread) > 1:
            feed, tree = Feed(slot, unread, 1, top=top), Tree()
        else:
            tree = self._drafter.draft(self._ids, self._state, end - len(self._ids) - 1, self._room)
            feed = Feed(slot, tree.tokens, len(tree), parents=tree.parents, top=top)
        start = slot.length
        [output] = self._cache.feed([feed])

        path = [0]
        while True:
            shortlist = None if output.shortlist is None else output.shortlist[path[-1]]
            token, lead = self._sampler.with_lead(output.logits[path[-1]], self._ids, shortlist)
            self._ids.append(token)
            child = tree.child(path[-1], token)
            if child is None or lead < _CLOSE_CALL:
                break
            path.append(child)
        if len(tree) > 1:
            self._cache.keep(slot, start, path)
        self._state = None if output.states is None else output.states[path[-1]]
        return lead >= _CLOSE_CALL
