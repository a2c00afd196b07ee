"""What the benchmarks' command lines share."""

import logging
import os
import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

import click

from benchmarks.environments import ROOT
from gptkit.base.errors import GptkitError
from gptkit.base.progress import log


class Names(click.ParamType):  # type: ignore[type-arg]
    """Patterns with commas between. One that starts with `-` takes names away."""

    name = "names"

    def __init__(self, known: Iterable[str]) -> None:
        self._known = list(known)

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[str]:
        chosen = set(self._known if value.startswith("-") else ())
        for pattern in map(str.strip, value.split(",")):
            found = {name for name in self._known if fnmatchcase(name, pattern.removeprefix("-"))}
            if not found:
                self.fail(f"{pattern!r} matches none of {', '.join(self._known)}.", param, ctx)
            chosen = chosen - found if pattern.startswith("-") else chosen | found
        return [name for name in self._known if name in chosen]


def _make_folder(_context: click.Context, _option: click.Parameter, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)  # now, not after minutes of measuring
    return folder


output_option = click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default=ROOT / "build" / "benchmarks",
    show_default="build/benchmarks",
    callback=_make_folder,
    help="The folder for the results.",
)


def run_script(command: click.Command) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    # Users' packages are compiled when installed, and these environments' on their first run.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    try:
        command()
    except (GptkitError, OSError) as error:
        sys.exit(f"Error: {error}")
