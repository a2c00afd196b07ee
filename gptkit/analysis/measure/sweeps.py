"""Patch each part of one kind in turn: every state, every head, or every path to some heads."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, starmap

import numpy as np

from gptkit.analysis.measure.patching import PatchedRun, Swap, final_states
from gptkit.analysis.measure.recording import Network, Recording, prompt_batches
from gptkit.analysis.task import EncodedTask, Work
from gptkit.architecture.activations import in_blocks, residual_stream
from gptkit.architecture.config import Config
from gptkit.base.arrays import Array
from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError
from gptkit.base.progress import track

# These are patched one position at a time, and the rest one head at a time, at all positions.
BY_POSITION = {"residual": "hook_resid_pre", "attention": "hook_attn_out", "mlp": "hook_mlp_out"}
BY_HEAD = {
    "heads": "attn.hook_z",
    "queries": "attn.hook_q",
    "keys": "attn.hook_k",
    "values": "attn.hook_v",
}
TARGETS = BY_POSITION | BY_HEAD
ABLATIONS = ("zero", "mean")
LOGITS = "logits"

_RECEIVER = re.compile(r"(\d{1,9})\.(\d{1,9})(?:\.([qkv]))?", re.ASCII)

Receiver = tuple[int, int, str]  # a block, a head, and q, k or v. The logits are past the blocks.


@dataclass(frozen=True, eq=False)
class Swept:
    """Values of the task's metric. Prompts of different lengths are lined up at their ends."""

    clean: Array  # [prompts]
    corrupted: Array | None  # None for an ablation
    patched: Array  # [prompts, layers, positions or heads]


def work(config: Config, target: str, length: int, first: int) -> Work:
    """To sweep one prompt from position `first` on."""
    changed = length - first
    runs = config.n_head if target in BY_HEAD else changed  # in each layer
    tokens = runs * (changed if target in BY_HEAD else (changed + 1) / 2)
    layers = config.n_layer + 1
    return Work(2 * length + tokens * layers / 2, 2 + runs * layers)


def read_receivers(config: Config, names: Sequence[str]) -> list[Receiver]:
    """From names such as `9.6.q`, `9.6` (all three inputs) or `logits`."""
    if list(names) == [LOGITS]:
        return [(config.n_layer, 0, LOGITS)]
    receivers = []
    for name in names:
        if not (found := _RECEIVER.fullmatch(name) if isinstance(name, str) else None):
            raise GptkitError(
                f"Paths lead to heads, named as '9.6' or as '9.6.q' (or k, or v), or else to "
                f"'{LOGITS}' alone. Not to {name!r}."
            )
        layer = check_int("The block that a path leads to", int(found[1]), 1, config.n_layer - 1)
        head = check_int("A head", int(found[2]), 0, config.n_head - 1)
        receivers += [(layer, head, kind) for kind in found[3] or "qkv"]
    return receivers


def sweep(
    task: EncodedTask, target: str, ablate: str | None = None, receivers: Sequence[Receiver] = ()
) -> Swept:
    """Put clean values into the corrupted prompts, or else `ablate` them in the clean ones."""
    return _Sweep(task, target, ablate, receivers).run()


