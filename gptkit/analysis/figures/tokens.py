"""Tokens as coloured spans, and a word's neighbours as bars."""

import math
from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.typing import ColorType

from gptkit.analysis.figures.grid import INK_ON_TINTS, TINTS
from gptkit.analysis.figures.style import INDIGO, INK, MUTED, drawable, is_narrow, new_figure
from gptkit.analysis.labels import shorten
from gptkit.base.arrays import Array

SPAN_COLOURS = ("#d9d5fa", "#ffe0b8", "#c5eedd", "#fad1e7", "#cbe7f9")
MAX_SPANS, MAX_BARS = 300, 40

_WIDTH, _LINE, _TITLE, _PADDING = 10, 0.55, 0.5, 0.06  # inches


class _Span(NamedTuple):
    label: str
    caption: str  # written under it
    fill: ColorType
    ink: str = INK


def spans_figure(labels: Sequence[str], ids: Sequence[int]) -> Figure:
    """The first tokens, each above its id."""
    more = f"; the first {MAX_SPANS} are shown" if len(ids) > MAX_SPANS else ""
    spans = map(_Span, labels[:MAX_SPANS], map(str, ids), cycle(SPAN_COLOURS))
    return _wrapped(f"{len(ids):,} token{'s' * (len(ids) > 1)}{more}", spans)


def saliency_figure(title: str, labels: Sequence[str], scores: Array) -> Figure:
    """The last tokens, each shaded by its score and above it."""
    more = f"; the last {MAX_SPANS} tokens" if len(labels) > MAX_SPANS else ""
    largest = np.abs(scores).max() or 1
    digits = min(max(2, 1 - math.floor(math.log10(largest))), 6)
    spans = [
        _Span(label, f"{score:+z.{digits}f}", TINTS((1 + shade) / 2), INK_ON_TINTS)
        for label, score, shade in zip(labels, scores, scores / largest, strict=True)
    ]
    return _wrapped(title + more, spans[-MAX_SPANS:])


def _wrapped(title: str, spans: Iterable[_Span]) -> Figure:
    """`spans`, wrapped as text is."""
    figure = new_figure(_WIDTH, 1)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.text(0.2, _TITLE / 2, drawable(title), size=13, weight="bold", va="center")
    x, y = 0.2, _TITLE
    for label, caption, fill, ink in spans:
        text = axes.text(0, 0, shorten(drawable(label), 60), size=12, color=ink, ha="center")
        number = axes.text(0, 0, caption, size=8, color=MUTED, ha="center")
        pixels = max(part.get_window_extent().width for part in (text, number))
        width = pixels / figure.dpi + 2 * _PADDING
        if x + width > _WIDTH - 0.2:
            x, y = 0.2, y + _LINE
        axes.add_patch(Rectangle((x, y), width - 0.02, 0.3, color=fill, linewidth=0))
        text.set_position((x + width / 2, y + 0.21))
        number.set_position((x + width / 2, y + 0.43))
        x += width
    height = y + _LINE + 0.1
    figure.set_size_inches(_WIDTH, height)
    axes.set(xlim=(0, _WIDTH), ylim=(height, 0))
    return figure


def neighbors_figure(title: str, labels: Sequence[str], cosines: Array) -> Figure:
    labels, cosines = labels[:MAX_BARS], cosines[:MAX_BARS]
    figure = new_figure(7.5, 1.3 + 0.26 * len(labels), title)
    axes = figure.subplots()
    bars = axes.barh(range(len(labels)), cosines, color=INDIGO)
    axes.bar_label(bars, fmt="{:z.3f}", padding=3, size=9)
    axes.set_yticks(range(len(labels)), [shorten(drawable(label)) for label in labels])
    axes.set(xlabel="Cosine", ylim=(len(labels) - 0.4, -0.6))
    axes.margins(x=0.3 if is_narrow() else 0.1)
    return figure
