"""The frequency decomposition in two panels: plain, as it was published, and with its checks."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gptkit.analysis.figures.grid import LAYER_AXIS
from gptkit.analysis.figures.style import (
    GREY,
    INDIGO,
    INK,
    LABEL_BACKING,
    MUTED,
    RED,
    drawable,
    is_narrow,
    new_panels,
)
from gptkit.analysis.labels import shorten
from gptkit.analysis.published import Published
from gptkit.analysis.stats.correlation import Correlation
from gptkit.analysis.stats.decomposition import TRANSFORMS, Agreement, Decomposition, Verdict
from gptkit.base.arrays import Array

_MAX_LABELS = 12
_HOLLOW = {
    Verdict.UNCLEAR: ("o", "cannot be told from zero"),
    Verdict.DISPUTED: ("D", "the three differ"),
}


def frequency_figure(
    title: str, parts: Decomposition, published: Published | None, captions: Sequence[str]
) -> Figure:
    """A line with labelled points, and labelled bars. Any published values stand beside them."""
    figure, left, right = _panels(title, parts)
    _layer_dynamics(left, _columns(parts.partial)[0], published)
    _static_geometry(right, _bars(parts)[0], published)
    if published:
        _legends(left, right)
    lines = [
        line
        for caption in captions
        for line in textwrap.wrap(shorten(drawable(caption), 400), 52 if is_narrow() else 160)
    ]
    figure.supxlabel("\n".join(lines), size=9)
    return figure


def checks_figure(title: str, agreement: Agreement, transform: str) -> Figure:
    """The same panels, with the intervals of `transform`. The other one and the ranks are marks."""
    parts, other = agreement.by(transform), TRANSFORMS[transform].other
    figure, left, right = _panels(title, parts)
    own_name, other_name = TRANSFORMS[transform].plural, TRANSFORMS[other].plural

    r, low, high, spearman = _columns(parts.partial)
    layers = np.arange(1, len(r) + 1)
    left.plot(layers, r, "o-", color=RED, linewidth=2, label=own_name)
    left.fill_between(layers, low, high, color=RED, alpha=0.12, linewidth=0, label="95% interval")
    _other_ways(left, layers, other_name, _columns(agreement.by(other).partial)[0], spearman)
    for verdict, (marker, label) in _HOLLOW.items():
        if (here := np.isin(layers, agreement.layers(verdict))).any():
            left.plot(layers[here], r[here], marker, color=RED, mfc="white", ms=7, label=label)

    r, low, high, spearman = _bars(parts)
    bars = np.arange(len(r))
    band = f"chance (±{parts.chance:.3f})"
    right.axhspan(-parts.chance, parts.chance, color=GREY, alpha=0.15, linewidth=0, label=band)
    right.bar(bars, r, 0.62, color=_bar_colours(r))
    right.errorbar(bars, r, [r - low, high - r], fmt="none", color=INK, linewidth=0.9, capsize=3)
    _other_ways(right, bars + 0.42, other_name, _bars(agreement.by(other))[0], spearman)
    _legends(left, right)
    return figure


def _panels(title: str, parts: Decomposition) -> tuple[Figure, Axes, Axes]:
    """Both panels, with all but their data."""
    figure, (left, right) = new_panels(title, (6.6, 4.8), (5.4, 3.8))
    for axes in (left, right):
        axes.axhline(0, color=INK, linewidth=0.8)
        axes.grid(axis="y")
        axes.use_sticky_edges = False
        axes.margins(0.06, 0.14)

    layers = len(parts.partial)
    left.set(
        title="Layer dynamics: ‖W_U[k]‖ regressed out",
        xlabel=LAYER_AXIS,
        ylabel="Partial r(lens vector's length, frequency)",
        xlim=(0.4, layers + 0.6),
        xticks=range(1, layers + 1, _label_step(layers)),
    )
    upright: dict[str, Any] = {"rotation": 90, "ha": "center", "va": "center"}
    for layer, found in enumerate(parts.partial, 1):
        if found is None:
            place = left.get_xaxis_transform()
            left.text(layer, 0.25, "undefined", transform=place, color=RED, **upright)

    gap = "\n" if is_narrow() else " "
    names = [*(f"Init,{gap}seed {seed}" for seed in range(len(parts.initial))), "Trained"]
    right.set_xticks(range(len(names)), names)
    right.set(title="Static geometry of W_U", ylabel="r(‖W_U[k]‖, frequency)")
    return figure, left, right


def _layer_dynamics(axes: Axes, r: Array, published: Published | None) -> None:
    layers = np.arange(1, len(r) + 1)
    axes.plot(layers, r, "o-", color=RED, linewidth=2, label="this model")
    step = -(-len(r) // 6) if is_narrow() else _label_step(len(r))
    above = np.ones(len(r), bool)
    if published:
        theirs = np.array(published.partial)
        axes.plot(layers, theirs, "s--", color=MUTED, mfc="white", zorder=1.9, label="published")
        above = r >= theirs  # so the two labels of a layer face away from each other
        _values(axes, layers, theirs, ~above, MUTED)
    _values(axes, layers[::step], r[::step], above[::step], RED)


def _static_geometry(axes: Axes, r: Array, published: Published | None) -> None:
    bars = np.arange(len(r))
    shift, width = (0.23, 0.42) if published else (0, 0.62)
    turn = 90 if published and is_narrow() else 0
    axes.bar(bars - shift, r, width, color=_bar_colours(r), label="this model")
    _values(axes, bars - shift, r, r > 0, INK, turn)
    if published:
        theirs = np.array([*published.initial, published.static])
        dashed: dict[str, Any] = {"facecolor": "white", "edgecolor": MUTED, "linestyle": "--"}
        axes.bar(bars + shift, theirs, width, label="published", **dashed)
        _values(axes, bars + shift, theirs, theirs > 0, MUTED, turn)
    if turn:
        axes.margins(y=0.6)


def _other_ways(axes: Axes, x: Array, other_name: str, other_r: Array, spearman: Array) -> None:
    axes.plot(x, other_r, "^", color=INK, ms=5, zorder=4, label=other_name)
    axes.plot(x, spearman, "x", color=MUTED, zorder=4, label="ranks")


def _legends(*panels: Axes) -> None:
    drop, columns = (0.19, 2) if is_narrow() else (0.14, 3)
    for axes in panels:
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -drop), ncols=columns)


def _values(axes: Axes, x: Array, r: Array, above: Array, colour: str, turn: int = 0) -> None:
    """Write each r that is defined above or below its point."""
    for at in np.flatnonzero(~np.isnan(r)):
        axes.annotate(
            f"{r[at]:+z.3f}",
            (x[at], r[at]),
            xytext=(0, 6 if above[at] else -7),
            textcoords="offset points",
            ha="center",
            va="bottom" if above[at] else "top",
            rotation=turn,
            color=colour,
            size=8.5,
            weight="normal" if colour == MUTED else "bold",
            bbox=LABEL_BACKING,
        )


def _label_step(layers: int) -> int:
    return -(-layers // _MAX_LABELS)


def _bar_colours(r: Array) -> list[str]:
    return [GREY] * (len(r) - 1) + [INDIGO]


def _bars(parts: Decomposition) -> Array:
    return _columns([*parts.initial, parts.static])


def _columns(values: Sequence[Correlation | None]) -> Array:
    """[4, values]: r, low, high and Spearman's r, with NaN for undefined."""
    rows = [(c.r, c.low, c.high, c.spearman) if c else (None,) * 4 for c in values]
    return np.array(rows, float).T
