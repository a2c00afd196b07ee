"""A list of instructions, and the columns of the arena that their values take."""

import ctypes
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gptkit.base.arrays import Array
from gptkit.bundle.integers import Fold
from gptkit.runtime.backends.native.library import TILE, Instruction, Operation, Rows, round_up


class Value(NamedTuple):
    """Some columns of a buffer, in each of its rows."""

    buffer: int
    start: int
    width: int


class Tap(NamedTuple):
    """Where a named value lies once the instructions before `at` have run."""

    at: int
    order: int  # among the taps
    rows: Rows
    columns: slice
    fold: Fold | None  # if it is the output of a folded norm


@dataclass(frozen=True)
class Program:
    instructions: "ctypes.Array[Instruction]"
    stride: int  # floats in a row of the arena
    taps: Mapping[str, Tap]
    tensors: list[Array]  # which must outlive the addresses that the instructions hold


class Assembler:
    """Gathers instructions. A buffer's columns are used again once nothing reads it."""

    def __init__(self) -> None:
        self.rows = Rows.ALL  # which the next instructions run on
        self._instructions: list[tuple[Instruction, dict[str, Value]]] = []
        self._widths: list[int] = []
        self._last_use: dict[int, int] = {}
        self._taps: dict[str, tuple[int, Rows, Value, Fold | None]] = {}
        self._tensors: list[Array] = []

    def value(self, width: int) -> Value:
        """Products write whole tiles, so there is room for those."""
        self._widths.append(round_up(width, TILE))
        return Value(len(self._widths) - 1, 0, width)

    def emit(self, operation: Operation, **fields: Value | Array | float | None) -> None:
        instruction, values = Instruction(operation, self.rows), {}
        for name, given in fields.items():
            if isinstance(given, Value):
                values[name] = given
                self._last_use[given.buffer] = len(self._instructions)
            elif isinstance(given, int | float):
                setattr(instruction, name, given)
            elif given is not None:
                self._tensors.append(given)
                setattr(instruction, name, given.ctypes.data)
        self._instructions.append((instruction, values))

    def name(self, name: str, value: Value, fold: Fold | None = None) -> None:
        """Let Python reach `value` at this point."""
        self._taps[name] = len(self._instructions), self.rows, value, fold
        self._last_use[value.buffer] = len(self._instructions)

    def finish(self) -> Program:
        columns, width = self._allocate()
        for instruction, values in self._instructions:
            for name, value in values.items():
                setattr(instruction, name, columns[value.buffer] + value.start)
        taps = {}
        for order, (name, (at, rows, value, fold)) in enumerate(self._taps.items()):
            start = columns[value.buffer] + value.start
            taps[name] = Tap(at, order, rows, slice(start, start + value.width), fold)
        listed = [instruction for instruction, _ in self._instructions]
        # An odd number of cache lines, or the same column of all rows would share a set of them.
        stride = width if width // TILE % 2 else width + TILE
        return Program((Instruction * len(listed))(*listed), stride, taps, self._tensors)

    def _allocate(self) -> tuple[dict[int, int], int]:
        """Each buffer's first column, and how many columns there are."""
        columns: dict[int, int] = {}
        free: defaultdict[int, list[int]] = defaultdict(list)  # by width
        ending: defaultdict[int, list[int]] = defaultdict(list)
        for buffer, at in self._last_use.items():
            ending[at].append(buffer)
        end = 0
        for at, (_, values) in enumerate(self._instructions):
            for buffer, _, _ in values.values():
                width = self._widths[buffer]
                if buffer not in columns and free[width]:
                    columns[buffer] = free[width].pop()
                elif buffer not in columns:
                    columns[buffer], end = end, end + width
            for buffer in ending[at]:
                free[self._widths[buffer]].append(columns[buffer])
        return columns, end
