"""Decoding speed against KL divergence: the best engine is at the top left."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from benchmarks.peers.contenders import CONTENDERS, FAMILIES
from benchmarks.peers.results import Results

_EXACT = 1e-4  # a KL below this is drawn here
# Okabe and Ito's colours, with a shape each.
_STYLES = dict(
    zip(
        FAMILIES,
        [("#666666", "v"), ("#CC79A7", "^"), ("#009E73", "D"), ("#0072B2", "s"), ("#D55E00", "o")],
        strict=True,
    )
)
_LINE_SHARE = 0.036  # of the axis, that one label takes


def draw_chart(results: Results, file: Path) -> None:
    """KL is on the first text. Nothing is drawn unless both speed and fidelity were measured."""
    points = {}
    for name, contender in CONTENDERS.items():
        # Speculation changes no distribution, so a variant has the fidelity of its default.
        by_text = results.fidelity.get(name.removesuffix("-plain").removesuffix("-lookup"))
        if by_text and (speed := results.spread("decode", name)):
            text, scores = next(iter(by_text.items()))
            points[contender.label] = (contender, max(scores["kl"], _EXACT), speed)
    if not points:
        return

    figure = Figure(figsize=(9, 5.6), layout="constrained")
    axes = figure.subplots()
    top = 1.12 * max(speed.median for _, _, speed in points.values())
    labels: list[tuple[float, float]] = []
    for label, (contender, kl, speed) in sorted(points.items(), key=lambda item: item[1][2].median):
        colour, marker = _STYLES[contender.family]
        fill = "white" if contender.variant else colour
        axes.plot(kl, speed.median, marker, color=colour, markerfacecolor=fill, markersize=8)
        # Move the label up until it clears those of its neighbours.
        near = [y + _LINE_SHARE * top for x, y in labels if 1 / 12 < x / kl < 12]
        height = max([speed.median, *near])
        labels.append((kl, height))
        axes.text(
            kl * 1.22, height, f"{label}: {speed.median:.0f}", color=colour, va="center", size=9
        )

    axes.set(xscale="log", xlim=(_EXACT / 1.6, 30), ylim=(0, top))
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda x, _: "exact" if x < 2 * _EXACT else f"{x:g}")
    )
    axes.minorticks_off()
    axes.set_xlabel(f"Mean KL divergence from fp32 on {text} (lower is better)", parse_math=False)
    axes.set_ylabel("Greedy decoding, median tokens a second")
    title = f"{results.model} on {results.machine}"
    axes.set_title(title, size=11, loc="left", parse_math=False)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=130)
