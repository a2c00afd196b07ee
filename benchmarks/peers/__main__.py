"""Usage: python -m benchmarks.peers --help"""

import json
from importlib.metadata import version
from pathlib import Path

import click

from benchmarks.machine import describe_machine
from benchmarks.peers.chart import draw_chart
from benchmarks.peers.contenders import CONTENDERS, FAMILIES
from benchmarks.peers.fidelity import measure_fidelity
from benchmarks.peers.models import Models, version_of
from benchmarks.peers.report import render_report
from benchmarks.peers.results import Results
from benchmarks.peers.rounds import MB, run_rounds, time_exports
from benchmarks.peers.texts import Texts
from benchmarks.peers.works import WORKS
from benchmarks.script import Names, output_option, run_script
from gptkit.architecture.config import Config
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.bundle.tokenizer import Tokenizer

GROUPS = [*dict.fromkeys(work.group for work in WORKS.values()), "memory", "fidelity", "export"]
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.option("--model", default=DEFAULT_MODEL, help="A model's name on the Hub.")
@click.option("--engines", type=Names(CONTENDERS), default="*", help=", ".join(CONTENDERS))
@click.option("--work", type=Names(GROUPS), default="*", help=", ".join(GROUPS))
@click.option("--rounds", type=click.IntRange(1, 100), default=8, help="Prompts to decode from.")
@click.option("--repeats", type=click.IntRange(1, 100), default=3, help="Runs of the other work.")
@click.option("--threads", type=click.IntRange(1, 1024), default=2)
@click.option("--text", "files", type=_FILE, multiple=True, help="More text for fidelity.")
@click.option("--bundle", "bundles", type=_FOLDER, multiple=True, help="Use this, not an export.")
@click.option("--prepare", is_flag=True, help="Only build, convert and measure fidelity.")
@click.option("--redraw", type=_FILE, help="Only make the report and chart of this JSON file.")
@output_option
def main(
    model: str,
    engines: list[str],
    work: list[str],
    rounds: int,
    repeats: int,
    threads: int,
    files: tuple[Path, ...],
    bundles: tuple[Path, ...],
    prepare: bool,
    redraw: Path | None,
    output: Path,
) -> None:
    """Measure gptkit beside its peers, and write MODEL.json, MODEL.md and MODEL.png.

    --engines and --work take names or patterns with commas between, and `-` before one leaves it
    out: --engines 'llama-*,gptkit-*,-*int4*'. The first run builds the peers, which takes about
    ten minutes and needs a C++ compiler.
    """
    if redraw:
        return _publish(Results.read(redraw), output)
    models = Models(model, bundles)
    config = Config.from_dict(json.loads((models.checkpoint / "config.json").read_bytes()))
    definition = (models.checkpoint / "tokenizer.json").read_text("utf-8")
    texts = Texts(Tokenizer(definition, config.vocab_size), files)
    for name in engines:
        models.path(CONTENDERS[name])

    families = dict.fromkeys(CONTENDERS[name].family for name in engines)
    versions = {FAMILIES[family].package: version_of(family) for family in families}
    versions |= {package: version(package) for package in ("onnxruntime", "torch")}
    results = Results(model, threads, describe_machine(threads), versions)
    results.parameters_mb = 4 * config.weight_count / MB
    for name in engines:
        if "fidelity" in work and not CONTENDERS[name].variant:
            results.fidelity[name] = measure_fidelity(models, CONTENDERS[name], texts, threads)
    if not prepare:
        run_rounds(results, models, texts, engines, work, rounds, repeats)
        if "export" in work:
            time_exports(results, models, engines)
        _publish(results, output)


def _publish(results: Results, folder: Path) -> None:
    stem = results.model.rpartition("/")[2]
    results.write(folder / f"{stem}.json")
    report = render_report(results)
    (folder / f"{stem}.md").write_text(report, encoding="utf-8")
    draw_chart(results, folder / f"{stem}.png")
    click.echo(report)


if __name__ == "__main__":
    run_script(main)
