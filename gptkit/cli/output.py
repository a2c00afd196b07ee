"""Results on standard output: exact through a pipe, harmless on a terminal."""

import io
import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.files.atomic import write_files

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def prepare_streams() -> None:
    """Write UTF-8 to a pipe or file. A terminal keeps its encoding, with escapes for the rest."""
    if sys.stdout is None:
        raise GptkitError(f"Standard output is closed. To discard it, send it to {os.devnull}.")
    if sys.stderr is None:  # this also keeps an output file from getting its descriptor
        sys.stderr = Path(os.devnull).open("w", errors="replace")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        if sys.stdout.isatty():
            sys.stdout.reconfigure(errors="backslashreplace")
        else:
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")


def flush_or_discard() -> None:
    """Drop what standard output refused, or Python would try again, and complain, at exit."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def printable(text: str) -> str:
    """`text` with its control characters, other than tab and newline, written as escapes."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def print_text(text: str, end: str = "\n") -> None:
    """Print text that a user or a model wrote."""
    _print(printable(text) if sys.stdout.isatty() else text, end)


def print_json(contents: object) -> None:
    """Print one object on one line, in ASCII, which every console and pipe carries exactly."""
    _print(json.dumps(contents, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. Cells are plain text, and none is ever cut short."""
    from rich.cells import cell_len

    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        cells = (
            cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
        )
        _print("  ".join(cells).rstrip())


def _print(text: str, end: str = "\n") -> None:
    try:
        print(text, end=end, flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GptkitError(f"Cannot write to standard output: {error.strerror}.") from None


def write_page(html: str, path: Path) -> None:
    write_files(path.parent, {path.name: html.encode(errors="backslashreplace")})
    log.info("Wrote %s.", path)
