"""A causal trace: a panel of tokens by layers for each thing that was restored."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gptkit.analysis.figures.grid import SHADES
from gptkit.analysis.figures.style import PALE, drawable, is_narrow, new_panels
from gptkit.analysis.labels import shorten
from gptkit.base.arrays import Array

_ROW = 0.24  # inches
_LEAST_SCALE = 0.05  # or rounding errors would get the full shade


class TracePanel(NamedTuple):
    title: str
    layer_axis: str
    shares: Array  # [layers, rows]


def trace_figure(
    title: str, panels: Sequence[TracePanel], rows: Sequence[str], noisy: Collection[int]
) -> Figure:
    """The `noisy` rows are in bold. Each panel has its own scale, as in the paper."""
    labels = [shorten(drawable(row), 22) for row in rows]
    size = (3.9 if len(panels) > 1 else 7, 2.1 + _ROW * len(rows))
    figure, all_axes = new_panels(title, *[size] * len(panels))
    for axes, panel in zip(all_axes, panels, strict=True):
        limit = max(np.abs(panel.shares).max(), _LEAST_SCALE)
        image = axes.imshow(panel.shares.T, SHADES, vmin=-limit, vmax=limit, aspect="auto")
        axes.set_yticks(range(len(rows)), labels)
        for row in noisy:
            axes.get_yticklabels()[row].set_fontweight("bold")
        axes.hlines(np.arange(len(rows)) - 0.5, *axes.get_xlim(), PALE, linewidth=0.6)
        axes.set(title=panel.title, xlabel=panel.layer_axis, ylim=(len(rows) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.tick_params("y", length=0, labelleft=is_narrow() or axes is all_axes[0])
        axes.spines[:].set_visible(True)
        bar = axes.figure.colorbar(image, location="bottom", label="Share recovered", aspect=30)
        bar.ax.set_xlim(min(panel.shares.min(), 0), limit)
        bar.locator = MaxNLocator(5)
    return figure