class _Sweep:
    def __init__(
        self, task: EncodedTask, target: str, ablate: str | None, receivers: Sequence[Receiver]
    ) -> None:
        network = Network.of(task.model)
        self.network = network.ungrouped() if receivers or target in ("keys", "values") else network
        self.task, self.ablate, self.receivers = task, ablate, receivers
        self.config = config = self.network.config
        self.by_head, self.stream = target in BY_HEAD, residual_stream(config)
        self.names = self.stream if target == "residual" else in_blocks(config, TARGETS[target])
        self.clean, self.plain = np.empty((2, len(task)))  # `plain`: the prompts that are patched
        columns = config.n_head if self.by_head else max(map(len, task.clean))
        self.patched = np.empty((len(task), len(self.names), columns))
        if ablate == "mean":
            self.means = _Means(self.network, task.corrupted or task.clean, self.names)

    def run(self) -> Swept:
        starts = [self._starts(n) for n in range(len(self.task))]
        steps = (
            (n, recording, row, start)
            for n, recording, row in self._recorded()
            for start in starts[n]
        )
        tracked = track(steps, "Patching", sum(map(len, starts)))
        runs = chain.from_iterable(starmap(self._runs, tracked))
        for batch, finals in final_states(self.network, runs):
            prompts, layers, columns = zip(*(run.key for run in batch), strict=True)
            values = self.task.metric(self.network.normed(finals), prompts)
            self.patched[prompts, layers, columns] = values
        return Swept(self.clean, None if self.ablate else self.plain, self.patched)

    def _starts(self, n: int) -> range:
        """Where two prompts have been the same so far, so are their states: no patch is needed."""
        first = 0 if self.ablate else self.task.first(n)
        return range(first, first + 1 if self.by_head else len(self.task.clean[n]))

    def _recorded(self) -> Iterator[tuple[int, Recording, int]]:
        """Each prompt's number, recording and row there. The clean prompts are the later rows."""
        task = self.task
        groups = prompt_batches(task.clean)
        sides = [task.clean] if self.ablate else [task.corrupted, task.clean]
        for batch in groups:
            prompts = [side[n] for side in sides for n in batch]
            recording = Recording(self.network, prompts, [*self.names, *self.stream])
            normed = self.network.normed(recording.final)
            differences = task.metric(normed, batch * len(sides)).reshape(len(sides), -1)
            self.plain[batch], self.clean[batch] = differences[0], differences[-1]
            self.patched[batch] = differences[0, :, None, None]
            if batch is groups[-1]:
                task.check_gap(self.clean, None if self.ablate else self.plain)
            yield from ((n, recording, row) for row, n in enumerate(batch))

    def _runs(self, n: int, recording: Recording, row: int, start: int) -> Iterator[PatchedRun]:
        for layer, name in enumerate(self.names):
            new = self._replacement(name, recording, row)[start:]
            old = recording.own(name, row)[start:]
            first = layer  # the first block that changes
            swaps: dict[int, list[Swap]] = {}  # by the run's column in the grid
            if self.receivers:
                first = min((block for block, _, _ in self.receivers if block > layer), default=0)
                swaps = self._paths(recording, row, layer, new - old) if first else {}
            elif self.by_head:
                heads = (_columns(self.config, head) for head in range(self.config.n_head))
                swaps = {head: [Swap(name, new[:, at], at)] for head, at in enumerate(heads)}
            # After the last attention, no other position reaches the last.
            elif (len(new) == 1 or name != self.names[-1]) and (new[0] != old[0]).any():
                swaps = {-len(new): [Swap(name, new[:1], slice(None))]}
            first = min(first, self.config.n_layer - 1)
            for column, own in swaps.items():
                yield PatchedRun(recording, row, first, start, own, (n, layer, column))

    def _replacement(self, name: str, recording: Recording, row: int) -> Array:
        """[tokens, features]"""
        if self.ablate == "zero":
            return np.zeros_like(recording.own(name, row))
        if self.ablate == "mean":
            return self.means.at(name, recording.lengths[row])
        return recording.own(name, row + len(recording.lengths) // 2)

    def _paths(
        self, recording: Recording, row: int, layer: int, change: Array
    ) -> dict[int, list[Swap]]:
        """For each head, let only the receivers see its part of a `change` in the block's z."""
        ops = self.network.ops
        written = ops.linear_by_head(f"h.{layer}.attn.c_proj", change).swapaxes(0, 1)
        changed = []  # an activation, its values [senders, tokens, features], and their columns
        for block in {block for block, _, _ in self.receivers if block > layer}:
            seen = recording.own(self.stream[block], row)[-len(change) :] + written
            if block == self.config.n_layer:
                changed.append((self.stream[block], seen, slice(None)))
                continue
            packed = ops.linear(f"h.{block}.attn.c_attn", ops.norm(f"h.{block}.ln_1", seen))
            parts = dict(zip("qkv", np.split(packed, 3, axis=-1), strict=True))
            for _, head, kind in (one for one in self.receivers if one[0] == block):
                at = _columns(self.config, head)
                changed.append((f"blocks.{block}.attn.hook_{kind}", parts[kind][..., at], at))
        return {
            sender: [Swap(name, values[sender], at) for name, values, at in changed]
            for sender in range(self.config.n_head)
        }


def _columns(config: Config, head: int) -> slice:
    return slice(head * config.head_size, (head + 1) * config.head_size)


class _Means:
    """Activations averaged over prompts, at each distance from the end.

    A first token's state is far larger than any other, so first tokens are averaged apart.
    """

    def __init__(self, network: Network, prompts: list[list[int]], names: list[str]) -> None:
        self._counts = np.zeros((max(map(len, prompts)), 1), np.float32)
        self._sums: dict[str, Array] = {}
        for batch in track(prompt_batches(prompts), "Taking means"):
            recording = Recording(network, [prompts[n] for n in batch], names)
            for row, length in enumerate(recording.lengths):
                self._counts[self._places(length)] += 1
                for name in names:
                    own = recording.own(name, row)
                    if name not in self._sums:
                        self._sums[name] = np.zeros((len(self._counts), own.shape[1]), np.float32)
                    self._sums[name][self._places(length)] += own

    def at(self, name: str, length: int) -> Array:
        """[length, features]"""
        places = self._places(length)
        means: Array = self._sums[name][places] / self._counts[places]
        return means

    @staticmethod
    def _places(length: int) -> Array:
        """Row 0 for the first token. The others count back from the last, which has row 1."""
        return np.array([0, *range(length - 1, 0, -1)])
