"""Each token's length against its count, with the extreme tokens named."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from gptkit.analysis.figures.placement import fix_layout, place_labels
from gptkit.analysis.figures.style import INDIGO, INK, RED, drawable, is_narrow, new_figure
from gptkit.analysis.labels import shorten
from gptkit.analysis.stats.decomposition import TRANSFORMS
from gptkit.analysis.stats.scatter import Scatter

_CROWD = 2000  # more marks than this are drawn faintly, and an SVG holds them as one image


def scatter_figure(
    title: str, panels: Mapping[tuple[int | None, str], Scatter], labels: Sequence[str]
) -> Figure:
    """A panel for each layer and transform. The layer None stands for W_U's own rows."""
    columns = 1 if is_narrow() else 2
    rows = len(panels) // columns
    figure = new_figure(12, 0.4 + rows * (3.2 if is_narrow() else 3.8), title)
    grid = figure.subplots(rows, columns, squeeze=False).ravel()
    for axes, ((layer, transform), points) in zip(grid, panels.items(), strict=True):
        _points(axes, points, INDIGO if layer is None else RED)
        subject = "Rows of W_U" if layer is None else f"The lens at layer {layer}"
        rest = "" if layer is None else ", given ‖W_U[k]‖"
        axes.set(
            title=f"{subject}, by {TRANSFORMS[transform].plural}\n{_summary(points, labels)}",
            xlabel=TRANSFORMS[transform].formula + rest,
            ylabel="length, ‖W_U[k]‖" if layer is None else "length" + rest,
        )
    fix_layout(figure)
    for axes, points in zip(grid, panels.values(), strict=True):
        named = np.column_stack([points.x, points.y])[points.extremes]
        axes.plot(*named.T, "o", ms=6, mfc="none", mec=INK, scalex=False, scaley=False)
        names = [_name(labels[token]) for token in points.extremes]
        place_labels(axes, named, names, [INK] * len(names))
    return figure


def _points(axes: Axes, points: Scatter, colour: str) -> None:
    crowded = len(points.x) > _CROWD
    size, alpha = (5, 0.25) if crowded else (20, 0.75)
    axes.scatter(points.x, points.y, size, colour, alpha=alpha, linewidths=0, rasterized=crowded)
    axes.margins(0.1, 0.14)
    axes.xaxis.set_major_locator(MaxNLocator(4 if is_narrow() else 7))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:z,.10g}"))
    if points.r is not None:
        ends = np.array([points.x.min(), points.x.max()])
        slope = points.r * points.y.std() / points.x.std()
        line = points.y.mean() + slope * (ends - points.x.mean())
        axes.set_ylim(axes.get_ylim())  # a line that fits badly may leave the panel
        axes.plot(ends, line, color=INK, linewidth=1)


def _summary(points: Scatter, labels: Sequence[str]) -> str:
    if points.influential is None:
        return "r is undefined"
    without = "undefined" if points.r_without is None else f"{points.r_without:+z.3f}"
    return f"r = {points.r:+z.3f}, and {without} without {_name(labels[points.influential])}"


def _name(label: str) -> str:
    """In quotation marks, since a token may be a lone comma."""
    return f"“{shorten(drawable(label), 12 if is_narrow() else 20)}”"
