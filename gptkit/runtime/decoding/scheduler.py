"""The one decoding loop, for every back end and batch, with or without drafts."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from gptkit.runtime.backends.protocol import Backend
from gptkit.runtime.batching import BATCH_ROWS, batch_bytes
from gptkit.runtime.decoding.admission import Admission
from gptkit.runtime.decoding.prefix_cache import PrefixCache
from gptkit.runtime.decoding.reuse import Reuse
from gptkit.runtime.decoding.running import Running
from gptkit.runtime.decoding.sequence import Sequence
from gptkit.runtime.decoding.speculation.drafter import Room
from gptkit.runtime.decoding.turns import Turns


def like_with_like(seqs: Iterable[Sequence]) -> list[Sequence]:
    """Prompts of like length pad little, and equal ones that run together are read once."""
    return sorted(seqs, key=lambda seq: (seq.start, seq.ids))


class Scheduler:
    """Steps all running sequences together. For one thread at a time.

    A sequence that fails gets an `error`, and the others go on.
    """

    def __init__(
        self,
        backend: Backend,
        speculate: bool = False,
        budget: int | None = None,
        prefixes: PrefixCache | None = None,
        prefill: int | None = None,
    ) -> None:
        """`budget` bounds the bytes of keys and values, though one sequence may always run.

        `prefill` is about how many tokens of prompts a step may take on, while the rest wait.
        """
        self._backend = backend
        self._turns = None if prefill is None else Turns(prefill)
        self._speculate = speculate and backend.on_cpu
        self._chunk = min(backend.chunk, prefill or backend.chunk)
        self._cache = backend.cache()
        self._reuse = Reuse(backend, self._cache, prefixes)
        self._admission = Admission(partial(_fits, backend, budget or batch_bytes(backend.config)))
        self._starting: list[Sequence] = []  # admitted, but another is reading their prompt
        self._running: dict[Sequence, Running] = {}

    @property
    def busy(self) -> bool:
        return bool(self.running or self.waiting)

    @property
    def running(self) -> int:
        return len(self._admission.admitted)

    @property
    def waiting(self) -> int:
        return self._admission.waiting

    def add(self, seq: Sequence) -> None:
        if not seq.done:
            self._admission.add(seq)

    def remove(self, seq: Sequence) -> None:
        """Drop a sequence, finished or not, and free its slot."""
        self._admission.remove(seq)
        self._stop(seq)

    def branch(self, parents: Mapping[Sequence, Sequence]) -> None:
        """Replace the running sequences with new ones, each going on from where its parent is."""
        old, self._running = self._running, {}
        for seq, parent in parents.items():
            self._running[seq] = self._reuse.fork(seq, old[parent], old[parent].slot.length)
            self._running[seq].opening = old[parent].opening
        for running in old.values():
            self._cache.leave(running.slot)
        self._admission.admitted = list(parents)

    def run(self, seqs: Iterable[Sequence]) -> Iterator[list[Sequence]]:
        """Complete `seqs`, yielding after each step. The first to fail ends them all."""
        for seq in seqs:
            self.add(seq)
        try:
            while self.busy:
                moved = self.step()
                for seq in moved:
                    if seq.error:
                        raise seq.error
                yield moved
        except GeneratorExit:  # what a stream has read stays of use when it is dropped
            for seq in list(self._running):
                self.remove(seq)
            raise

    def finish(self, seqs: Iterable[Sequence]) -> None:
        """Complete `seqs`. One that fails gets its `error`, and the others go on."""
        for seq in like_with_like(seqs):
            self.add(seq)
        while self.busy:
            self.step()

    def step(self) -> list[Sequence]:
        """Move sequences on by a token or more, or by a chunk of their prompts. Returns them."""
        admitted, preempted = self._admission.admit()
        for seq in preempted:
            self._stop(seq)
            seq.rewind()
        self._starting += admitted
        moved = self._start()
        if not moved:  # a first token that needs no pass does not wait for one
            moved = self._run_pass()
            moved += self._start()  # before the finished leave, with what they have read
        for seq in moved:
            if seq.done:
                self.remove(seq)
        return moved

    def _stop(self, seq: Sequence) -> None:
        if running := self._running.pop(seq, None):
            self._reuse.finish(running)
        elif seq in self._starting:
            self._starting.remove(seq)

    def _start(self) -> list[Sequence]:
        """Give slots to those that were admitted. Returns those whose first logits were at hand."""
        if not self._starting:
            return []
        started = []
        for seq in list(self._starting):
            if seq.is_behind():
                continue
            if running := self._reuse.start(seq, self._running.values()):
                self._starting.remove(seq)
                self._running[seq] = running
                started.append(running)
        self._reuse.load()
        for running in started:
            seq = running.seq
            if len(seq.ids) == seq.start:
                seq.reused = running.slot.length
            if running.opening is not None and not seq.finish_reason:
                try:
                    seq.advance(running.opening)
                except Exception as error:
                    seq.error = error
        return [running.seq for running in started if running.opening is not None]

    def _run_pass(self) -> list[Sequence]:
        self._restart_slid()
        if not (batch := self._schedule()):
            return []
        room = Room.among(len(self._running), self._backend) if self._speculate else None
        try:
            feeds = [running.next_feed(self._chunk, room) for running in batch]
            outputs = self._cache.feed(feeds)
        except Exception as error:
            for running in batch:
                running.seq.error = error
        else:
            for running, feed, output in zip(batch, feeds, outputs, strict=True):
                try:
                    running.take(feed, output)
                except Exception as error:
                    running.seq.error = error
        return [running.seq for running in batch]

    def _restart_slid(self) -> None:
        """When a window slides, every token has a new position, and is read again."""
        for seq, running in self._running.items():
            if seq.offset != running.offset:
                self._cache.leave(running.slot)
                self._running[seq] = self._reuse.afresh(seq)

    def _schedule(self) -> list[Running]:
        """All that decode, and as much of the prompts and choices as a step may take on."""
        batch = [running for seq, running in self._running.items() if not seq.is_behind()]
        return batch if self._turns is None else self._turns.take(batch)


def _fits(backend: Backend, budget: int, seqs: list[Sequence]) -> bool:
    """No method, since a cycle would keep a scheduler's cache until the next garbage collection."""
    return len(seqs) <= BATCH_ROWS and backend.cache_bytes([seq.limit for seq in seqs]) <= budget
