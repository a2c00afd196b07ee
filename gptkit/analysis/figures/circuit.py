"""A circuit as a graph, beside how much of the effect its edges keep."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from gptkit.analysis.figures.layout import BOX_HEIGHT, WIDTH, Layout, label
from gptkit.analysis.figures.parts import STRONGEST, draw_bars
from gptkit.analysis.figures.style import GREY, INDIGO, INK, PALE, PALETTE, new_figure, new_panels
from gptkit.analysis.measure.faithfulness import Faithfulness
from gptkit.base.arrays import Array

# By an edge's input. circuit.css has the same hues.
INPUT_NAMES = {"q": "queries", "k": "keys", "v": "values", "": "MLP or logits"}
_COLOURS = {"q": INDIGO, "k": PALETTE[2], "v": PALETTE[1], "": GREY}
_DASHED = (0, (3, 1.5))
_POINTS_A_PIXEL = 0.75
_LEAST_HEIGHT = 600  # or a graph of few rows would be stretched to have huge boxes


class Evidence(NamedTuple):
    """What was measured of a circuit."""

    size: int  # its number of edges
    sizes: Sequence[int]  # all that were tried
    checks: Mapping[str, Faithfulness]  # by the pairs that they are for; the first gets the band
    heads: Mapping[str, Array]  # scores [pairs] by name, the strongest first


def circuit_figure(title: str, layout: Layout, evidence: Evidence) -> Figure:
    figure = new_figure(12, 10, title)
    grid = figure.add_gridspec(2, 2, width_ratios=(1.9, 1), height_ratios=(1, 1.2))
    _draw_graph(figure.add_subplot(grid[:, 0]), layout)
    _draw_kept(figure.add_subplot(grid[0, 1]), evidence)
    _draw_heads(figure.add_subplot(grid[1, 1]), evidence.heads)
    return figure


def evidence_figure(evidence: Evidence) -> Figure:
    """For the page, which draws the graph itself."""
    figure, (curve, bars) = new_panels("", (5.5, 4.2), (4.5, 4.2))
    _draw_kept(curve, evidence)
    _draw_heads(bars, evidence.heads)
    return figure


def _draw_graph(axes: Axes, layout: Layout) -> None:
    for edge, thickness, points in reversed(layout.lines):
        axes.plot(
            *points.T,
            color=_COLOURS[edge.input],
            linewidth=thickness * _POINTS_A_PIXEL,
            linestyle=_DASHED if edge.score < 0 else "-",
            solid_capstyle="butt",
        )
    for part, x, y, width in layout.boxes:
        corner = x - width / 2, y - BOX_HEIGHT / 2
        face = "white" if part.startswith("head") else PALE
        axes.add_patch(Rectangle(corner, width, BOX_HEIGHT, fc=face, ec=INK, lw=0.8, zorder=3))
        axes.text(x, y, label(part), ha="center", va="center_baseline", size=9)
    key = [Line2D([], [], color=_COLOURS[at], lw=3, label=name) for at, name in INPUT_NAMES.items()]
    key.append(Line2D([], [], color=INK, lw=2, linestyle=_DASHED, label="against the answer"))
    axes.legend(handles=key, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=len(key))
    spare = max(0, _LEAST_HEIGHT - layout.height) / 2
    axes.set(title=layout.caption, xlim=(0, WIDTH), ylim=(-spare, layout.height + spare))
    axes.set_axis_off()


def _draw_heads(axes: Axes, heads: Mapping[str, Array]) -> None:
    names = list(heads)[:STRONGEST]
    scores = np.stack([heads[name] for name in names], axis=1)
    draw_bars(axes, "Heads", names, scores, "The sum of its edges' scores")


def _draw_kept(axes: Axes, evidence: Evidence) -> None:
    size, sizes, checks, _ = evidence
    at, x = sizes.index(size), sizes[1:]  # a log axis has no zero
    for n, (pairs, check) in enumerate(checks.items()):
        line, colour = ("o:", GREY) if n else ("o-", INDIGO)
        name = f"{check.describe(at)} on {pairs}"
        axes.plot(x, check.kept[1:], line, color=colour, markersize=4, label=name, zorder=3 - n)
    first = next(iter(checks.values()))
    axes.plot(size, first.kept[at], "o", color=PALETTE[1], markersize=9, zorder=4)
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
    key = {"title": f"{size:,} edges keep", "alignment": "left", "title_fontsize": 9}
    axes.legend(loc="upper center", bbox_to_anchor=(0.45, -0.22), **key)
    axes.grid()
