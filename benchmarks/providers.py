"""Usage: python -m benchmarks.providers --help"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from subprocess import CalledProcessError

import click
from matplotlib.figure import Figure

from benchmarks.environments import OPENVINO
from benchmarks.machine import busy_cores, describe_machine, disturbance
from benchmarks.markdown import table
from benchmarks.script import output_option, run_script
from gptkit.bench.reference import Reference, is_sound
from gptkit.bench.spread import Spread
from gptkit.bench.suite import start_engine
from gptkit.bench.worker import Worker
from gptkit.bundle import Bundle, write_json
from gptkit.defaults import DEFAULT_MODEL, PRECISIONS
from gptkit.errors import GptkitError
from gptkit.progress import log
from gptkit.workflows.store import open_bundle

_PROVIDERS = ("cpu", "openvino", "cuda", "coreml")
_FIGURES = {"prefill": "Prefill", "generate": "Generation"}

Shape = tuple[int, int]  # prompts in the batch, tokens in each


@dataclass
class Series:
    """One provider in one environment."""

    label: str
    skipped: str | None = None
    onnxruntime: str | None = None
    kl: float | None = None
    top1: float | None = None
    # figure: "batch x tokens": tokens a second, a value a round
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def spread(self, figure: str, shape: Shape) -> Spread:
        return Spread.of(self.samples[figure][_key(shape)])


def _key(shape: Shape) -> str:
    return f"{shape[0]} x {shape[1]}"


@click.command(context_settings={"show_default": True})
@click.option("--model", default=DEFAULT_MODEL, help="A bundle, a checkpoint or a Hub name.")
@click.option("--precision", type=click.Choice(PRECISIONS))
@click.option("--provider", "specs", multiple=True, default=_PROVIDERS, metavar="NAME[=PYTHON]")
@click.option("--length", "lengths", multiple=True, type=click.IntRange(1), default=(16, 128, 512))
@click.option("--batch", "batches", multiple=True, type=click.IntRange(1, 256), default=(1, 4, 16))
@click.option("--new-tokens", type=click.IntRange(1), default=32)
@click.option("--rounds", type=click.IntRange(1, 100), default=3)
@click.option("--threads", type=click.IntRange(1, 1024), default=2)
@output_option
def main(
    model: str,
    precision: str | None,
    specs: tuple[str, ...],
    lengths: tuple[int, ...],
    batches: tuple[int, ...],
    new_tokens: int,
    rounds: int,
    threads: int,
    output: Path,
) -> None:
    """Sweep prompt length and batch size over providers, and write providers.json, .md and .png.

    Lengths are swept at the smallest batch, and batches at the shortest length. Speculation is
    off, since only the CPU has it. NAME=PYTHON runs a provider in another environment that has
    gptkit, such as one with onnxruntime-gpu. OpenVINO's is built for you.
    """
    bundle = open_bundle(model, precision)
    if max(lengths) + new_tokens > bundle.config.n_positions:
        raise GptkitError(f"The model's context holds only {bundle.config.n_positions} tokens.")
    sweeps = {
        "Prompt tokens": [(min(batches), length) for length in sorted(set(lengths))],
        "Batch size": [(batch, min(lengths)) for batch in sorted(set(batches))],
    }
    shapes = list(dict.fromkeys(shape for sweep in sweeps.values() for shape in sweep))
    reference = Reference(bundle if precision is None else open_bundle(model), threads)

    everyone, busy = [Series(spec) for spec in specs], []
    with ExitStack() as stack:
        running = list(_start(stack, everyone, bundle, reference, threads))
        if not running:
            raise GptkitError(f"No provider could run. {everyone[0].skipped}")
        for turn in range(rounds):
            log.info("Round %d", turn + 1)
            busy.append(busy_cores())
            for shape in shapes:
                prompts = [reference.prompt(shape[1], turn + row) for row in range(shape[0])]
                for series, worker in running[:: -1 if turn % 2 else 1]:
                    if turn == 0:  # a provider may compile anew for each shape
                        worker.call("generate", prompts, min(2, new_tokens))
                    jobs = {"prefill": (1, shape[1]), "generate": (new_tokens, new_tokens)}
                    for figure, (count, tokens) in jobs.items():
                        speed = shape[0] * tokens / worker.call("generate", prompts, count).seconds
                        series.samples.setdefault(figure, {}).setdefault(_key(shape), []).append(
                            speed
                        )

    machine = describe_machine()
    title = f"{bundle.manifest.source} in {bundle.precision} on {threads} threads, {machine}"
    facts = {"format_version": 1, "title": title, "new_tokens": new_tokens, "busy_cores": busy}
    write_json(output / "providers.json", facts | {"series": list(map(asdict, everyone))})
    report = "\n\n".join([f"# {title}", *disturbance(busy), *_report(everyone, shapes, new_tokens)])
    (output / "providers.md").write_text(report + "\n", encoding="utf-8")
    _draw([series for series, _ in running], sweeps, title).savefig(
        output / "providers.png", dpi=110
    )
    click.echo(report)


def _start(
    stack: ExitStack, everyone: list[Series], bundle: Bundle, reference: Reference, threads: int
) -> Iterator[tuple[Series, Worker]]:
    """The providers that load and give the right output. The rest get their reason."""
    for series in everyone:
        name, _, python = series.label.partition("=")
        log.info("Starting %s", name)
        try:
            python = python or (str(OPENVINO.python()) if name == "openvino" else sys.executable)
            worker = stack.enter_context(start_engine(bundle, name, threads, False, python))
            found = reference.check(worker)
            if not is_sound(found, bundle.precision):
                raise GptkitError(f"Its output differs from the CPU's: {found}.")
        except (GptkitError, CalledProcessError, OSError) as error:
            series.skipped = str(error)
            continue
        series.kl, series.top1 = found.kl, found.top1
        series.onnxruntime = worker.call("version").value
        yield series, worker


def _report(everyone: list[Series], shapes: list[Shape], new_tokens: int) -> Iterator[str]:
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


def _draw(ran: list[Series], sweeps: dict[str, list[Shape]], title: str) -> Figure:
    chart = Figure(figsize=(9, 6), layout="constrained")
    chart.suptitle(title, size=11, parse_math=False)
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


if __name__ == "__main__":
    run_script(main)
