"""Edge attribution patching with integrated gradients (Hanna, Pezzelle and Belinkov, 2024).

An edge's score estimates what the task's metric would gain if that edge alone carried its clean
value and not its corrupted one:

    (sender's clean output - its corrupted output) . mean gradient at the receiver's input

The mean is over runs whose embeddings lie at even steps between the two prompts'. So a few passes
score all the edges, where patching would take a pass for each.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from gptkit.analysis.measure.edges import EdgeGraph, by_receiver, written
from gptkit.analysis.measure.recording import Network, Recording, prompt_batches
from gptkit.analysis.task import EncodedTask
from gptkit.architecture.block import block, final_norm
from gptkit.architecture.tape import Tape
from gptkit.base.arrays import Array
from gptkit.base.progress import track


@dataclass(frozen=True, eq=False)
class Scores:
    """In the units of the task's metric."""

    clean: Array  # [pairs]: the metric
    corrupted: Array
    edges: Array  # [receivers, senders]: the mean over the pairs
    spread: Array | None  # their standard deviation, if there are several
    senders: Array  # [pairs, senders]: the sum of each one's edges
    steps: int

    @property
    def error(self) -> float:
        """The integral's error, as a share of the effect. With enough steps, the edges that leave
        the embeddings add up to each pair's whole effect."""
        effects = self.clean - self.corrupted
        return float(np.abs(self.senders[:, 0] - effects).sum() / np.abs(effects).sum())


def score_edges(network: Network, graph: EdgeGraph, task: EncodedTask, steps: int) -> Scores:
    """`network` must be ungrouped."""
    count, metric = len(task), task.metric
    ends, senders = np.empty((2, count)), np.empty((count, len(graph.senders)))
    sums, squares = np.zeros((2, *graph.exists.shape))
    for batch in track(prompt_batches(task.clean), "Scoring the edges"):
        clean, corrupted = (
            Recording(network, [side[n] for n in batch], graph.writings)
            for side in (task.clean, task.corrupted)
        )
        ends[:, batch] = [metric(network.normed(run.final), batch) for run in (clean, corrupted)]
        first, slope = min(map(task.first, batch)), partial(metric.gradient, prompts=batch)
        scores = _score_batch(network, graph, clean, corrupted, slope, first, steps)
        senders[batch] = scores.sum(1)
        sums += scores.sum(0)
        squares += np.square(scores).sum(0)
    task.check_gap(*ends)
    deviations = (squares - sums**2 / count).clip(0)
    spread = np.sqrt(deviations / (count - 1)) if count > 1 else None
    return Scores(ends[0], ends[1], sums / count, spread, senders, steps)


def _score_batch(
    network: Network,
    graph: EdgeGraph,
    clean: Recording,
    corrupted: Recording,
    slope: Callable[[Array], Array],
    first: int,
    steps: int,
) -> Array:
    """[batch, receivers, senders]. Before position `first`, no sender's output differs.

    `slope` gives the metric's gradient at normed final states: both are [batch, width].
    """
    gaps = {name: clean.kept[name] - corrupted.kept[name] for name in graph.writings}
    changes = np.concatenate([written(clean, name, gap[:, first:]) for name, gap in gaps.items()])
    count, batch = changes.shape[:2]
    changes = changes.reshape(count, batch, -1).transpose(1, 2, 0)
    embeddings = next(iter(gaps))
    scores = np.zeros((batch, *graph.exists.shape))
    for step in range(steps):
        x = corrupted.kept[embeddings] + (step + 0.5) / steps * gaps[embeddings]
        tape = _Receivers(network, x.shape[1], first)
        for norm, gradients in tape.gradients(x, clean.ends, slope):
            readers = graph.readers[norm]
            flat = gradients.reshape(len(gradients), batch, -1).swapaxes(0, 1)
            scores[:, readers.rows, : readers.senders] += flat @ changes[..., : readers.senders]
    return scores / steps


class _Receivers(Tape):
    """A tape that tells apart the gradients of those that read one residual stream."""

    def __init__(self, network: Network, length: int, first: int) -> None:
        super().__init__(network.config, network.weights, length, first)
        self._first = first
        self._inputs: dict[str, Array] = {}

    def norm(self, name: str, x: Array) -> Array:
        self._inputs[name] = x
        return super().norm(name, self.tap(name, x))

    def gradients(
        self, x: Array, ends: tuple[Array, Array], slope: Callable[[Array], Array]
    ) -> Iterator[tuple[str, Array]]:
        """Run embeddings `x`. For each norm, yield its receivers' [receivers, batch, t, width]."""
        for layer in range(self.config.n_layer):
            x = block(self, layer, x)
        normed = final_norm(self, x)
        at_ends = np.zeros_like(normed[:, self._first :])
        at_ends[ends] = slope(normed[ends])
        parts: dict[str, Array] = {}
        for name, gradient in self.pull_back(normed, at_ends):
            if name.endswith(("hook_q", "hook_k", "hook_v")):
                parts[name[-1]] = gradient
            elif name.endswith("ln_1"):
                yield name, self._by_head(name, np.concatenate([parts[c] for c in "qkv"], -1))
            elif name in self._inputs:
                yield name, gradient[None]

    def _by_head(self, norm: str, packed: Array) -> Array:
        """Take each head's queries', keys' and values' gradient back through `norm` on its own."""
        matrices = by_receiver(self, norm.replace("ln_1", "attn.c_attn"))
        normed = self.heads_first(packed.reshape(-1, packed.shape[-1])) @ matrices.mT
        x = self._inputs[norm]
        tape = Tape(self.config, self.weights, x.shape[1], self._first)
        output = tape.norm(norm, tape.tap(norm, x))
        return dict(tape.pull_back(output, normed.reshape(-1, *packed.shape[:2], x.shape[2])))[norm]
