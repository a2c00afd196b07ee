"""Start a sequence from the most of its prompt that has been read, for it or for another."""

from collections.abc import Iterable
from functools import partial

from gptkit.runtime.backends.protocol import Backend, Cache
from gptkit.runtime.decoding.prefix_cache import WORTH_SHARING, Prefix, PrefixCache, shared_length
from gptkit.runtime.decoding.running import Running
from gptkit.runtime.decoding.sequence import Sequence
from gptkit.runtime.edits import in_window
from gptkit.runtime.hooks import has_hooks


class Reuse:
    """Gives out the slots of one cache, and keeps what they read when they come back."""

    def __init__(self, backend: Backend, cache: Cache, prefixes: PrefixCache | None) -> None:
        self._backend, self._cache = backend, cache
        self._prefixes = prefixes if backend.on_host else None
        self._loads: list[tuple[Running, Prefix]] = []

    def start(self, seq: Sequence, others: Iterable[Running]) -> Running | None:
        """None if one of `others` is about to read so much of it that waiting is quicker."""
        others = [other for other in others if not other.seq.error]
        may_skip = _is_plain(seq) and not seq.capture and not seq.unscored
        prefix = self._prefixes.find(seq) if self._prefixes and may_skip else Prefix()
        if prefix.opening is None:
            for other in others:
                if _has_same_prompt(seq, other.seq) and other.reads_opening:
                    return self._take_over_prompt(seq, other)

        shared = {other: _shared_with(seq, other.seq) for other in others if may_skip}
        ready = {other: min(count, other.slot.length) for other, count in shared.items()}
        most = max(ready.values(), default=0)
        if max(shared.values(), default=0) >= max(most, prefix.length) + WORTH_SHARING:
            return None
        if most >= prefix.length + WORTH_SHARING:
            return self.fork(seq, max(ready, key=ready.__getitem__), most)
        running = self.afresh(seq)
        if prefix.length:
            running.opening = prefix.opening
            self._loads.append((running, prefix))
        return running

    def load(self) -> None:
        """Fill the slots that `start` gave. Once all have joined, memory grows only once."""
        while self._loads:
            running, prefix = self._loads.pop()
            self._cache.load(running.slot, prefix.blocks, prefix.length)

    def afresh(self, seq: Sequence) -> Running:
        changes = in_window(seq.changes, seq.offset)
        slot = self._cache.join(seq.limit, changes, len(seq.ids) - seq.offset)
        return Running(seq, self._backend, self._cache, slot)

    def fork(self, seq: Sequence, source: Running, length: int) -> Running:
        slot = self._cache.fork(source.slot, seq.limit)
        self._cache.trim(slot, length)
        running = Running(seq, self._backend, self._cache, slot)
        running.offset = source.offset
        return running

    def finish(self, running: Running) -> None:
        seq, slot = running.seq, running.slot
        sound = not (seq.changes or running.offset or seq.error)
        if self._prefixes and sound and min(seq.start, slot.length) >= WORTH_SHARING:
            length = min(slot.length, len(seq.ids))
            self._prefixes.keep(seq, length, running.opening, partial(self._cache.save, slot))
        self._cache.leave(slot)

    def _take_over_prompt(self, seq: Sequence, source: Running) -> Running | None:
        if source.opening is None or not source.slot.length:  # it has yet to be read, or loaded
            return None
        if seq.score_prompt:
            seq.prompt_scores, seq.unscored = source.seq.prompt_scores, 0
        running = self.fork(seq, source, seq.start)
        running.opening = source.opening
        return running


def _is_plain(seq: Sequence) -> bool:
    """Whether its keys and values follow from its tokens alone."""
    return not seq.changes and not seq.offset


def _has_same_prompt(seq: Sequence, other: Sequence) -> bool:
    """Whether reading the prompt of `other` gives all that `seq` needs."""
    if seq.salt != other.salt or seq.start != other.start or seq.ids != other.ids[: other.start]:
        return False
    if has_hooks(seq.changes):  # which see each sequence's own prompt, and may treat each otherwise
        return False
    same_edits = seq.options.edits is other.options.edits or not (seq.changes or other.changes)
    same_scores = other.score_prompt and seq.options.logprobs == other.options.logprobs
    whole = not (seq.capture or seq.offset or other.offset)
    return whole and same_edits and (same_scores or not seq.score_prompt)


def _shared_with(seq: Sequence, other: Sequence) -> int:
    if not _is_plain(other):
        return 0
    shared = shared_length(seq, other.ids, other.salt, other.finish_reason is not None)
    return min(shared, len(seq.ids) - 1)  # the last must be read, for the logits that follow
