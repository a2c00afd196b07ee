"""python -m benchmarks.tables pairs|growth|cost"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import click

import gptkit
from benchmarks import markdown
from benchmarks.environments import MINICONS
from benchmarks.machine import busy_cores, describe_machine, disturbance
from benchmarks.script import run_script
from gptkit import datasets
from gptkit.base.defaults import DEFAULT_MODEL

GOOD, BAD = "sentence_good", "sentence_bad"

models_option = click.option(
    "-m", "--model", "models", multiple=True, help="By default GPT-2 in fp32 and in int8."
)
threads_option = click.option("--threads", default=2, show_default=True)


@click.group()
def command() -> None:
    """Time the table commands."""


@command.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@models_option
@click.option("--peer-model", default=DEFAULT_MODEL, show_default=True, help="minicons' model.")
@threads_option
def pairs(files: tuple[Path, ...], models: tuple[str, ...], peer_model: str, threads: int) -> None:
    """Score BLiMP's JSON Lines FILES, here and with minicons. Loading is not timed."""
    each = [list(map(json.loads, file.read_text().splitlines())) for file in files]
    rows, sizes = [row for own in each for row in own], list(map(len, each))
    # As one shuffled column, neighbours share no more than a first word or two.
    texts = [row[name] for row in rows for name in (GOOD, BAD)]
    random.Random(0).shuffle(texts)
    checks = [busy_cores()]
    with tempfile.TemporaryDirectory() as folder:
        (listed := Path(folder, "texts.json")).write_text(json.dumps(texts))
        script = Path(__file__).with_name("with_minicons.py")
        words = [MINICONS.python(), script, peer_model, str(threads), listed]
        peer = json.loads(subprocess.check_output(words).splitlines()[-1])
        known = peer["scores"]
        right = [known[row[GOOD]] > known[row[BAD]] for row in rows]
        name = f"minicons, batches of {peer['batch']}"
        lines = [[name, f"{peer['seconds']:.1f}", 1, _accuracies(right, sizes), None]]
        print(f"minicons on a sample: {peer['trials']}", lines[0], file=sys.stderr)
        for model in _loaded(models, threads):
            ways = {
                "pairs": (list(files), {"column": GOOD, "against": BAD}),
                "one shuffled column": (listed, {}),
            }
            for way, (data, options) in ways.items():
                checks.append(busy_cores())
                seconds, _ = _timed(data, model, output := Path(folder, "out.jsonl"), **options)
                found = list(map(json.loads, output.read_text().splitlines()))
                gap = max(
                    abs(row["log_prob"] - known[row.get(GOOD) or row["text"]]) for row in found
                )
                shares = _accuracies([row["correct"] for row in found], sizes) if options else None
                name, ratio = f"{model.bundle.precision}, {way}", peer["seconds"] / seconds
                lines.append([name, f"{seconds:.1f}", f"{ratio:.2f}", shares, f"{gap:.2g}"])
                print(lines[-1], file=sys.stderr)
    header = [f"{len(texts):,} sentences", "Seconds", "Speed", "Accuracy", "Largest gap, in nats"]
    _report(header, lines, threads, checks)


def _accuracies(right: list[bool], sizes: list[int]) -> str:
    """For each file."""
    spans = pairwise(accumulate(sizes, initial=0))
    return ", ".join(f"{sum(right[start:end]) / (end - start):.3f}" for start, end in spans)


@command.command()
@click.argument("text", type=click.Path(exists=True, path_type=Path))
@models_option
@click.option("--characters", default=50_000, show_default=True, help="How much of TEXT to score.")
@threads_option
def cost(text: Path, models: tuple[str, ...], characters: int, threads: int) -> None:
    """Score TEXT, a line a row, for the cost of a million tokens."""
    rows, lines, checks = text.read_text("utf-8")[:characters].splitlines(), [], []
    with tempfile.TemporaryDirectory() as folder:
        for model in _loaded(models, threads):
            checks.append(busy_cores())
            data = [row.strip() for row in rows if row.strip()]
            seconds, summary = _timed(data, model, Path(folder, "out.jsonl"))
            count = summary["n_tokens"]
            minutes = seconds * threads / count * 1e6 / 60
            lines.append([model.bundle.precision, count, f"{seconds:.1f}", f"{minutes:.1f}"])
    _report(["", "Tokens", "Seconds", "Core-minutes a million"], lines, threads, checks)


@command.command()
@click.option("-m", "--model", required=True, help="A small one, so as to hide no growth.")
@click.option("--rows", default=5000, show_default=True)
@click.option("--format", "kinds", multiple=True, default=["csv", "parquet"], show_default=True)
@click.option("--group", is_flag=True, help="Score each 1,000 rows as the parts of one text.")
def growth(model: str, rows: int, kinds: tuple[str, ...], group: bool) -> None:
    """The time and peak memory of the whole command, at some rows and at ten times as many."""
    lines, checks = [], []
    options = ["-m", model, *(["--group", "story"] if group else [])]
    with tempfile.TemporaryDirectory() as folder:
        for kind in kinds:
            found = []
            for count in (rows, 10 * rows):
                data, output = (Path(folder, f"{name}.{kind}") for name in ("in", "out"))
                # In a process of its own, since a child's peak starts from its parent's size.
                subprocess.run([sys.executable, "-c", _MAKE, data, str(count)], check=True)
                checks.append(busy_cores())
                found.append(_whole_command("score", data, *options, "-o", output))
                lines.append([f"{count:,} rows of {kind}", *(f"{x:.1f}" for x in found[-1])])
            lines.append(["ratio", *(f"{b / a:.2f}" for a, b in zip(*found, strict=True))])
    _report(["", "Seconds", "Peak MiB"], lines, 1, checks)


_MAKE = """
import pathlib, random, sys
from gptkit.datasets.formats.rows import Sheet
from gptkit.datasets.writer import write_table
def rows():
    draw = random.Random(0)
    for n in range(int(sys.argv[2])):
        text, note = draw.randbytes(10).hex(" ", 3), draw.randbytes(200).hex()
        yield {"id": f"{n:07}", "story": str(n // 1000), "text": text, "note": note}
write_table(pathlib.Path(sys.argv[1]), Sheet(["id", "story", "text", "note"], rows, {}))
"""


def _loaded(models: tuple[str, ...], threads: int) -> Any:
    named = [(model, None) for model in models]
    for name, precision in named or [(DEFAULT_MODEL, "fp32"), (DEFAULT_MODEL, "int8")]:
        model = gptkit.load(name, precision=precision, provider="native", threads=threads)
        datasets.score(["A first pass opens the session."], model)
        yield model


def _timed(data: Any, model: Any, output: Path, **options: Any) -> tuple[float, dict[str, Any]]:
    start = time.perf_counter()
    summary = datasets.score(data, model, output=output, **options)
    return time.perf_counter() - start, summary


def _whole_command(*words: Any) -> tuple[float, float]:
    start = time.perf_counter()
    options = ["--column", "text", "--provider", "native", "--threads", "1"]
    child = subprocess.Popen([sys.executable, "-m", "gptkit", *words, *options], stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise gptkit.GptkitError("The command failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 2**20


def _report(header: list[str], lines: list[list[Any]], threads: int, checks: list[float]) -> None:
    print(
        markdown.table(header, lines), describe_machine(threads), *disturbance(checks), sep="\n\n"
    )


if __name__ == "__main__":
    run_script(command)
