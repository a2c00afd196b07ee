"""A circuit as a graph, beside how much of the effect its edges keep."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from gptkit.analysis.figures.parts import STRONGEST, draw_bars
from gptkit.analysis.figures.style import (
    GREY,
    INDIGO,
    INK,
    PALE,
    PALETTE,
    is_narrow,
    new_figure,
    new_panels,
)
from gptkit.analysis.measure.edges import EMBEDDINGS, LOGITS, Edge
from gptkit.analysis.measure.faithfulness import Faithfulness
from gptkit.base.arrays import Array

_MOST_PARTS, _MOST_EDGES = 24, 60
_INPUTS = {"q": ("queries", INDIGO), "k": ("keys", PALETTE[2]), "v": ("values", PALETTE[1])}
_INPUTS[""] = ("MLP or logits", GREY)
_TRIES, _ROUNDS = 4, 4  # of the layout
_NEGATIVE = (0, (3, 1.5))
_THINNEST, _WIDEST = 0.7, 6  # points

Places = dict[str, tuple[float, float]]


def circuit_figure(
    title: str,
    edges: Sequence[Edge],
    sizes: Sequence[int],
    checks: Mapping[str, Faithfulness],
    heads: Mapping[str, Array],
) -> Figure:
    """`checks` are by the pairs that they are for, and `heads` holds scores [pairs] by name.

    In both, the first matters most.
    """
    if is_narrow():
        figure, (graph, curve, bars) = new_panels(title, (4, 7.5), (4, 3.6), (4, 4))
    else:
        figure = new_figure(13, 8.5, title)
        layout = figure.add_gridspec(2, 2, width_ratios=(2.3, 1), height_ratios=(1, 1.2))
        graph, curve, bars = map(figure.add_subplot, (layout[:, 0], layout[0, 1], layout[1, 1]))
    _draw_graph(graph, edges)
    _draw_kept(curve, sizes, checks, len(edges))
    names = list(heads)[:STRONGEST]
    scores = np.stack([heads[name] for name in names], axis=1)
    draw_bars(bars, "Heads", names, scores, "The sum of its edges' scores")
    return figure


def _draw_kept(
    axes: Axes, sizes: Sequence[int], checks: Mapping[str, Faithfulness], chosen: int
) -> None:
    at, x = sizes.index(chosen), sizes[1:]  # a log axis has no zero
    for n, (pairs, check) in enumerate(checks.items()):
        line, colour = ("o:", GREY) if n else ("o-", INDIGO)
        label = f"{check.describe(at)} on {pairs}"
        axes.plot(x, check.kept[1:], line, color=colour, markersize=4, label=label, zorder=3 - n)
    first = next(iter(checks.values()))
    axes.plot(chosen, first.kept[at], "o", color=PALETTE[1], markersize=9, zorder=4)
    if first.margin is not None:
        low, high = (first.kept - first.margin)[1:], (first.kept + first.margin)[1:]
        bottom, top = axes.get_ylim()  # a wide band must not flatten the curves
        axes.fill_between(x, low, high, color=INDIGO, alpha=0.15, lw=0, label="95% interval")
        wanted = axes.get_ylim()
        axes.set_ylim(max(wanted[0], bottom - 0.3), min(wanted[1], top + 0.3))
    axes.axhline(1, color=INK, linestyle="--", linewidth=0.8)
    axes.set(title="Share of the effect that is kept", xlabel="Edges", xscale="log")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(which="minor", labelbottom=False)
    key = {"title": f"{chosen:,} edges keep", "alignment": "left", "title_fontsize": 9}
    axes.legend(loc="upper center", bbox_to_anchor=(0.45, -0.22), **key)
    axes.grid()


def _draw_graph(axes: Axes, circuit: Sequence[Edge]) -> None:
    edges = _legible(circuit)
    places = _places(edges)
    strongest = max(abs(edge.score) for edge in edges) or 1
    for edge in reversed(edges):
        (x0, y0), (x1, y1) = places[edge.sender], places[edge.receiver]
        x1 += {"q": -0.014, "v": 0.014}.get(edge.input, 0)  # three inputs, side by side
        y0, y1, rise = y0 + 0.15, y1 - 0.15, min(1.2, (y1 - y0) / 2)
        curve = Path(
            [(x0, y0), (x0, y0 + rise), (x1, y1 - rise), (x1, y1)],
            [Path.MOVETO, *[Path.CURVE4] * 3],
        )
        weight = math.sqrt(abs(edge.score) / strongest)
        style = {"color": _INPUTS[edge.input][1], "alpha": 0.5 + 0.4 * weight, "fill": False}
        dashes = _NEGATIVE if edge.score < 0 else "-"
        axes.add_patch(PathPatch(curve, lw=_THINNEST + _WIDEST * weight**2, ls=dashes, **style))
    for part, place in places.items():
        face = "white" if part.startswith("head") else PALE
        box = {"boxstyle": "round,pad=0.3", "facecolor": face, "edgecolor": INK, "linewidth": 0.8}
        axes.text(*place, part.removeprefix("head "), ha="center", va="center", bbox=box)
    key = [Line2D([], [], color=colour, lw=3, label=name) for name, colour in _INPUTS.values()]
    key.append(Line2D([], [], color=INK, lw=2, linestyle=_NEGATIVE, label="against the answer"))
    axes.legend(
        handles=key, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2 if is_narrow() else 5
    )
    shown = f"{len(edges)} of its {len(circuit):,} edges, among the strongest parts"
    axes.set_title(shown if len(edges) < len(circuit) else f"All {len(edges)} of its edges")
    axes.set(xlim=(-0.04, 1.04), ylim=(-0.5, max(y for _, y in places.values()) + 0.5))
    axes.set_axis_off()


def _legible(edges: Sequence[Edge]) -> list[Edge]:
    """Those among the parts that most flows through. Each keeps its strongest way in and out."""
    flow: dict[str, float] = defaultdict(float)
    for edge in edges:
        flow[edge.sender] += abs(edge.score)
        flow[edge.receiver] += abs(edge.score)
    parts = {edges[0].sender, edges[0].receiver, EMBEDDINGS, LOGITS}
    for part in sorted(flow, key=lambda part: -flow[part]):
        neighbours = sum(_depth(other) == _depth(part) for other in parts)
        if len(parts) < _MOST_PARTS and neighbours < _most_in_a_row():
            parts.add(part)
    among = [edge for edge in edges if edge.sender in parts and edge.receiver in parts]
    needed = {
        *{edge.sender: edge for edge in reversed(among)}.values(),
        *{edge.receiver: edge for edge in reversed(among)}.values(),
    }
    chosen = set(sorted(among, key=lambda edge: edge not in needed)[:_MOST_EDGES])
    return [edge for edge in among if edge in chosen]


def _most_in_a_row() -> int:
    return 4 if is_narrow() else 7


def _depth(part: str) -> float:
    """Its place in the order of computation."""
    if part in (EMBEDDINGS, LOGITS):
        return -1 if part == EMBEDDINGS else math.inf
    kind, number = part.split()
    return int(number.partition(".")[0]) + 0.5 * (kind == "MLP")


def _places(edges: Sequence[Edge]) -> Places:
    """A row for each depth. Parts move, one at a time, to where their edges are easiest to follow:
    short, and clear of the parts that they pass."""
    parts = sorted(dict.fromkeys(part for edge in edges for part in edge[:2]), key=_depth)
    depths = sorted(set(map(_depth, parts)))
    y = np.array([depths.index(_depth(part)) for part in parts])
    start, end = np.array([[parts.index(part) for part in edge[:2]] for edge in edges]).T
    weight = np.sqrt(np.abs([edge.score for edge in edges])) + 1e-9
    weight /= weight.mean()
    along = (y - y[start, None]) / (y[end] - y[start])[:, None]  # [edges, parts]
    passes = (along > 0) & (along < 1)
    beside = np.triu(y[:, None] == y, 1)

    def clutter(x: Array) -> float:
        lines = x[start, None] + along * (x[end] - x[start])[:, None]
        hidden = (passes * np.exp(-np.square((lines - x) / 0.05))).sum(1)
        crowded = (beside & (np.abs(x[:, None] - x) < 0.63 / _most_in_a_row())).sum()
        off_centre = np.square(x[[0, -1]] - 0.5).sum()
        return float(
            weight @ (hidden + np.square(x[end] - x[start])) + 1e3 * crowded + 50 * off_centre
        )

    slots = np.linspace(0.05, 0.95, 19)
    tries = []
    for x in np.random.default_rng(0).choice(slots, (_TRIES, len(parts))):
        for _, n in np.ndindex(_ROUNDS, len(parts)):
            moved = np.tile(x, (len(slots), 1))
            moved[:, n] = slots
            x[:] = min(moved, key=clutter)
        tries.append(x)
    x = min(tries, key=clutter)
    return {part: (float(x[n]), float(y[n])) for n, part in enumerate(parts)}
