"""Many runs of the model, each with a few activations replaced.

Most of such a run is known already. Blocks below the patch and positions before it are those of
the prompt's plain run, so a run starts at its patch and attends to the plain keys and values behind
it. Runs share each matrix product, and only the last position is read.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from gptkit.analysis.measure.recording import Network, Recording, Resumed
from gptkit.architecture.block import attend, block
from gptkit.architecture.numpy_ops import NumpyOps
from gptkit.base.arrays import Array

_ROWS_AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class Swap:
    """New values [positions, features] for some `columns` of an activation, from a run's start."""

    name: str
    values: Array
    columns: slice


@dataclass(frozen=True, eq=False)
class PatchedRun:
    """A prompt of `recording`, in which nothing changes below block `layer` or before `start`.

    The recording must have kept that block's `hook_resid_pre`.
    """

    recording: Recording
    prompt: int
    layer: int
    start: int
    swaps: Sequence[Swap]
    key: tuple[int, ...]  # the caller's, to know the run by

    @property
    def tokens(self) -> int:
        return int(self.recording.lengths[self.prompt]) - self.start


def final_states(
    network: Network, runs: Iterable[PatchedRun]
) -> Iterator[tuple[list[PatchedRun], Array]]:
    """Batches of runs, with their last positions' final states [runs, width].

    Runs are taken as they are needed.
    """
    batch, rows = [], 0
    for run in runs:
        batch.append(run)
        rows += run.tokens
        if rows >= _ROWS_AT_ONCE:
            yield batch, _finish(network, batch)
            batch, rows = [], 0
    if batch:
        yield batch, _finish(network, batch)


def _finish(network: Network, runs: list[PatchedRun]) -> Array:
    states: dict[PatchedRun, Array] = {}  # [tokens from its start on, width]
    for layer in range(network.config.n_layer):
        for run in runs:
            if run.layer == layer:
                entering = run.recording.own(f"blocks.{layer}.hook_resid_pre", run.prompt)
                states[run] = entering[run.start :]
        if begun := [run for run in runs if run in states]:
            ops = _SideBySide(network, begun)
            rows = block(ops, layer, np.concatenate([states[run] for run in begun]))
            states = dict(zip(begun, np.split(rows, ops.ends[:-1]), strict=True))
    return np.stack([states[run][-1] for run in runs])


class _SideBySide(NumpyOps):
    """All runs' tokens as the rows of one matrix. Only attention takes them apart."""

    def __init__(self, network: Network, runs: list[PatchedRun]) -> None:
        super().__init__(network.config, network.weights)
        self._runs = runs
        self._last_rows = np.cumsum([run.tokens for run in runs]) - 1
        self.ends = self._last_rows + 1  # of each run's rows
        self._swaps: dict[str, list[tuple[int, Swap]]] = {}
        for n, run in enumerate(runs):
            for swap in run.swaps:
                self._swaps.setdefault(swap.name, []).append((n, swap))

    def tap(self, activation: str, x: Array) -> Array:
        for n, swap in self._swaps.get(activation, ()):
            rows = x[self.ends[n - 1] if n else 0 : self.ends[n]]
            values = swap.values[self._runs[n].tokens - len(rows) :]  # `narrow` may have cut rows
            rows[: len(values), swap.columns] = values
        return x

    def attend_at_once(self, layer: int, packed: Array) -> Array:
        parts = self.split(packed, self.config.output_widths("attn.c_attn"))
        for kind, part in zip("qkv", parts, strict=True):
            self.tap(f"blocks.{layer}.attn.hook_{kind}", part)  # they are views of `packed`
        outputs, done = [], 0
        for _, alike in groupby(self._runs, lambda run: (run.recording, run.prompt, run.start)):
            run, *others = alike
            rows = packed[done : done + (1 + len(others)) * run.tokens]
            done += len(rows)
            ops = Resumed(run.recording, run.prompt, range(run.start, run.start + run.tokens))
            z = attend(ops, layer, rows.reshape(-1, run.tokens, rows.shape[1]))
            outputs.append(z.reshape(len(rows), -1))
        return np.concatenate(outputs)

    def narrow(self, x: Array) -> Array:
        self.ends = np.arange(1, len(self._runs) + 1)
        last: Array = x[self._last_rows]
        return last
