"""The keys and values of many sequences, each of which may join, leave, fork or be trimmed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gptkit.base.arrays import Array
from gptkit.graphs.spec import Form
from gptkit.runtime.backends import protocol
from gptkit.runtime.backends.ort import static_pass
from gptkit.runtime.backends.ort.backend import OrtBackend
from gptkit.runtime.backends.ort.passes import Passes
from gptkit.runtime.backends.ort.storage import DeviceStorage, HostStorage, Move, Storage
from gptkit.runtime.backends.protocol import Feed, Output, Slot
from gptkit.runtime.edits import Change

_LEAST_CAPACITY = 256


class Cache(protocol.Cache):
    """For one thread at a time. Memory moves only when the next tokens are fed."""

    def __init__(self, backend: OrtBackend, decoding: bool = False) -> None:
        """Only for `decoding` may the kernel, and so the rounding, depend on a pass's size."""
        self.backend = backend
        self.slots: list[Slot] = []
        self.on_host = backend.provider.device == "cpu"
        self._storage: Storage = HostStorage(backend) if self.on_host else DeviceStorage(backend)
        self._passes = Passes(self._storage, decoding)
        self._in_order = True
        # Masking does not hide a NaN, so no slot may inherit the memory of one that may hold any.
        self._overflowed = False

    def join(self, limit: int, changes: Sequence[Change] = (), expected: int = 0) -> Slot:
        """An empty slot for up to `limit` tokens, whose activations get `changes`.

        Room for the `expected` ones is taken at once, so a prompt fed in parts is never moved.
        """
        return self._add(Slot(limit, changes, expected))

    def fork(self, slot: Slot, limit: int | None = None) -> Slot:
        """A second slot with the same tokens."""
        return self._add(replace(slot, limit=limit or slot.limit))

    def read(self, slot: Slot, start: int, end: int) -> Array:
        """A copy of some tokens' keys and values: [2 * layers, key heads, tokens, head size]."""
        assert isinstance(self._storage, HostStorage)
        return self._storage.array[:, slot.place, :, start:end].copy()

    def load(self, slot: Slot, parts: Sequence[Array]) -> None:
        """Fill an empty slot with what `read` gave."""
        assert isinstance(self._storage, HostStorage)
        length = sum(part.shape[2] for part in parts)
        self._make_room(length)
        np.concatenate(parts, axis=2, out=self._storage.array[:, slot.place, :, :length])
        slot.length = length

    def trim(self, slot: Slot, length: int) -> None:
        """Forget all but the first `length` tokens."""
        slot.length = min(slot.length, length)

    def leave(self, slot: Slot) -> None:
        self.slots.remove(slot)
        self._overflowed |= slot.suspect
        self._in_order = False

    def feed(self, feeds: Sequence[Feed]) -> list[Output]:
        """Append tokens to some of the slots, in as few passes as the graph allows."""
        self._make_room(max(feed.slot.length + len(feed.tokens) for feed in feeds))
        self.backend.bundle.check_weights()  # reading past the end of a mapped file is fatal
        outputs = {}
        for group in _groups(feeds):
            static = self.backend.form is Form.STATIC and static_pass.suffices(self.backend, group)
            found = static_pass.run(self._storage, group) if static else self._passes.run(group)
            for feed, output in zip(group, found, strict=True):
                feed.slot.length += len(feed.tokens)
                outputs[feed.slot] = output
                if len(output.logits):
                    feed.slot.suspect = not math.isfinite(output.logits[-1, 0])
                elif feed.slot.changes:
                    feed.slot.suspect = True
        self.backend.bundle.check_weights()
        return [outputs[feed.slot] for feed in feeds]

    def _add(self, slot: Slot) -> Slot:
        self.slots.append(slot)
        self._in_order = False
        return slot

    def _make_room(self, tokens: int) -> None:
        """Memory grows with the tokens held, since a whole context for each slot is costly."""
        slots, capacity = self._storage.slots, self._storage.capacity
        if self._in_order and tokens <= capacity:
            return
        if tokens > capacity or len(self.slots) > slots:  # where one grows, the other may shrink
            tokens = max(tokens, *(slot.length for slot in self.slots))
            slots, limit = len(self.slots), max(slot.limit for slot in self.slots)
            soon = max(tokens, *(slot.expected for slot in self.slots))
            capacity = max(tokens, min(limit, max(2 * soon, _LEAST_CAPACITY)))
            if self.backend.form is Form.STATIC:  # which attends over all of it
                capacity = static_pass.capacity_for(self.backend.config, tokens)
        afresh = self._overflowed or any(slot.suspect for slot in self.slots)
        self._storage.arrange(self._close_up(), slots, capacity, afresh=afresh)
        self._in_order, self._overflowed = True, False

    def _close_up(self) -> list[Move]:
        """Give the slots neighbouring places, the empty ones last. Few of them have to move."""
        filled = [slot for slot in self.slots if slot.length]
        staying = {slot.place: slot for slot in reversed(filled) if slot.place < len(filled)}
        free = (place for place in range(len(self.slots)) if place not in staying)
        moves = []
        for slot in filled:
            place = slot.place if staying.get(slot.place) is slot else next(free)
            moves.append(Move(slot.place, place, slot.length))
            slot.place = place
        for slot in self.slots:
            slot.place = slot.place if slot.length else next(free)
        return moves


def _groups(feeds: Sequence[Feed]) -> Iterator[list[Feed]]:
    """Fused attention takes neighbours in one pass if all are new, or each has one token."""
    group: list[Feed] = []
    for feed in sorted(feeds, key=lambda feed: feed.slot.place):
        if group and not _may_follow(group[-1], feed):
            yield group
            group = []
        group.append(feed)
    yield group


def _may_follow(first: Feed, second: Feed) -> bool:
    if first.slot.place + 1 != second.slot.place:
        return False
    if first.slot.length and second.slot.length:
        return len(first.tokens) == len(second.tokens) == 1
    return first.slot.length == second.slot.length
