"""Slots for ONNX Runtime's graphs, whose batches are neighbours in one array, padded alike."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gptkit.base.arrays import Array
from gptkit.graphs.spec import Form
from gptkit.runtime.backends.ort import static_pass
from gptkit.runtime.backends.ort.passes import Passes
from gptkit.runtime.backends.ort.sessions import Sessions
from gptkit.runtime.backends.ort.storage import DeviceStorage, HostStorage, Move, Storage
from gptkit.runtime.backends.protocol import BLOCK, Cache, Feed, Output, Slot
from gptkit.runtime.edits import Change

_LEAST_CAPACITY = 256


class OrtCache(Cache):
    """Memory moves only when the next tokens are fed."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        on_host = sessions.provider.device == "cpu"
        self._storage: Storage = HostStorage(sessions) if on_host else DeviceStorage(sessions)
        self._passes = Passes(self._storage)
        self._places: dict[Slot, int] = {}  # where each one's keys and values lie, if it has any
        self._in_order = True
        # Masking does not hide a NaN, so no slot may inherit the memory of one that may hold any:
        # its logits overflowed, or have not yet shown that its edits do not.
        self._suspects: set[Slot] = set()

    def join(self, limit: int, changes: Sequence[Change] = (), expected: int = 0) -> Slot:
        return self._add(Slot(limit, changes, expected), 0)

    def fork(self, slot: Slot, limit: int | None = None) -> Slot:
        other = self._add(replace(slot, limit=limit or slot.limit), self._places[slot])
        if slot in self._suspects:
            self._suspects.add(other)
        return other

    def leave(self, slot: Slot) -> None:
        del self._places[slot]
        self._in_order = False

    def save(self, slot: Slot, block: int) -> Array:
        """[2 * layers, key heads, tokens, head size]"""
        return self._own(slot)[:, :, block * BLOCK : min((block + 1) * BLOCK, slot.length)].copy()

    def load(self, slot: Slot, blocks: Sequence[Array], length: int) -> None:
        self._make_room(length)
        own = self._own(slot)[:, :, :length]
        for start, block in zip(range(0, length, BLOCK), blocks, strict=False):
            own[:, :, start : start + BLOCK] = block[:, :, : length - start]
        slot.length = length

    def feed(self, feeds: Sequence[Feed]) -> list[Output]:
        self._make_room(max(feed.slot.length + len(feed.tokens) for feed in feeds))
        bundle = self._sessions.bundle
        bundle.check_weights()  # reading past the end of a mapped file is fatal
        outputs = {}
        for group in self._groups(feeds):
            for feed, output in zip(group, self._run(group), strict=True):
                feed.slot.length += len(feed.tokens)
                outputs[feed.slot] = output
                self._judge(feed.slot, output.logits)
        bundle.check_weights()
        return [outputs[feed.slot] for feed in feeds]

    def _run(self, group: list[Feed]) -> list[Output]:
        first = self._places[group[0].slot]
        if self._sessions.form is Form.STATIC and static_pass.suffices(self._sessions, group):
            return static_pass.run(self._storage, first, group)
        return self._passes.run(first, group)

    def _judge(self, slot: Slot, logits: Array) -> None:
        if len(logits) and math.isfinite(logits[-1, 0]):
            self._suspects.discard(slot)
        elif len(logits) or slot.changes:
            self._suspects.add(slot)

    def _add(self, slot: Slot, place: int) -> Slot:
        self._places[slot] = place
        self._in_order = False
        return slot

    def _own(self, slot: Slot) -> Array:
        assert isinstance(self._storage, HostStorage)
        return self._storage.array[:, self._places[slot]]

    def _make_room(self, tokens: int) -> None:
        """Memory grows with the tokens held, since a whole context for each slot is costly."""
        held, count, capacity = self._places, self._storage.slots, self._storage.capacity
        if self._in_order and tokens <= capacity:
            return
        if tokens > capacity or len(held) > count:  # where one grows, the other may shrink
            tokens = max(tokens, *(slot.length for slot in held))
            count, limit = len(held), max(slot.limit for slot in held)
            soon = max(tokens, *(slot.expected for slot in held))
            capacity = max(tokens, min(limit, max(2 * soon, _LEAST_CAPACITY)))
            if self._sessions.form is Form.STATIC:  # which attends over all of it
                capacity = static_pass.capacity_for(self._sessions.config, tokens)
        self._storage.arrange(self._close_up(), count, capacity, afresh=bool(self._suspects))
        self._suspects &= held.keys()
        self._in_order = True

    def _close_up(self) -> list[Move]:
        """Give the slots neighbouring places, the empty ones last. Few of them have to move."""
        places = self._places
        filled = [slot for slot in places if slot.length]
        staying = {places[slot]: slot for slot in reversed(filled) if places[slot] < len(filled)}
        free = (place for place in range(len(places)) if place not in staying)
        moves = []
        for slot in filled:
            place = places[slot] if staying.get(places[slot]) is slot else next(free)
            moves.append(Move(places[slot], place, slot.length))
            places[slot] = place
        for slot in places:
            if not slot.length:
                places[slot] = next(free)
        return moves

    def _groups(self, feeds: Sequence[Feed]) -> Iterator[list[Feed]]:
        group: list[Feed] = []
        for feed in sorted(feeds, key=lambda feed: self._places[feed.slot]):
            if group and not self._may_follow(group[-1], feed):
                yield group
                group = []
            group.append(feed)
        yield group

    def _may_follow(self, first: Feed, second: Feed) -> bool:
        """Fused attention takes neighbours in one pass if all are new, or each has one token."""
        if self._places[first.slot] + 1 != self._places[second.slot]:
            return False
        if first.branches != second.branches:  # a tree runs on another graph
            return False
        if first.slot.length and second.slot.length:
            return len(first.tokens) == len(second.tokens) == 1
        return first.slot.length == second.slot.length
