"""Slots that each own their memory, so that any of them can share a pass."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from gptkit.architecture import activations
from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.runtime.backends.native.library import library
from gptkit.runtime.backends.native.machine import Machine, aligned
from gptkit.runtime.backends.native.packed_model import PackedModel
from gptkit.runtime.backends.native.passes import Chunk, Job, Memory, run_pass
from gptkit.runtime.backends.native.ridge import RidgeRunner
from gptkit.runtime.backends.protocol import (
    BLOCK,
    MAX_TOP,
    MAX_TREE,
    Cache,
    Draw,
    Feed,
    Guess,
    Output,
    Slot,
)
from gptkit.runtime.edits import Change

PASS_ROWS = 256  # which bounds the arena, and the wait for Ctrl-C
_LEAST_TOKENS = 256
_TIES = 4  # logits beyond those asked for, since the sampler keeps any that equal its last
_OUTSIDE = "These tokens lie outside the model's vocabulary or context."

_Results = tuple[frozenset[str], frozenset[str]]  # each `hook_result` that is tapped; is edited
_NO_RESULTS: _Results = frozenset(), frozenset()


class NativeCache(Cache):
    def __init__(self, model: PackedModel) -> None:
        self._model, self._config = model, model.target.config
        self._heads = self._config.n_layer * self._config.n_kv_head
        self._block_bytes = library().gptkit_block_bytes(self._config.head_size)
        self._memories: dict[Slot, Memory] = {}
        self._machines: dict[_Results, Machine] = {}

    def join(self, limit: int, changes: Sequence[Change] = (), expected: int = 0) -> Slot:
        return Slot(limit, changes, expected)

    def fork(self, slot: Slot, limit: int | None = None) -> Slot:
        other = replace(slot, limit=limit or slot.limit)
        if slot.length:
            self._memories[other] = self._grown(other, slot.length, self._memories[slot])
        return other

    def leave(self, slot: Slot) -> None:
        self._memories.pop(slot, None)

    def keep(self, slot: Slot, start: int, path: Sequence[int]) -> None:
        _, address, blocks = self._memories[slot]
        for depth, node in enumerate(path):
            if not 0 <= start + depth <= start + node < slot.length:
                raise ValueError("The path leaves the slot.")
            if node != depth:
                sizes = self._heads, blocks, self._config.head_size
                library().gptkit_move(address, *sizes, start + node, start + depth)
        self.trim(slot, start + len(path))

    def save(self, slot: Slot, block: int) -> Array:
        """[layers * key heads, bytes]"""
        return self._memories[slot].array[:, block].copy()

    def load(self, slot: Slot, blocks: Sequence[Array], length: int) -> None:
        array = self._room(slot, length).array
        for number, block in enumerate(blocks[: _blocks_for(length)]):
            array[:, number] = block
        slot.length = length

    def feed(self, feeds: Sequence[Feed]) -> list[Output]:
        jobs = [self._job(feed) for feed in feeds]
        by_program: dict[_Results, list[Job]] = {}
        for job in jobs:
            by_program.setdefault(_results_of(job.feed), []).append(job)
        for results, own in by_program.items():
            machine = self._machine(results)
            for chunks in _passes(own):
                run_pass(machine, self._config, chunks)
        for feed in feeds:
            feed.slot.length += len(feed.tokens)
        return [job.output() for job in jobs]

    def guess(self, state: Array, token: int, repeats: Mapping[int, int], draw: Draw) -> Guess:
        if not 0 <= token < self._config.vocab_size:
            raise GptkitError(_OUTSIDE)
        return self._ridge.guess(state, token, repeats, draw)

    @cached_property
    def _ridge(self) -> RidgeRunner:
        return RidgeRunner(self._model)

    def _job(self, feed: Feed) -> Job:
        if feed.parents and not feed.branches:
            feed = feed._replace(parents=())  # a chain may be of any length
        self._check(feed)
        config, count = self._config, min(feed.logits, len(feed.tokens))
        memory = self._room(feed.slot, feed.slot.length + len(feed.tokens))
        top = min(feed.top + _TIES, self._model.target.tokens) if feed.top else 0
        job = Job(feed, memory, top, np.empty((count, top or config.vocab_size), np.float32))
        if top:
            job.shortlist = np.empty((count, top), np.int32)
        if self._model.ridge:
            job.states = np.empty((count, config.n_embd), np.float32)
        return job

    def _check(self, feed: Feed) -> None:
        """C would read outside its tables."""
        depth = len(feed.tokens)
        if feed.parents:
            depths: list[int] = []
            for parent in feed.parents:
                depths.append(depths[parent] + 1 if parent >= 0 else 1)
            depth = feed.trunk + max(depths)
        known = min(feed.tokens) >= 0 and max(feed.tokens) < self._config.vocab_size
        fits = feed.slot.length + depth <= self._config.n_positions
        if not (known and fits and len(feed.parents) <= MAX_TREE and 0 <= feed.top <= MAX_TOP):
            raise GptkitError(_OUTSIDE)

    def _machine(self, results: _Results) -> Machine:
        if results not in self._machines:
            self._machines[results] = Machine(self._model.target, self._model.program(*results))
        return self._machines[results]

    def _room(self, slot: Slot, tokens: int) -> Memory:
        memory = self._memories.get(slot)
        if memory is None or tokens > memory.blocks * BLOCK:
            memory = self._memories[slot] = self._grown(slot, tokens, memory)
        return memory

    def _grown(self, slot: Slot, tokens: int, old: Memory | None) -> Memory:
        """Memory grows with the tokens held, since a whole context for each slot is costly."""
        soon = max(2 * tokens, 2 * slot.expected, _LEAST_TOKENS)
        blocks = _blocks_for(max(tokens, min(soon, slot.limit + BLOCK)))  # with room for rivals
        array = aligned((self._heads, blocks, self._block_bytes), np.uint8)
        if old:
            held = _blocks_for(slot.length)
            array[:, :held] = old.array[:, :held]
        return Memory(array, array.ctypes.data, blocks)


def _blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK)


def _results_of(feed: Feed) -> _Results:
    if not (feed.capture or feed.slot.changes):
        return _NO_RESULTS
    edited = frozenset(x.name for x in feed.slot.changes if x.name.endswith(activations.RESULT))
    return edited | {name for name in feed.capture if name.endswith(activations.RESULT)}, edited


def _passes(jobs: Sequence[Job]) -> Iterator[list[Chunk]]:
    """A feed may be cut anywhere but within its tree."""
    chunks: list[Chunk] = []
    room = PASS_ROWS
    for job in jobs:
        start, count = 0, len(job.feed.tokens)
        while start < count:
            end = count if count - start <= room else min(start + room, job.feed.trunk)
            if end == start:
                yield chunks
                chunks, room = [], PASS_ROWS
                continue
            chunks.append(Chunk(job, start, end))
            room -= end - start
            start = end
    yield chunks
