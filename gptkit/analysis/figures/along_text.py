"""A value for each token, along a text."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis.figures.style import INDIGO, INK, drawable, new_figure
from gptkit.analysis.labels import shorten
from gptkit.base.arrays import Array

_MOST_LABELS, _MOST_STEPS = 80, 500


def along_text(title: str, tokens: Sequence[str], values: Array, measure: str) -> Figure:
    """A bar for each token from position 1 on. A long text shows the means of equal stretches."""
    figure = new_figure(min(13, max(7, 1 + 0.2 * len(values))), 4, title)
    axes = figure.subplots()
    if len(values) <= _MOST_LABELS:
        axes.bar(range(len(values)), values, color=INDIGO)
        labels = [shorten(drawable(token), 14) for token in tokens]
        axes.set_xticks(range(len(values)), labels, rotation=90, size=8)
    else:
        size = math.ceil(len(values) / _MOST_STEPS)
        stretches = np.split(values, range(size, len(values), size))
        edges = np.cumsum([1, *map(len, stretches)])
        axes.stairs([part.mean() for part in stretches], edges, fill=True, color=INDIGO)
        axes.set_xlabel(f"Position (means of {size} tokens)" if size > 1 else "Position")
    axes.axhline(values.mean(), color=INK, linestyle="--", linewidth=1, label="Mean")
    axes.set_ylabel(measure)
    axes.margins(x=0.01)
    figure.legend(loc="upper right")
    return figure
