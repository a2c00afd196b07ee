"""The thread that steps the scheduler, and tells each request how far its sequences have come."""

import asyncio
import queue
import threading
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.runtime.decoding.mask_thread import MaskThread
from gptkit.runtime.decoding.scheduler import Scheduler
from gptkit.runtime.decoding.sequence import Sequence
from gptkit.server import heap
from gptkit.server.metrics import Metrics
from gptkit.server.places import Places

_PAUSE = 0.001  # seconds


class Progress(NamedTuple):
    """A sequence between steps. Its lists only grow, so any thread may read this much of them."""

    pieces: int
    scores: int
    done: bool
    error: Exception | None = None


@dataclass(eq=False)
class Watch:
    """One request's sequences. What a slow reader misses is merged, so that nothing piles up."""

    seqs: list[Sequence]
    each_step: bool  # or only a sequence's end
    places: Places  # for all but one of them. The request has its own
    since_step: int | None  # how many steps had ended when it came. None after its first token
    since: float = field(default_factory=time.perf_counter)
    masks: MaskThread = field(default_factory=MaskThread)
    _ended: set[Sequence] = field(default_factory=set)
    _news: dict[Sequence, Progress] = field(default_factory=dict)
    _changed: asyncio.Event = field(default_factory=asyncio.Event)

    def tell(self, seq: Sequence, progress: Progress) -> None:
        self._news[seq] = progress
        self._changed.set()
        if progress.done:  # whether or not the client is reading
            self._ended.add(seq)
            self.places.keep(len(self.seqs) - len(self._ended) - 1)

    async def __aiter__(self) -> AsyncIterator[dict[Sequence, Progress]]:
        """The sequences that have moved, until all are done or one fails."""
        left = len(self.seqs)
        while left:
            await self._changed.wait()
            self._changed.clear()
            news, self._news = self._news, {}
            for progress in news.values():
                if progress.error:
                    raise progress.error
                left -= progress.done
            yield news


class Loop:
    """Other threads reach the scheduler only through the inbox, which is read between steps."""

    def __init__(self, new_scheduler: Callable[[], Scheduler], metrics: Metrics) -> None:
        self._new_scheduler, self._metrics = new_scheduler, metrics
        self._scheduler = new_scheduler()
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._watches: dict[Sequence, Watch] = {}
        self._counted: dict[Sequence, int] = {}  # the new tokens of each that has begun to write
        self._steps = 0
        metrics.running.set_function(lambda: self._scheduler.running)
        metrics.waiting.set_function(lambda: self._scheduler.waiting)

    @contextmanager
    def running(self) -> Iterator[None]:
        self._events = asyncio.get_running_loop()
        thread = threading.Thread(target=self._run, name="scheduler", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._inbox.put(None)
            thread.join()

    @contextmanager
    def watching(self, seqs: list[Sequence], each_step: bool, places: Places) -> Iterator[Watch]:
        """Run `seqs`. However the block is left, their slots are freed."""
        watch = Watch(seqs, each_step, places, self._steps)
        self._inbox.put(partial(self._add, watch))
        try:
            yield watch
        finally:
            self._inbox.put(partial(self._leave, watch))

    def _run(self) -> None:
        while True:
            try:
                if self._scheduler.busy and self._inbox.empty():
                    self._step()
                elif not self._take_order():
                    return
            except Exception as error:  # the requests that come next must still be served
                _log_fault(error)
                failed = Progress(0, 0, True, RuntimeError("The scheduler failed"))
                self._send([(watch, seq, failed) for seq, watch in self._watches.items()])
                self._scheduler, self._watches, self._counted = self._new_scheduler(), {}, {}

    def _step(self) -> None:
        moved = self._scheduler.step()
        if not moved:  # each is waiting for its pattern's mask
            return time.sleep(_PAUSE)
        self._steps += 1
        return self._report(moved)

    def _take_order(self) -> bool:
        """Wait for one, and carry it out. False if it is to stop."""
        if not self._scheduler.busy:
            self._scheduler = self._new_scheduler()  # which gives the old one's memory back
            if self._inbox.empty():
                heap.release_free_pages()
        if order := self._inbox.get():
            order()
        return order is not None

    def _add(self, watch: Watch) -> None:
        self._watches |= dict.fromkeys(watch.seqs, watch)
        for seq in watch.seqs:
            seq.compute_masks_on(watch.masks)
            self._scheduler.add(seq)
        self._report([seq for seq in watch.seqs if seq.done])

    def _leave(self, watch: Watch) -> None:
        self._drop(watch.seqs)
        watch.masks.close()

    def _drop(self, seqs: Iterable[Sequence]) -> None:
        for seq in seqs:
            if self._watches.pop(seq, None):
                self._counted.pop(seq, None)
                self._scheduler.remove(seq)

    def _report(self, seqs: list[Sequence]) -> None:
        news = []
        for seq in seqs:
            watch = self._watches[seq]
            if seq.pieces:
                self._count(seq, watch)
            if seq.done or (seq.pieces and watch.each_step):
                progress = Progress(len(seq.pieces), len(seq.scores), seq.done, seq.error)
                news.append((watch, seq, progress))
            if seq.error and not isinstance(seq.error, GptkitError):
                _log_fault(seq.error)
        self._send(news)
        self._drop(seq for seq in seqs if seq.done)

    def _count(self, seq: Sequence, watch: Watch) -> None:
        metrics, tokens = self._metrics, new_tokens(seq)
        if watch.since_step is not None:
            metrics.first_token_steps.observe(self._steps - watch.since_step)
            watch.since_step = None
        if seq not in self._counted:
            metrics.first_token.observe(time.perf_counter() - watch.since)
            metrics.prompt_tokens.inc(seq.start)
            metrics.cached_tokens.inc(seq.reused)
        metrics.generated_tokens.inc(tokens - self._counted.get(seq, 0))
        self._counted[seq] = tokens

    def _send(self, news: list[tuple[Watch, Sequence, Progress]]) -> None:
        def tell() -> None:
            for watch, seq, progress in news:
                watch.tell(seq, progress)

        if news:
            self._events.call_soon_threadsafe(tell)  # one wake-up for the whole step


def new_tokens(seq: Sequence) -> int:
    """As `Completion.token_ids` counts them: without the end token."""
    return len(seq.ids) - seq.start


def _log_fault(error: Exception) -> None:
    log.error("Generation failed.\n%s", "".join(traceback.format_exception(error)))
