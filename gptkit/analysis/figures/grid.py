"""Position-by-layer grids: the lens, and activation patching."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from gptkit.analysis.figures.style import INDIGO, PALE, PALETTE, drawable, new_figure
from gptkit.analysis.labels import shorten
from gptkit.base.arrays import Array

# Both run from -1 to 1. Text goes only on TINTS, which are light enough for black ink, and which
# match `shade` in view.js.
SHADES = LinearSegmentedColormap.from_list("shades", [PALETTE[1], "white", INDIGO], 511)
TINTS = LinearSegmentedColormap.from_list("tints", ["#f09628", "white", "#968cf5"], 511)
INK_ON_TINTS = "#000000"
LAYER_AXIS = "Layer (0 is the embeddings)"

_MOST_ROWS = 32
_CELL_WIDTH, _CELL_HEIGHT = 0.9, 0.37  # inches


class Key(NamedTuple):
    """What the shades mean."""

    name: str
    samples: Sequence[tuple[str, float]]  # values as they are written, each with its shade


@dataclass(frozen=True, eq=False)
class Measure:
    """One thing that the grid's cells can show. `text` and `shade` are [layers, tokens]."""

    name: str
    text: list[list[str]]
    shade: Array  # from -1 (orange) through 0 (white) to 1 (indigo)
    key: Key


@dataclass(frozen=True, eq=False)
class Grid:
    tokens: Sequence[str]
    layers: Sequence[int]
    measures: Sequence[Measure]
    details: dict[str, list[list[str]]]  # what hovering shows, by name: [layers, tokens]


def lens_figure(
    title: str, grid: Grid, ranks: tuple[str, Array], nats: Mapping[str, Array]
) -> Figure:
    """The top tokens, above the last position's `ranks` and `nats`, which are each [layers]."""
    rows = range(len(grid.tokens))[-_MOST_ROWS:]
    width, height = max(7, 2.6 + _CELL_WIDTH * len(grid.layers)), 1.1 + _CELL_HEIGHT * len(rows)
    figure = new_figure(width, height + 2.6, title)
    top, bottom = figure.subfigures(2, height_ratios=(height - 0.3, 2.5)).flat  # type: ignore[union-attr]
    _draw_cells(top.subplots(), grid, rows)

    left, right = bottom.subplots(1, 2)
    left.plot(grid.layers, ranks[1], "o-", color=INDIGO)
    left.set(title=f"Last position: rank of {shorten(drawable(ranks[0]))}", yscale="log")
    left.set_ylim(max(10, 2 * ranks[1].max()), 0.6)
    left.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    left.minorticks_off()
    for (name, values), colour in zip(nats.items(), PALETTE, strict=False):
        right.plot(grid.layers, values, "o-", color=colour, label=name)
    right.set(title="Last position", ylabel="Nats")
    right.legend()
    for axes in (left, right):
        axes.set_xlabel("Layer")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid()
    return figure


def write_in_cell(axes: Axes, x: float, y: float, text: str) -> None:
    axes.text(x, y, text, size=8, color=INK_ON_TINTS, ha="center", va="center", in_layout=False)


def _draw_cells(axes: Axes, grid: Grid, rows: range) -> None:
    """The grid's first measure, at the positions in `rows`."""
    measure = grid.measures[0]
    image = axes.imshow(measure.shade.T[rows], TINTS, vmin=-1, vmax=1, aspect="auto")
    for column, texts in enumerate(measure.text):
        for row, position in enumerate(rows):
            text = "\n".join(shorten(drawable(line), 12) for line in texts[position].split("\n"))
            if text:
                write_in_cell(axes, column, row, text)
    axes.set_xticks(range(len(grid.layers)), list(map(str, grid.layers)))
    axes.set_yticks(range(len(rows)), [shorten(drawable(grid.tokens[at])) for at in rows])
    axes.hlines([row + 0.5 for row in range(len(rows))], *axes.get_xlim(), PALE, linewidth=0.6)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    shown = f"Positions {rows[0]} to {rows[-1]}" if rows[0] else "Position"
    axes.set(xlabel=LAYER_AXIS, ylabel=shown)

    labels, shades = zip(*measure.key.samples, strict=True)
    bar = axes.figure.colorbar(image, label=measure.key.name, pad=0.01, aspect=2 + 2 * len(rows))
    bar.set_ticks(shades, labels=labels)
    bar.ax.set_ylim(min(shades), max(shades))
