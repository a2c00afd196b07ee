"""The look that all figures share. Users' text is drawn as text, never parsed as mathematics."""

import io
import textwrap
from contextlib import AbstractContextManager
from functools import cache

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gptkit.analysis.labels import printable

INK, GREY, PALE = "#1f2430", "#8b909c", "#e6e8ee"  # GREY is too faint for text
MUTED = "#5d6372"
INDIGO, RED = "#4b3fbf", "#d62f2f"
PALETTE = (INDIGO, "#e07b00", "#0b8f6a", "#c2378f", "#1f8fd1", "#8a5a2b", "#7a9a01", RED)

# Keeps a label legible where it crosses a line or a mark.
LABEL_BACKING = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5}

# matplotlib ships the first. The others add CJK and emoji, where the system has them.
_FONTS = (
    "DejaVu Sans",
    "Noto Sans CJK JP",
    "Noto Sans CJK SC",
    "WenQuanYi Micro Hei",
    "Arial Unicode MS",
    "Hiragino Sans",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Noto Emoji",
    "Segoe UI Symbol",
    "Symbola",
)

_STYLE = {
    "text.parse_math": False,
    "text.color": INK,
    "font.size": 10,
    "figure.titlesize": 13,
    "figure.titleweight": "bold",
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.1,
    "axes.titlesize": 11,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": PALE,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "savefig.dpi": 130,
    "svg.hashsalt": "gptkit",  # or the same figure gives a different file each time
}

# A phone shows an inch of this width as 91 pixels, so text of 8 points is 10 pixels high.
_NARROW_WIDTH = 4.0
_NARROW_STYLE = {
    "figure.figsize": (_NARROW_WIDTH, 3),
    "font.size": 9,
    "figure.titlesize": 11,
    "figure.constrained_layout.w_pad": 0.04,
    "axes.titlesize": 9.5,
    "savefig.dpi": 200,
}


def house_style(narrow: bool = False) -> AbstractContextManager[None]:
    """Draw in this context. It sets aside the user's matplotlib settings, then restores them."""
    style = {**_STYLE, "font.family": list(_fonts()), **(_NARROW_STYLE if narrow else {})}
    return matplotlib.style.context(["default", style])


def is_narrow() -> bool:
    """Whether the figure that is being drawn is for a phone."""
    return bool(matplotlib.rcParams["figure.figsize"][0] == _NARROW_WIDTH)


def new_figure(width: float, height: float, title: str | None = None) -> Figure:
    """A figure, sized in inches, that needs no display and that pyplot does not hold on to."""
    title = drawable(title or "")
    if is_narrow():
        title = textwrap.fill(title, 34)
        width, height = _NARROW_WIDTH, height + 0.2 * title.count("\n")
    figure = Figure(figsize=(width, height), layout="constrained")
    if title:
        figure.suptitle(title)
    return figure


def new_panels(title: str, *sizes: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """A panel of each width and height, side by side. On a phone they are stacked."""
    widths, heights = zip(*sizes, strict=True)
    if is_narrow():
        figure = new_figure(_NARROW_WIDTH, sum(heights), title)
        rows = figure.subfigures(len(sizes), height_ratios=heights, squeeze=False)
        return figure, [row.subplots() for row in rows.flat]
    figure = new_figure(sum(widths), max(heights), title)
    return figure, list(figure.subplots(1, len(sizes), width_ratios=widths, squeeze=False).flat)


def drawable(text: str) -> str:
    """`text` with `⟨4E2D⟩` for each character that no installed font has, in place of a box."""
    return "".join(
        character if ord(character) in _characters() else f"⟨{ord(character):04X}⟩"
        for character in printable(text)
    )


def image_of(figure: Figure, kind: str, narrow: bool = False) -> bytes:
    """The figure as `png` or `svg`."""
    image = io.BytesIO()
    with house_style(narrow):
        figure.savefig(image, format=kind, metadata={"Date": None} if kind == "svg" else None)
    return image.getvalue()


@cache
def _fonts() -> tuple[str, ...]:
    installed = set(font_manager.get_font_names())
    return tuple(name for name in _FONTS if name in installed)


@cache
def _characters() -> frozenset[int]:
    files = [font_manager.findfont(font_manager.FontProperties(family=[name])) for name in _fonts()]
    return frozenset().union(*(font_manager.get_font(file).get_charmap() for file in files))
