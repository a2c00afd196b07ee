"""A sweep as Markdown and as a chart."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from benchmarks.markdown import table
from benchmarks.providers.sweep import Series, Shape

_FIGURES = {"prefill": "Prefill", "generate": "Generation"}


def paragraphs(everyone: list[Series], shapes: list[Shape], new_tokens: int) -> Iterator[str]:
    ran = [series for series in everyone if not series.skipped]
    yield (
        "Tokens a second: the median, with the lowest and the highest round. Generation is "
        f"{new_tokens} new tokens a prompt, over the whole call."
    )
    columns = [(figure, series) for figure in _FIGURES for series in ran]
    yield table(
        [
            "Batch",
            "Prompt tokens",
            *(f"{_FIGURES[figure]}, {each.label}" for figure, each in columns),
        ],
        ([*shape, *(each.spread(figure, shape) for figure, each in columns)] for shape in shapes),
    )
    yield table(
        ["Provider", "ONNX Runtime", "KL from the CPU", "Skipped because"],
        (
            [each.label, each.onnxruntime, None if each.skipped else f"{each.kl:.1e}", each.skipped]
            for each in everyone
        ),
    )


def draw(ran: list[Series], sweeps: dict[str, list[Shape]], title: str) -> Figure:
    chart = Figure(figsize=(9, 6), layout="constrained")
    chart.suptitle(title, size=11, parse_math=False, wrap=True)
    grid = chart.subplots(len(_FIGURES), len(sweeps), sharex="col", sharey="row")
    for row, (figure, name) in zip(grid, _FIGURES.items(), strict=True):
        row[0].set_ylabel(f"{name}, tokens a second")
        for axes, (swept, shapes) in zip(row, sweeps.items(), strict=True):
            values = [shape[swept == "Prompt tokens"] for shape in shapes]
            for series in ran:
                spreads = [series.spread(figure, shape) for shape in shapes]
                axes.plot(values, [each.median for each in spreads], "o-", label=series.label)
                lows, highs = zip(*((each.low, each.high) for each in spreads), strict=True)
                axes.fill_between(values, lows, highs, alpha=0.2)
            axes.set_xscale("log")
            axes.set_xticks(values, list(map(str, values)))
            axes.minorticks_off()
            axes.set_xlabel(swept)
            axes.label_outer()
            axes.grid(alpha=0.25)
        row[0].set_ylim(bottom=0)
    grid[0][0].legend()
    return chart
