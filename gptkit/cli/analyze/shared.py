"""What the `analyze` commands share: their common options, and how a result is shown."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gptkit.base.progress import log
from gptkit.cli.options import encoding_option, json_option, model_option, threads_limit
from gptkit.cli.output import print_json, print_table

if TYPE_CHECKING:
    from gptkit.analysis import Result

_ROWS_SHOWN = 60


def check_output(folder: Path) -> Path:
    """Fail now, not after minutes of work. The folder is made only when there is a result."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise click.ClickException(f"Cannot write in {nearest}. Choose another output folder.")
    return folder


output_option = click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    # The group checks for itself, since a study may name another folder.
    callback=lambda ctx, _, path: (
        path if isinstance(ctx.command, click.Group) else check_output(path)
    ),
    default="gptkit-analysis",
    show_default=True,
    metavar="DIR",
    help="The folder for figures, numbers and pages.",
)
corpus_option = click.option(
    "--corpus",
    metavar="FILE",
    help="UTF-8 text to count tokens in; - is standard input. By default, the model's own samples.",
)


def _or_none(_context: click.Context, _option: click.Parameter, values: Sequence[str]) -> Any:
    return list(values) or None


def repeated(name: str, metavar: str, help: str) -> Callable[..., Any]:
    """An option that arrives as a list, or as None."""
    return click.option(name, metavar=metavar, multiple=True, callback=_or_none, help=help)


def column_option(role: str, help: str) -> Callable[..., Any]:
    return click.option(f"--{role}-column", metavar="NAME", help=help)


texts_argument = click.argument("texts", metavar="[TEXT]...", nargs=-1, callback=_or_none)


def pairs_option(command: Callable[..., Any]) -> Callable[..., Any]:
    """--pairs and --encoding."""
    pairs = click.option(
        "--pairs",
        metavar="FILE",
        help="A table of prompts, with the columns clean, corrupted, answer and foil as needed.",
    )
    return pairs(encoding_option(command))


def study_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """-m, -o and --json, which arrive as `model`, `output` and `as_json`, and --threads."""
    return model_option(output_option(threads_limit(json_option(command))))


def show(result: "Result", output: Path, as_json: bool, rows: int = _ROWS_SHOWN) -> None:
    """Save the result's files, then print its numbers and its notes."""
    paths = result.save(output)
    if as_json:
        print_json(result.to_dict())
    else:
        print_rows(result, rows)
    log_notes(result.notes)
    others = (path.suffix if path.stem == result.name else path.name for path in paths[1:])
    log.info("Wrote %s and %s.", paths[0], ", ".join(others))


def log_notes(notes: Iterable[str]) -> None:
    for note in notes:
        log.info("Note: %s", note)


def print_rows(result: "Result", rows: int = _ROWS_SHOWN) -> None:
    table = result.table()
    print_table(table.header, table.shown(rows))
    if len(table.rows) > rows:
        log.info("These are the first %d of %d rows. The CSV file has all.", rows, len(table.rows))
