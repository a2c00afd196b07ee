"""The memory behind a cache: [2 * layers, slots, key heads, capacity, head size]."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnxruntime as ort

from gptkit.runtime.backends.ort.sessions import Sessions


class Move(NamedTuple):
    """Copy a slot's first `length` tokens."""

    source: int
    target: int
    length: int


class Storage(ABC):
    def __init__(self, sessions: Sessions) -> None:
        self.sessions = sessions
        self.slots = self.capacity = self.address = 0

    @abstractmethod
    def arrange(self, moves: Sequence[Move], slots: int, capacity: int, afresh: bool) -> None:
        """Keep what `moves` names, in memory of this size. No move overwrites another's source.

        With `afresh`, nothing that a slot left behind remains.
        """

    def shape(self, slots: int, capacity: int) -> tuple[int, ...]:
        config = self.sessions.config
        return 2 * config.n_layer, slots, config.n_kv_head, capacity, config.head_size

    def addresses(self, first: int) -> range:
        """Where the slots from `first` on begin, for each layer's keys and then its values."""
        parts, *one = self.shape(1, self.capacity)
        size = math.prod(one) * np.dtype(self.sessions.dtype).itemsize
        step = self.slots * size
        return range(self.address + first * size, self.address + parts * step, step)


class HostStorage(Storage):
    def __init__(self, sessions: Sessions) -> None:
        super().__init__(sessions)
        self.array = np.zeros(self.shape(0, 0), sessions.dtype)

    def arrange(self, moves: Sequence[Move], slots: int, capacity: int, afresh: bool) -> None:
        old = self.array
        if afresh or (slots, capacity) != (self.slots, self.capacity):
            self.array = np.zeros(self.shape(slots, capacity), old.dtype)
            self.slots, self.capacity, self.address = slots, capacity, self.array.ctypes.data
        for source, target, length in moves:
            if source != target or self.array is not old:
                for new_part, old_part in zip(self.array, old, strict=True):
                    new_part[target, :, :length] = old_part[source, :, :length]


class DeviceStorage(Storage):
    """It never leaves the device, where copying all of it takes less time than a step."""

    def __init__(self, sessions: Sessions) -> None:
        super().__init__(sessions)
        self._value: ort.OrtValue | None = None

    def arrange(self, moves: Sequence[Move], slots: int, capacity: int, afresh: bool) -> None:
        device = self.sessions.provider.device
        resized = (slots, capacity) != (self.slots, self.capacity)
        if not (afresh or resized) and all(move.source == move.target for move in moves):
            return
        session = self.sessions.rearranger
        with session.running():
            if self._value is None:
                seed = np.zeros(self.shape(1, 1), self.sessions.dtype)
                self._value = ort.OrtValue.ortvalue_from_numpy(seed, device, 0)
            _, held, _, length, _ = self._value.shape()
            order = np.full(slots, held)  # a slot of zeros is added there
            order[[move.target for move in moves]] = [move.source for move in moves]
            pads = np.array([0] * 5 + [0, 1, 0, capacity - length, 0])
            binding = session.ort.io_binding()
            binding.bind_ortvalue_input("cache", self._value)
            binding.bind_cpu_input("pads", pads)
            binding.bind_cpu_input("order", order)
            binding.bind_output("arranged", device)
            session.run(binding)
        [self._value] = binding.get_outputs()
        self.slots, self.capacity, self.address = slots, capacity, self._value.data_ptr()
