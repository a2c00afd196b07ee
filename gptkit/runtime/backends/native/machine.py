"""The memory in which one program runs, which grows with the passes that it is given."""

import ctypes
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gptkit.architecture.config import Config
from gptkit.base.arrays import Array
from gptkit.runtime.backends.native import library as c
from gptkit.runtime.backends.native.library import TILE, round_up
from gptkit.runtime.backends.native.program import Program

_LEAST_ROWS = 16


class Target(NamedTuple):
    """What a program runs on, and for."""

    config: Config
    tokens: int  # the logits beyond have none
    kernel: int  # its address
    threads: int


class Machine:
    """For one thread at a time. C's `Row` and `Wanted` say what the tuples here hold."""

    def __init__(self, target: Target, program: Program) -> None:
        self.program, self._target = program, target
        config = target.config
        self._pass = c.Pass(
            program=ctypes.addressof(program.instructions),
            stride=program.stride,
            heads=config.n_head,
            key_heads=config.n_kv_head,
            head_size=config.head_size,
            tokens=target.tokens,
            threads=target.threads,
        )
        self._address, self._run = ctypes.addressof(self._pass), c.library().gptkit_run
        self._places = self._capacity = self._shortlists = 0

    def load(self, rows: Sequence[tuple[int, ...]], places: int, maps: bool = False) -> None:
        """The next pass's tokens, none of which sees more than `places`."""
        if len(rows) > self._capacity:
            self._grow_rows(max(len(rows), _LEAST_ROWS))
        if places > self._places:
            self._grow_scratch(round_up(2 * places, TILE))
        self.rows[: len(rows)] = rows
        self._pass.counts[:] = len(rows), 0, 0
        self._pass.places, self._pass.maps = round_up(places, TILE), None
        if maps:
            shape = len(rows), self._target.config.n_head, self._pass.places
            self.maps = np.zeros(shape, np.float32)
            self._pass.maps = self.maps.ctypes.data

    def want(self, states: Sequence[int], logits: Sequence[tuple[int, int, int]]) -> None:
        """Which rows to finish, and for each row of logits: its state, `top` and address.

        A row with a `top` needs no address. It goes to the next row of `shortlists`.
        """
        wanted, count = [], sum(1 for _, top, _ in logits if top)
        if count > self._shortlists:
            self._grow_shortlists(max(count, _LEAST_ROWS))
        places = iter(self._shortlist_places if count else ())
        for state, top, address in logits:
            wanted.append((state, top, *next(places)) if top else (state, 0, address, 0, 0))
        self._states[: len(states)] = states
        if wanted:
            self._wanted[: len(wanted)] = wanted
        self._pass.counts[1:] = len(states), len(wanted)

    def run(self, first: int, end: int) -> None:
        self._run(self._target.kernel, self._address, first, end)

    def _grow_rows(self, count: int) -> None:
        self._capacity = 0  # until C has the new addresses: Ctrl-C or a lack of memory may come
        self.arena = aligned((count, self.program.stride), np.float32)
        self.rows = np.empty((count, c.ROW_FIELDS), np.uint64)
        self._states = np.empty(count, np.int64)
        self._wanted = np.empty((count, c.WANTED_FIELDS), np.uint64)
        self._pass.arena, self._pass.rows = self.arena.ctypes.data, self.rows.ctypes.data
        self._pass.states, self._pass.wanted = self._states.ctypes.data, self._wanted.ctypes.data
        self._capacity = count

    def _grow_scratch(self, places: int) -> None:
        """Each thread has room for the scores of some queries, or for what a shortlist needs."""
        self._places = 0
        stride = round_up(max(c.QUERIES * places, 2 * self._target.tokens + 1), TILE)
        self._scratch = aligned((self._target.threads, stride), np.float32)
        self._pass.scratch, self._pass.scratch_stride = self._scratch.ctypes.data, stride
        self._places = places

    def _grow_shortlists(self, count: int) -> None:
        self._shortlists = 0
        self.shortlist_logits = np.empty((count, c.MAX_TOP), np.float32)
        self.shortlist_tokens = np.empty((count, c.MAX_TOP), np.int32)
        tiles = -(-self._target.config.vocab_size // TILE)
        self._sums = aligned((count, tiles * TILE + round_up(tiles, TILE)), np.int32)
        arrays = self.shortlist_logits, self.shortlist_tokens, self._sums
        self._shortlist_places = list(zip(*map(row_addresses, arrays), strict=True))
        self._shortlists = count


def aligned(shape: tuple[int, ...], dtype: type[np.generic]) -> Array:
    """An empty array that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def row_addresses(array: Array) -> range:
    start = array.ctypes.data
    return range(start, start + array.nbytes, array.strides[0] or 1)
