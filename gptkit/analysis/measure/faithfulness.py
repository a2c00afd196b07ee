"""How much of a task's effect the strongest edges keep, and how sure that is."""

from collections.abc import Sequence
from dataclasses import dataclass

from gptkit.analysis.held_out import families
from gptkit.analysis.measure.edges import EdgeGraph
from gptkit.analysis.measure.recording import Network
from gptkit.analysis.measure.rewiring import with_strongest
from gptkit.analysis.stats.jackknife import ratio_margins
from gptkit.analysis.task import EncodedTask
from gptkit.base.arrays import Array


@dataclass(frozen=True, eq=False)
class Faithfulness:
    """Of circuits of several sizes, on some pairs."""

    clean: Array  # [pairs]: the metric
    corrupted: Array
    by_pair: Array  # [pairs, sizes]: the gain on the corrupted prompt, over the mean effect
    margin: Array | None  # [sizes]: half of the mean's 95% interval, unless all pairs are alike

    @property
    def kept(self) -> Array:
        """[sizes]"""
        mean: Array = self.by_pair.mean(0)
        return mean

    def describe(self, column: int) -> str:
        """Such as `94% ± 6%`."""
        share = f"{self.kept[column]:z.0%}"
        return share if self.margin is None else f"{share} ± {self.margin[column]:.0%}"


def faithfulness(
    network: Network, graph: EdgeGraph, task: EncodedTask, ranks: Array, sizes: Sequence[int]
) -> Faithfulness:
    """`sizes` run from no edges, which is the corrupted run, to all, which is the clean one."""
    values = with_strongest(network, graph, task, ranks, sizes)
    clean, corrupted = values[:, -1], values[:, 0]
    task.check_gap(clean, corrupted)
    gains, effects = values - corrupted[:, None], clean - corrupted
    margin = ratio_margins(gains, effects, families(task))
    return Faithfulness(clean, corrupted, gains / effects.mean(), margin)
