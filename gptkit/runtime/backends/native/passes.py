"""One pass of a program over ragged rows. It stops wherever an activation is captured or edited."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gptkit.architecture import activations
from gptkit.architecture.config import Config
from gptkit.architecture.mask import visible_from
from gptkit.base.arrays import Array
from gptkit.runtime.backends.native.library import Rows
from gptkit.runtime.backends.native.machine import Machine, row_addresses
from gptkit.runtime.backends.native.trace import HEAD_STATES
from gptkit.runtime.backends.protocol import Feed, Output

# Stands for a score of -inf, so that a whole row of them gives no NaN.
_KNOCKED_OUT = np.float32(-1e30)


class Memory(NamedTuple):
    """A slot's keys and values."""

    array: Array  # [layers * key heads, blocks, bytes]
    address: int
    blocks: int


@dataclass(slots=True)
class Job:
    """A feed, which may take several passes, and its results so far."""

    feed: Feed
    memory: Memory
    top: int  # the length of its shortlists, or 0
    logits: Array
    shortlist: Array | None = None
    states: Array | None = None
    activations: dict[str, Array] = field(default_factory=dict)

    def output(self) -> Output:
        return Output(self.logits, self.activations, self.shortlist, self.states)


class Chunk(NamedTuple):
    """The tokens of a job that go in one pass."""

    job: Job
    start: int
    end: int


def run_pass(machine: Machine, config: Config, chunks: Sequence[Chunk]) -> None:
    rows: list[tuple[int, ...]] = []
    states: list[int] = []
    wanted: list[tuple[int, int, int]] = []
    taps: dict[str, list[tuple[Chunk, int, int]]] = {}  # with its first row, and its first state
    scored = []
    for chunk in chunks:
        job, start, end = chunk
        feed = job.feed
        names = {*feed.capture, *(change.name for change in feed.slot.changes)}
        for name in names:
            taps.setdefault(name, []).append((chunk, len(rows), len(states)))
        skipped = len(feed.tokens) - len(job.logits)  # tokens that need no logits
        first = min(max(start, skipped), end)
        states += range(len(rows) + (0 if names else first - start), len(rows) + end - start)
        own = slice(max(0, first - skipped), max(0, end - skipped))
        addresses = [0] * (end - first) if job.top else row_addresses(job.logits[own])
        numbered = enumerate(addresses, len(states) - (end - first))
        wanted += [(state, job.top, address) for state, address in numbered]
        scored.append((job, own))
        rows += _rows(chunk)

    places = max(job.feed.slot.length + end for job, _, end in chunks)
    machine.load(rows, places, maps=any(map(activations.is_map, taps)))
    machine.want(states, wanted)
    at, program = 0, machine.program
    for name in sorted(taps, key=program.taps.__getitem__):
        tap = program.taps[name]
        machine.run(at, tap.at)
        at = tap.at
        for chunk, row, state in taps[name]:
            _visit(machine, config, name, chunk, row if tap.rows is Rows.ALL else state)
    machine.run(at, len(program.instructions))
    _collect(machine, scored)


def _rows(chunk: Chunk) -> list[tuple[int, ...]]:
    """As C's `Row`: token, position, place, trunk, branch, cache and blocks."""
    job, start, end = chunk
    feed, (_, address, blocks) = job.feed, job.memory
    chain = enumerate(feed.tokens[start : min(end, feed.trunk)], feed.slot.length + start)
    rows: list[tuple[int, ...]] = [(token, at, at, at, 1, address, blocks) for at, token in chain]
    trunk = feed.slot.length + feed.trunk
    branches: list[int] = []
    for node, token in enumerate(feed.tokens[feed.trunk : end]):
        parent = feed.parents[node]
        branch = 1 << node | (branches[parent] if parent >= 0 else 0)
        branches.append(branch)
        position = trunk + branch.bit_count() - 1
        rows.append((token, position, trunk + node, trunk, branch, address, blocks))
    return rows


def _collect(machine: Machine, scored: list[tuple[Job, slice]]) -> None:
    """Copy out what the next pass would overwrite."""
    columns = machine.program.taps[HEAD_STATES].columns
    row = listed = 0
    for job, own in scored:
        count = own.stop - own.start
        if count and job.states is not None:
            job.states[own] = machine.arena[row : row + count, columns]
        if count and job.shortlist is not None:
            job.logits[own] = machine.shortlist_logits[listed : listed + count, : job.top]
            job.shortlist[own] = machine.shortlist_tokens[listed : listed + count, : job.top]
            listed += count
        row += count


def _visit(machine: Machine, config: Config, name: str, chunk: Chunk, first: int) -> None:
    """Make the chunk's changes to one activation, and then capture it."""
    job, start, end = chunk
    feed, rows = job.feed, slice(first, first + end - start)
    position, shape = feed.slot.length + start, activations.features(config)[name]
    if activations.is_map(name):
        x = machine.maps[rows, :, : feed.slot.length + end]
    else:
        heads = shape[0] if len(shape) == 2 else 1
        x = machine.arena[rows, machine.program.taps[name].columns]
        x = x.reshape(end - start, heads, -1)[:, :, : shape[-1]]  # less any padding

    changes = [change for change in feed.slot.changes if change.name == name]
    fold, folded = machine.program.taps[name].fold, x
    if fold:
        x = fold.undo(folded)
    for change in changes:
        change.apply(x, position)
    if changes and fold:  # only the change goes back, so that looking changes no bit
        folded += (x - fold.undo(folded)) / fold.spread
    if changes and name.endswith(activations.SCORES):
        np.maximum(x, _KNOCKED_OUT, out=x)
    if changes and name.endswith(activations.PATTERN):  # no edit lets a token see what is hidden
        np.copyto(x, 0, where=~_visible(config, name, chunk)[:, None])

    if name not in feed.capture:
        return
    if activations.is_map(name):
        _capture_map(config, name, x, chunk)
        return
    if not start:
        job.activations[name] = np.empty((len(feed.tokens), *shape), np.float32)
    job.activations[name][start:end] = x.reshape(-1, *shape)


def _visible(config: Config, name: str, chunk: Chunk) -> Array:
    """[tokens, places], for the map `name`."""
    job, start, end = chunk
    before, window = job.feed.slot.length, activations.window_of(config, name)
    return visible_from(before + start, (end - start, before + end), window)


def _capture_map(config: Config, name: str, x: Array, chunk: Chunk) -> None:
    """x [tokens, heads, places] -> [heads, tokens, places], with nothing on hidden tokens."""
    job, start, end = chunk
    count, before = len(job.feed.tokens), job.feed.slot.length
    hidden = activations.hidden_value(name)
    if not start:
        job.activations[name] = np.full((x.shape[1], count, before + count), hidden, np.float32)
    own = x.swapaxes(0, 1)
    seen = _visible(config, name, chunk) & (own != _KNOCKED_OUT)
    np.copyto(job.activations[name][:, start:end, : before + end], own, where=seen)
