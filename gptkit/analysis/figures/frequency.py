"""The frequency decomposition's two panels."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gptkit.analysis.figures.grid import LAYER_AXIS
from gptkit.analysis.figures.style import (
    GREY,
    INDIGO,
    INK,
    LABEL_BACKING,
    RED,
    drawable,
    is_narrow,
    new_panels,
)
from gptkit.analysis.labels import shorten
from gptkit.analysis.stats.agreement import OTHER_TRANSFORM, Agreement, Verdict
from gptkit.analysis.stats.correlation import Correlation
from gptkit.analysis.stats.decomposition import Decomposition
from gptkit.base.arrays import Array

TITLE = "Decomposition of Frequency Confound: Static Geometry vs. Layer Dynamics"

_MAX_LABELS = 12
_NAMES = {"count": "raw counts", "log": "log counts"}
_OF_LAYERS = {
    Verdict.RARE: "The lens favours rare tokens at {}.",
    Verdict.COMMON: "The lens favours common tokens at {}.",
    Verdict.DISPUTED: "Raw counts, log counts and ranks differ at {}, so no sign is claimed there.",
    Verdict.UNCLEAR: "Cannot be told from zero: {}.",
}
_OF_UNEMBEDDING = {
    Verdict.RARE: "Rare tokens have longer rows in W_U.",
    Verdict.COMMON: "Common tokens have longer rows in W_U.",
    Verdict.DISPUTED: "For W_U's own rows, raw counts, log counts and ranks differ.",
    Verdict.UNCLEAR: "For W_U's own rows, r cannot be told from zero.",
    None: "For W_U's own rows, r is undefined.",
}
_HOLLOW = {
    Verdict.UNCLEAR: ("o", "cannot be told from zero"),
    Verdict.DISPUTED: ("D", "the three differ"),
}


def frequency_figure(agreement: Agreement, transform: str, caption: str) -> Figure:
    """The line and the bars are by `transform`. The other one and the ranks are marks."""
    figure, (left, right) = new_panels(TITLE, (7.2, 5.2), (4.8, 4.2))
    columns, line = (2, 52) if is_narrow() else (3, 170)
    _layer_dynamics(left, agreement, transform)
    _static_geometry(right, agreement, transform)
    for axes in (left, right):
        axes.axhline(0, color=INK, linewidth=0.8)
        axes.grid(axis="y")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.13), ncols=columns)
    caption = shorten(drawable(caption), 170)
    lines = [*textwrap.wrap(findings(agreement), line), *textwrap.wrap(caption, line)]
    figure.supxlabel("\n".join(lines), size=9)
    return figure


def findings(agreement: Agreement) -> str:
    """What raw counts, log counts and ranks all support, in words."""
    found = [
        sentence.format(_named(layers))
        for verdict, sentence in _OF_LAYERS.items()
        if (layers := agreement.layers(verdict))
    ]
    return " ".join([*(found or ["No layer has a partial r."]), _OF_UNEMBEDDING[agreement.static]])


def _named(layers: Sequence[int]) -> str:
    """In words, with each run of them as a range."""
    runs = np.split(layers, np.flatnonzero(np.diff(layers) > 1) + 1)
    spans = (f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"layer{'s' * (len(layers) > 1)} {', '.join(spans)}"


def _layer_dynamics(axes: Axes, agreement: Agreement, transform: str) -> None:
    parts, other = agreement.by(transform), OTHER_TRANSFORM[transform]
    layers = np.arange(1, len(parts.partial) + 1)
    r, low, high, spearman = _columns(parts.partial)
    axes.plot(layers, r, "o-", color=RED, linewidth=2, label=_NAMES[transform])
    axes.fill_between(layers, low, high, color=RED, alpha=0.12, linewidth=0, label="95% interval")
    other_r, *_ = _columns(agreement.by(other).partial)
    _checks(axes, layers, other, other_r, spearman)
    for verdict, (marker, label) in _HOLLOW.items():
        if (here := np.isin(layers, agreement.layers(verdict))).any():
            axes.plot(layers[here], r[here], marker, color=RED, mfc="white", ms=7, label=label)
    step = -(-len(layers) // _MAX_LABELS)
    labelled = step * 3 if is_narrow() and len(layers) > 5 else step
    for at, layer in enumerate(layers.tolist()):
        if np.isnan(r[at]):
            axes.axvspan(layer - 0.3, layer + 0.3, color=GREY, alpha=0.12, linewidth=0)
            middle = axes.get_xaxis_transform()
            axes.text(
                layer, 0.3, "undefined", transform=middle, rotation=90, ha="center", va="center"
            )
        elif at % labelled == 0:
            _value(axes, layer, r[at], r[at], RED, above=r[at] >= spearman[at])  # off its cross
    axes.set_xticks(layers[::step])
    axes.margins(y=0.12)
    axes.set(
        title="Layer dynamics: ‖W_U[k]‖ regressed out",
        xlabel=LAYER_AXIS,
        ylabel="Partial r(lens vector's length, frequency)",
        xlim=(0.4, len(layers) + 0.5),
    )


def _static_geometry(axes: Axes, agreement: Agreement, transform: str) -> None:
    parts, other = agreement.by(transform), OTHER_TRANSFORM[transform]
    r, low, high, spearman = _bars(parts)
    bars = np.arange(len(r))
    axes.use_sticky_edges = False
    band = f"chance (±{parts.chance:.3f})"
    axes.axhspan(-parts.chance, parts.chance, color=GREY, alpha=0.15, linewidth=0, label=band)
    axes.bar(bars, r, 0.62, color=[GREY] * len(parts.initial) + [INDIGO])
    axes.errorbar(bars, r, [r - low, high - r], fmt="none", color=INK, linewidth=0.9, capsize=3)
    other_r, *_ = _bars(agreement.by(other))
    _checks(axes, bars + 0.42, other, other_r, spearman)
    for bar in bars[~np.isnan(r)]:
        _value(axes, bar, high[bar] if r[bar] > 0 else low[bar], r[bar], INK, above=r[bar] > 0)
    gap = "\n" if is_narrow() else " "
    axes.set_xticks(bars, [*(f"Init,{gap}seed {seed}" for seed in bars[:-1]), "Trained"])
    axes.margins(0.06, 0.12)
    axes.set(title="Static geometry of W_U", ylabel="r(‖W_U[k]‖, frequency)")


def _checks(axes: Axes, x: Array, other: str, other_r: Array, spearman: Array) -> None:
    axes.plot(x, other_r, "^", color=INK, ms=5, zorder=4, label=_NAMES[other])
    axes.plot(x, spearman, "x", color=GREY, zorder=4, label="ranks")


def _bars(parts: Decomposition) -> Array:
    return _columns([*parts.initial, parts.static])


def _columns(values: Sequence[Correlation | None]) -> Array:
    """[4, values]: r, low, high and Spearman's r, with NaN for undefined."""
    rows = [(c.r, c.low, c.high, c.spearman) if c else (None,) * 4 for c in values]
    return np.array(rows, float).T


def _value(axes: Axes, x: float, y: float, value: float, colour: str, above: bool) -> None:
    axes.annotate(
        f"{value:+z.3f}",
        (x, y),
        xytext=(0, 7 if above else -8),
        textcoords="offset points",
        ha="center",
        va="bottom" if above else "top",
        color=colour,
        size=9,
        weight="bold",
        bbox=LABEL_BACKING,
    )
