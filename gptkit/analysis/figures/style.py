"""The look that all figures share. Users' text is drawn as text, never parsed as mathematics."""

import io
from contextlib import AbstractContextManager
from functools import cache

import matplotlib.style
from matplotlib import font_manager
from matplotlib.figure import Figure

from gptkit.analysis.labels import printable

INK, GREY, PALE = "#1f2430", "#8b909c", "#e6e8ee"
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


def house_style() -> AbstractContextManager[None]:
    """Draw in this context. It sets aside the user's matplotlib settings, then restores them."""
    return matplotlib.style.context(["default", {**_STYLE, "font.family": list(_fonts())}])


def new_figure(width: float, height: float, title: str | None = None) -> Figure:
    """A figure, sized in inches, that needs no display and that pyplot does not hold on to."""
    figure = Figure(figsize=(width, height), layout="constrained")
    if title:
        figure.suptitle(drawable(title))
    return figure


def drawable(text: str) -> str:
    """`text` with `⟨4E2D⟩` for each character that no installed font has, in place of a box."""
    return "".join(
        character if ord(character) in _characters() else f"⟨{ord(character):04X}⟩"
        for character in printable(text)
    )


def image_of(figure: Figure, kind: str) -> bytes:
    """The figure as `png` or `svg`."""
    image = io.BytesIO()
    with house_style():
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
