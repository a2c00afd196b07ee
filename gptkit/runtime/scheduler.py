"""The one decoding loop, for every graph, provider and batch, with or without drafts."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from gptkit.base.arrays import Array
from gptkit.graphs.spec import Form
from gptkit.runtime import sharing
from gptkit.runtime.drafts import Drafter
from gptkit.runtime.engine import Engine
from gptkit.runtime.feeds import Feed, Output, Slot
from gptkit.runtime.prefixes import WORTH_SHARING, Block, Prefixes
from gptkit.runtime.prompts import BATCH_BYTES, BATCH_ROWS, cache_bytes
from gptkit.runtime.row import Row
from gptkit.runtime.slots import Cache

# A long prompt goes in parts, since ONNX Runtime keeps the memory of its largest pass.
_PART = {"cpu": 128}
_DEVICE_PART = 2048


@dataclass
class _Live:
    slot: Slot
    offset: int = 0  # the row's, when the slot was begun
    opening: Array | None = None  # the logits that followed the prompt
    drafter: Drafter | None = None


class Scheduler:
    """Steps all live rows. A waiting row starts when there is room for it, in the order given.

    For one thread at a time. A row that fails gets an `error`, and the others go on.
    """

    def __init__(
        self,
        engine: Engine,
        speculate: bool = False,
        budget: int = BATCH_BYTES,
        prefixes: Prefixes | None = None,
        reading: int | None = None,
    ) -> None:
        """`budget` bounds the bytes of keys and values, though one row may always run.

        `reading` is about how many tokens of prompts a step may take on, while the rest wait.
        """
        self._engine, self._budget, self._reading = engine, budget, reading
        self._speculate = speculate and engine.form is Form.FUSED
        self._part = _PART.get(engine.provider.name, _DEVICE_PART)
        self._part = min(self._part, reading or self._part)
        self._cache = Cache(engine, decoding=True)
        self._prefixes = prefixes if self._cache.on_host else None
        self._waiting: deque[Row] = deque()
        self._admitted: list[Row] = []  # these have room, but a live row is reading their prompt
        self._live: dict[Row, _Live] = {}

    @property
    def busy(self) -> bool:
        return bool(self._live or self._admitted or self._waiting)

    @property
    def running(self) -> int:
        return len(self._live) + len(self._admitted)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def add(self, row: Row) -> None:
        if not row.done:
            self._waiting.append(row)

    def remove(self, row: Row) -> None:
        """Drop a row, finished or not, and free its slot."""
        if live := self._live.pop(row, None):
            self._remember(row, live)
            self._cache.leave(live.slot)
        elif row in self._admitted:
            self._admitted.remove(row)
        elif not row.done and row in self._waiting:
            self._waiting.remove(row)

    def branch(self, parents: Mapping[Row, Row]) -> None:
        """Replace the live rows with new ones, each going on from where its parent is."""
        old, self._live = self._live, {}
        for row, parent in parents.items():
            live = old[parent]
            self._live[row] = _Live(self._cache.fork(live.slot), live.offset, live.opening)
        for live in old.values():
            self._cache.leave(live.slot)

    def run(self, rows: Iterable[Row]) -> Iterator[list[Row]]:
        """Complete `rows`, yielding after each step. The first to fail ends them all."""
        for row in rows:
            self.add(row)
        try:
            while self.busy:
                moved = self.step()
                for row in moved:
                    if row.error:
                        raise row.error
                yield moved
        except GeneratorExit:  # what a stream has read stays of use when it is dropped
            for row in list(self._live):
                self.remove(row)
            raise

    def step(self) -> list[Row]:
        """Move live rows on by a token or more, or by a part of their prompts. Returns them."""
        while self._waiting and self._has_room(self._waiting[0]):
            self._admitted.append(self._waiting.popleft())
        # A first token that needs no pass does not wait for one. After a pass, rows start before
        # those that it finished leave, so that they can still take over what was read.
        moved = self._start_admitted() or self._feed() + self._start_admitted()
        for row in moved:
            if row.done:
                self.remove(row)
        return moved

    def _has_room(self, row: Row) -> bool:
        rows = [row, *self._admitted, *self._live]
        needed = cache_bytes(self._engine.config, len(rows) * max(each.limit for each in rows))
        return len(rows) == 1 or (len(rows) <= BATCH_ROWS and needed <= self._budget)

    def _start_admitted(self) -> list[Row]:
        """Give rows their slots. Returns those whose first logits were at hand."""
        if not self._admitted:
            return []
        loads: dict[Row, list[Block]] = {}
        rows = self._admitted
        self._admitted = [row for row in rows if not self._start(row, loads)]
        for row, blocks in loads.items():  # once all have joined, memory grows but once
            self._cache.load(self._live[row].slot, [block.values for block in blocks])
        moved = []
        for row in rows:
            if live := self._live.get(row):
                row.reused = live.slot.length
                if live.opening is not None:
                    moved.append(row)
                    try:
                        if not row.finish_reason:
                            row.advance(live.opening[None], ())
                    except Exception as error:
                        row.error = error
        return moved

    def _start(self, row: Row, loads: dict[Row, list[Block]]) -> bool:
        """Start from the most of its prompt that has been read. False if more is worth a wait."""
        others = {other: live for other, live in self._live.items() if not other.error}
        skips = sharing.may_skip(row)
        blocks = self._prefixes.find(row.ids) if self._prefixes and skips else []
        kept = sum(block.values.shape[2] for block in blocks)
        if kept < row.start and (same := [o for o in others if sharing.same_prompt(row, o)]):
            source = others[same[0]]
            if source.opening is not None:
                if row.score_prompt:
                    row.prompt_scores, row.unscored = same[0].prompt_scores, 0
                self._fork(row, source, row.start).opening = source.opening
            return source.opening is not None

        shared = {other: sharing.shared_tokens(row, other) for other in others if skips}
        ready = {other: min(count, others[other].slot.length) for other, count in shared.items()}
        most = max(ready.values(), default=0)
        if max(shared.values(), default=0) >= max(most, kept) + WORTH_SHARING:
            return False
        if most >= kept + WORTH_SHARING:
            self._fork(row, others[max(ready, key=ready.__getitem__)], most)
            return True
        live = self._join(row)
        if blocks:
            loads[row], live.opening = blocks, blocks[-1].logits
        return True

    def _join(self, row: Row) -> _Live:
        changes = [change.from_position(row.offset) for change in row.changes]
        slot = self._cache.join(row.limit, changes, len(row.ids) - row.offset)
        self._live[row] = _Live(slot, row.offset)
        return self._live[row]

    def _fork(self, row: Row, source: _Live, length: int) -> _Live:
        self._live[row] = _Live(self._cache.fork(source.slot, row.limit))
        self._cache.trim(self._live[row].slot, length)
        return self._live[row]

    def _remember(self, row: Row, live: _Live) -> None:
        worth = row.start >= WORTH_SHARING and not (row.changes or live.offset or row.error)
        if self._prefixes and worth:
            read = partial(self._cache.read, live.slot)
            self._prefixes.keep(row.ids[: live.slot.length], row.start, live.opening, read)

    def _feed(self) -> list[Row]:
        rows = self._turns()
        try:
            feeds = [self._next_feed(row) for row in rows]
            outputs = self._cache.feed(feeds) if feeds else []
        except Exception as error:
            for row in rows:
                row.error = error
            return rows
        for row, feed, output in zip(rows, feeds, outputs, strict=True):
            try:
                self._take(row, feed, output)
            except Exception as error:
                row.error = error
        return rows

    def _turns(self) -> list[Row]:
        """The rows to feed. Of those with a prompt to read: the oldest, then the shortest."""
        for row, live in list(self._live.items()):
            if row.offset != live.offset:  # it has slid, and every token has a new position
                self._cache.leave(live.slot)
                self._join(row)
        if self._reading is None:
            return list(self._live)
        unread = {row: len(row.ids) - row.offset - x.slot.length for row, x in self._live.items()}
        readers = [row for row, count in unread.items() if count > 1]
        left = self._reading
        for row in sorted(readers[1:], key=unread.__getitem__):
            left -= unread[row]
            if left < 0:
                del unread[row]
        return list(unread)

    def _next_feed(self, row: Row) -> Feed:
        live = self._live[row]
        slot, unread = live.slot, row.ids[row.offset + live.slot.length :]
        if len(unread) >= max(2, self._part + self._part // 2):
            return Feed(slot, unread[: self._part], self._part if row.unscored else 0, row.capture)
        if row.unscored:
            return Feed(slot, unread, len(unread), row.capture)
        if row.finish_reason:
            return Feed(slot, unread, 0, row.capture)
        if len(unread) == 1 and (drafter := self._drafter(row, live)):
            draft = drafter.propose(row.ids[row.offset :] if row.offset else row.ids)
            return Feed(slot, unread + draft, 1 + len(draft), [*row.capture, *drafter.capture])
        return Feed(slot, unread, 1, row.capture)

    def _take(self, row: Row, feed: Feed, output: Output) -> None:
        live, slot, logits = self._live[row], feed.slot, output.logits
        before = slot.length - len(feed.tokens)
        if unscored := row.unscored:
            row.read_prompt_logits(logits[:unscored])
            logits = logits[unscored:]
        if len(logits) and len(row.ids) == row.start:
            live.opening = logits[0].copy()
        if len(logits) and not row.finish_reason:
            row.advance(logits, feed.tokens[len(feed.tokens) - len(logits) + 1 :])
        if len(logits) > 1:
            self._cache.trim(slot, len(row.ids) - live.offset - 1)  # the guesses that were wrong
        kept = {name: x[: slot.length - before] for name, x in output.activations.items()}
        if row.capture:
            row.states.append(np.array([kept[name] for name in row.capture]))
        if live.drafter:
            live.drafter.observe(kept, slot.length)

    def _drafter(self, row: Row, live: _Live) -> Drafter | None:
        # Rows with drafts cannot share a pass, and a first token should come as early as it can.
        if not self._speculate or len(self._live) > 1 or row.changes or not row.pieces:
            return None
        if live.drafter is None:
            live.drafter = Drafter(self._engine, row.guesser(), row.limit)
        return live.drafter
