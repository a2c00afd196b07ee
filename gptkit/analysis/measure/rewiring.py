"""Run clean prompts with only some edges. Every other carries its corrupted value."""

from collections.abc import Sequence

import numpy as np

from gptkit.analysis.measure.edges import EdgeGraph, by_receiver, written
from gptkit.analysis.measure.recording import Network, Recording, Resumed, prompt_batches
from gptkit.analysis.task import EncodedTask
from gptkit.architecture.block import transformer
from gptkit.base.arrays import Array
from gptkit.base.progress import track


def with_strongest(
    network: Network, graph: EdgeGraph, task: EncodedTask, ranks: Array, sizes: Sequence[int]
) -> Array:
    """[pairs, sizes]: the task's metric, with the edges whose `ranks` are below each size."""
    differences = np.empty((len(task), len(sizes)))
    groups = prompt_batches(task.clean)
    recordings = (
        (batch, Recording(network, [task.corrupted[n] for n in batch], graph.activations))
        for batch in groups
    )
    runs = ((*recorded, column) for recorded in recordings for column in range(len(sizes)))
    for batch, corrupted, column in track(runs, "Checking", len(groups) * len(sizes)):
        first = min(map(task.first, batch))
        ids = corrupted.padded([task.clean[n] for n in batch])[:, first:]
        normed = transformer(_Rewired(graph, corrupted, first, ranks < sizes[column]), ids)
        differences[batch, column] = task.metric(normed[corrupted.ends], batch)
    return differences


class _Rewired(Resumed):
    """Each receiver reads the corrupted stream, plus the changes that its `kept` edges bring.

    There are none before position `first`.
    """

    def __init__(self, graph: EdgeGraph, corrupted: Recording, first: int, kept: Array) -> None:
        super().__init__(corrupted, slice(None), range(first, len(corrupted.positions)))
        self._graph, self._kept = graph, kept
        self._corrupted = {name: x[:, first:] for name, x in corrupted.kept.items()}
        shape = (len(graph.senders), len(corrupted.lengths), len(self.positions))
        self._changes = np.empty((*shape, self.config.n_embd), np.float32)

    def tap(self, activation: str, x: Array) -> Array:
        if senders := self._graph.writings.get(activation):
            self._changes[senders] = written(self, activation, x - self._corrupted[activation])
        return x

    def norm(self, name: str, x: Array) -> Array:
        """In place of `x`, an input for each receiver: [receivers, batch, t, width] for heads."""
        readers = self._graph.readers[name]
        kept = self._kept[readers.rows, : readers.senders].astype(np.float32)
        inputs = np.tensordot(kept, self._changes[: readers.senders], 1)
        inputs += self._corrupted[readers.activation]
        return super().norm(name, inputs if name.endswith("ln_1") else inputs[0])

    def linear(self, name: str, x: Array) -> Array:
        if not name.endswith("c_attn"):
            return super().linear(name, x)
        parts = x.reshape(len(x), -1, x.shape[-1]) @ by_receiver(self, name)
        return self._add_bias(name, self.side_by_side(parts).reshape(*x.shape[1:3], -1))
