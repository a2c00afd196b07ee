"""A value for each part of the model: all in a grid, and the strongest with their spread."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gptkit.analysis.figures.grid import TINTS, write_in_cell
from gptkit.analysis.figures.style import (
    GREY,
    INDIGO,
    INK,
    PALE,
    PALETTE,
    drawable,
    is_narrow,
    new_panels,
)
from gptkit.analysis.labels import shorten
from gptkit.base.arrays import Array

STRONGEST = 15
_MOST_DOTS = 200  # a bar
_CELL = (0.46, 0.27)  # inches


@dataclass(frozen=True, eq=False)
class PartGrid:
    """`values` is [prompts, layers, rows]."""

    values: Array
    rows: Sequence[str]
    layer_axis: str
    row_axis: str


def parts_figure(
    title: str, measure: str, parts: PartGrid, names: Sequence[str], strongest: Array
) -> Figure:
    """`strongest` [prompts, parts] holds the values of those in `names`."""
    mean = parts.values.mean(0)
    width, height = 1.6 + _CELL[0] * max(len(mean), 6), 1.7 + _CELL[1] * len(parts.rows)
    figure, (left, right) = new_panels(title, (width + 0.6, height), (3.8, 4.6))
    limit = max(np.abs(mean).max(), 1e-6)
    image = left.imshow(mean.T, TINTS, vmin=-limit, vmax=limit, aspect="auto")
    bar = left.figure.colorbar(image, label=measure, location="top", aspect=35, pad=0.02)
    bar.locator = MaxNLocator(5, symmetric=True)
    for (layer, row), value in np.ndenumerate(mean):
        if abs(value) >= max(0.05 * limit, 0.005) and not is_narrow():
            write_in_cell(left, layer, row, f"{value:z.2f}")
    layers = range(0, len(mean), math.ceil(len(mean) / 13) if is_narrow() else 1)
    left.set_xticks(layers, map(str, layers))
    left.set_yticks(range(len(parts.rows)), [_label(row) for row in parts.rows])
    left.set(xlabel=parts.layer_axis, ylabel=parts.row_axis)
    left.hlines(np.arange(len(parts.rows)) - 0.5, *left.get_xlim(), PALE, linewidth=0.6)
    left.set_ylim(len(parts.rows) - 0.5, -0.5)
    left.tick_params(length=0)
    left.spines[:].set_visible(True)
    draw_bars(right, "The strongest", names, strongest, measure)
    return figure


def draw_bars(
    axes: Axes,
    title: str,
    names: Sequence[str],
    values: Array,
    measure: str,
    weights: Sequence[int] | None = None,
) -> None:
    """A bar for each mean of `values` [prompts, parts], and a dot for each prompt."""
    mean, rows = np.average(values, 0, weights), np.arange(len(names))
    axes.barh(rows, mean, color=[PALETTE[1] if value < 0 else INDIGO for value in mean], alpha=0.8)
    if len(values) > 1:
        dots = values[:: math.ceil(len(values) / _MOST_DOTS)]
        offsets = np.linspace(-0.25, 0.25, len(dots))[:, None]
        axes.scatter(dots, rows + offsets, s=7, color=INK, linewidths=0, alpha=0.7, zorder=3)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set_yticks(rows, [_label(name) for name in names], size=9)
    if len(values) > 1:
        title += ("\n" if is_narrow() else " ") + "(dots are prompts)"
    axes.set(title=title, xlabel=measure, ylim=(len(names) - 0.4, -0.6))
    axes.grid(axis="x")


def _label(name: str) -> str:
    return shorten(drawable(name), 20 if is_narrow() else 28)
