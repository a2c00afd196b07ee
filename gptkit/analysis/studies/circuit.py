"""Circuit discovery: the few edges of the model that carry a task."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis.figures.circuit import circuit_figure
from gptkit.analysis.measure.edge_scores import Scores, score_edges
from gptkit.analysis.measure.edges import Edge, EdgeGraph
from gptkit.analysis.measure.recording import Network
from gptkit.analysis.measure.rewiring import with_strongest
from gptkit.analysis.origin import ModelLike, as_model
from gptkit.analysis.pairs import UTF8, Data, PairColumns
from gptkit.analysis.result import Result
from gptkit.analysis.table import Table
from gptkit.analysis.task import Asked, Texts, encode_task, spreads
from gptkit.base.arrays import Array
from gptkit.base.checks import check_int
from gptkit.base.defaults import DEFAULT_MODEL

MAX_TOKENS, MAX_STEPS = 128, 100
DEFAULT_STEPS = 5
ENOUGH = 0.8  # of the effect, for a circuit whose size is not given
_HEADS_NOTED = 12


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Circuit(Result):
    """Scores and what is kept are shares of the effect: the clean prompts' mean logit difference
    less the corrupted ones'."""

    name = "circuit"
    title = "Circuit"
    guide = (
        "An edge is the output of one part, as a later part reads it: a head reads queries, keys "
        "and values. Its score estimates the share of the effect that passes along it. The curve "
        "is measured: the clean prompts are run with only the strongest edges, and all others "
        "carry what they would in the corrupted prompts. Head 9.6 is head 6 of block 9."
    )

    edges: list[Edge]  # those of the circuit, the strongest first
    sizes: list[int]  # the numbers of edges that were tried, from none to all
    kept_by_pair: Array  # [pairs, sizes]
    head_scores_by_pair: Array  # [pairs, layers, heads]: the sum of all edges that leave a head
    clean: float  # the mean logit difference
    corrupted: float
    _task: dict[str, Any]
    _caption: str

    @property
    def kept(self) -> Array:
        """[sizes]: 0 is as the corrupted prompts, and 1 as the clean ones."""
        mean: Array = self.kept_by_pair.mean(0)
        return mean

    @property
    def head_scores(self) -> Array:
        """[layers, heads]"""
        mean: Array = self.head_scores_by_pair.mean(0)
        return mean

    @property
    def heads(self) -> list[tuple[int, int]]:
        """Every (layer, head), the strongest first, whether for the answer or against it."""
        return _strongest(self.head_scores)

    def table(self) -> Table:
        """The circuit's edges, the strongest first."""
        columns = 4 if len(self.kept_by_pair) == 1 else 5
        header = ("from", "to", "input", "score", "SD")[:columns]
        return Table(header, [edge[:columns] for edge in self.edges])

    def _numbers(self) -> dict[str, Any]:
        return {
            **self._task,
            "clean_logit_difference": self.clean,
            "corrupted_logit_difference": self.corrupted,
            "heads": [list(head) for head in self.heads],
            "head_scores": self.head_scores.tolist(),
            "edges": [edge._asdict() for edge in self.edges],
            "sizes": self.sizes,
            "kept": self.kept.tolist(),
            "spread": spreads(kept=self.kept_by_pair, head_scores=self.head_scores_by_pair),
        }

    def _draw(self) -> Figure:
        heads = {f"{n}.{head}": self.head_scores_by_pair[:, n, head] for n, head in self.heads}
        title = f"{self.title}: {self._caption}"
        return circuit_figure(title, self.edges, self.sizes, self.kept_by_pair, heads)


def circuit(
    clean: Texts = None,
    corrupted: Texts = None,
    model: ModelLike = DEFAULT_MODEL,
    *,
    answer: Texts = None,
    foil: Texts = None,
    pairs: Data = None,
    clean_column: str | None = None,
    corrupted_column: str | None = None,
    answer_column: str | None = None,
    foil_column: str | None = None,
    encoding: str = UTF8,
    edges: int | None = None,
    steps: int = DEFAULT_STEPS,
) -> Circuit:
    """Score every edge with gradients at `steps` points, and check the strongest by patching.

    The prompts and tokens are as for `patch`. The circuit has `edges` edges: by default, the
    fewest of 10, 20, 50, 100 and so on that keep 80% of the effect.
    """
    check_int("steps", steps, 1, MAX_STEPS)
    columns = PairColumns(clean_column, corrupted_column, answer_column, foil_column)
    asked = Asked.of(clean, corrupted, answer, foil, pairs, encoding, columns)
    asked.check_twins("A circuit")
    loaded = as_model(model)
    graph = EdgeGraph(loaded.config)
    total = int(graph.exists.sum())
    chosen = [] if edges is None else [check_int("edges", edges, 1, total)]
    ladder = (digit * 10**power for power in range(1, len(str(total))) for digit in (1, 2, 5))
    sizes = sorted({0, *(size for size in ladder if size < total), *chosen, total})

    def passes(length: int, first: int) -> float:
        """Those that handle edges start at the first difference, and cost about two plain ones."""
        return (3 + steps) * length + 2 * (steps + len(sizes)) * (length - first)

    task = encode_task(loaded, asked, "a circuit", MAX_TOKENS, passes)

    network = Network.of(loaded).ungrouped()
    scores = score_edges(network, graph, task, steps)
    effect = float((scores.clean - scores.corrupted).mean())
    order = np.argsort(np.where(graph.exists, -np.abs(scores.edges), 1), axis=None, kind="stable")
    ranks = np.argsort(order).reshape(graph.exists.shape)
    differences = with_strongest(network, graph, task, ranks, sizes)
    kept = (differences - scores.corrupted[:, None]) / effect
    size = chosen[0] if chosen else sizes[int(np.argmax(kept.mean(0) >= ENOUGH))]

    by_head = graph.of_heads(scores.senders) / effect
    strongest = ", ".join(f"{n}.{head}" for n, head in _strongest(by_head.mean(0))[:_HEADS_NOTED])
    notes = (
        task.summary(scores.clean, scores.corrupted),
        f"The strongest {size:,} of {total:,} edges keep {kept[:, sizes.index(size)].mean():z.0%} "
        "of that effect, on these prompts.",
        f"The strongest heads are {strongest}.",
        *task.cautions(scores.clean, scores.corrupted),
    )
    options = {"edges": edges, "steps": None if steps == DEFAULT_STEPS else steps}
    return Circuit(
        **asked.provenance("circuit", model, loaded, **options),
        notes=notes,
        edges=[_edge(graph, scores, effect, at) for at in order[:size]],
        sizes=sizes,
        kept_by_pair=kept,
        head_scores_by_pair=by_head,
        clean=float(scores.clean.mean()),
        corrupted=float(scores.corrupted.mean()),
        _task=task.numbers(),
        _caption=task.caption,
    )


def _strongest(scores: Array) -> list[tuple[int, int]]:
    cells = ((layer, head) for layer, head in np.ndindex(scores.shape))
    return sorted(cells, key=lambda at: -abs(scores[at]))


def _edge(graph: EdgeGraph, scores: Scores, effect: float, flat: int) -> Edge:
    at = receiver, sender = divmod(int(flat), len(graph.senders))
    deviation = None if scores.spread is None else float(scores.spread[at] / abs(effect))
    score = float(scores.edges[at] / effect)
    return Edge(graph.senders[sender], *graph.receivers[receiver], score, deviation)
