"""What circuit discovery gives: the edges, and how much of the effect they keep."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis.figures.circuit import INPUT_NAMES, Evidence, circuit_figure, evidence_figure
from gptkit.analysis.figures.layout import MOST_ON_A_PAGE, WIDTH, Layout, depth, lay_out, thickness
from gptkit.analysis.figures.style import house_style, image_of
from gptkit.analysis.measure.edges import Edge
from gptkit.analysis.measure.faithfulness import Faithfulness
from gptkit.analysis.result import Result
from gptkit.analysis.table import Table
from gptkit.analysis.task import spreads
from gptkit.base.arrays import Array


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Circuit(Result):
    """Scores and what is kept are shares of the effect: the clean prompts' mean metric less the
    corrupted ones'. All is of the pairs that found the circuit, unless it is named for the test."""

    name = "circuit"
    title = "Circuit"
    template = "circuit.html"
    guide = (
        "An edge carries one part's output to a later part. A head reads it as queries (q), keys "
        "(k) or values (v), and head 9.6 is head 6 of block 9. An edge's score estimates the share "
        "of the effect that passes along it. The curve is measured, by running the clean prompts "
        "with only the strongest edges, while the others carry what they would in the corrupted "
        "prompts. With pairs that differ, a band gives a 95% interval for the share that is kept."
    )

    edges: list[Edge]  # those of the circuit, the strongest first
    sizes: list[int]  # the numbers of edges that were tried, from none to all
    steps: int  # of the integrated gradients that gave the scores
    head_scores_by_pair: Array  # [pairs, layers, heads]: the sum of all edges that leave a head
    metric: str  # "logit difference", or "probability difference" for sets of tokens
    held_out: list[int]  # the places, from 0, of the given pairs that were set aside for the test
    _checks: dict[str, Faithfulness]  # by caption: on any test pairs, then on those that found it
    _task: dict[str, Any]
    _caption: str

    @property
    def _found(self) -> Faithfulness:
        return list(self._checks.values())[-1]

    @property
    def _tested(self) -> Faithfulness | None:
        return next(iter(self._checks.values())) if len(self._checks) > 1 else None

    @property
    def clean(self) -> float:
        """The mean of the metric."""
        return float(self._found.clean.mean())

    @property
    def corrupted(self) -> float:
        return float(self._found.corrupted.mean())

    @property
    def kept_by_pair(self) -> Array:
        """[pairs, sizes]"""
        return self._found.by_pair

    @property
    def kept(self) -> Array:
        """[sizes]: 0 is as the corrupted prompts, and 1 as the clean ones."""
        return self._found.kept

    @property
    def margin(self) -> Array | None:
        """[sizes]: half of a 95% interval around `kept`, unless the pairs are all alike."""
        return self._found.margin

    @property
    def kept_on_test(self) -> Array | None:
        """[sizes]: as `kept`, of the test pairs' own effect. None if there are no test pairs."""
        return None if self._tested is None else self._tested.kept

    @property
    def margin_on_test(self) -> Array | None:
        """[sizes]: the same for `kept_on_test`."""
        return None if self._tested is None else self._tested.margin

    @property
    def head_scores(self) -> Array:
        """[layers, heads]"""
        mean: Array = self.head_scores_by_pair.mean(0)
        return mean

    @property
    def heads(self) -> list[tuple[int, int]]:
        """Every (layer, head), the strongest first, whether for the answer or against it."""
        return strongest_heads(self.head_scores)

    def table(self) -> Table:
        """The circuit's edges, the strongest first."""
        columns = 4 if len(self.kept_by_pair) == 1 else 5
        header = ("from", "to", "input", "score", "SD")[:columns]
        return Table(header, [edge[:columns] for edge in self.edges])

    def _numbers(self) -> dict[str, Any]:
        metric = self.metric.replace(" ", "_")
        curves = ("kept", "margin", "kept_on_test", "margin_on_test")
        return {
            **self._task,
            f"clean_{metric}": self.clean,
            f"corrupted_{metric}": self.corrupted,
            "heads": [list(head) for head in self.heads],
            "head_scores": self.head_scores.tolist(),
            "edges": [edge._asdict() for edge in self.edges],
            "sizes": self.sizes,
            "steps": self.steps,
            **{name: np.array(getattr(self, name)).tolist() for name in curves},
            "held_out": self.held_out,
            "spread": spreads(kept=self.kept_by_pair, head_scores=self.head_scores_by_pair),
        }

    @property
    def _on_the_page(self) -> list[Edge]:
        return self.edges[:MOST_ON_A_PAGE]

    @cached_property
    def _layout(self) -> Layout:
        return lay_out(self.edges)

    @property
    def _evidence(self) -> Evidence:
        heads = {f"{n}.{head}": self.head_scores_by_pair[:, n, head] for n, head in self.heads}
        return Evidence(len(self.edges), self.sizes, self._checks, heads)

    def _draw(self) -> Figure:
        return circuit_figure(f"{self.title}: {self._caption}", self._layout, self._evidence)

    def _evidence_png(self, narrow: bool = False) -> bytes:
        with house_style(narrow):
            return image_of(evidence_figure(self._evidence), "png", narrow)

    def _view_data(self) -> dict[str, Any]:
        edges, layout = self._on_the_page, self._layout
        parts = {part for edge in edges for part in (edge.sender, edge.receiver)}
        lines = [(edges.index(line.edge), line.points.round(1).tolist()) for line in layout.lines]
        return {
            # Of two heads in a block, the one with the shorter name has the lower number.
            "parts": sorted(parts, key=lambda part: (depth(part), len(part), part)),
            "edges": [(*edge, round(thickness(edge, edges[0]), 1)) for edge in edges],
            "size": len(self.edges),
            "inputs": list(INPUT_NAMES.items()),
            "graph": {**layout._asdict(), "lines": lines, "width": WIDTH},
        }


def strongest_heads(scores: Array) -> list[tuple[int, int]]:
    """Each (layer, head) of `scores` [layers, heads], by the size of its score."""
    cells = ((layer, head) for layer, head in np.ndindex(scores.shape))
    return sorted(cells, key=lambda at: -abs(scores[at]))
