"""Read users' text files: UTF-8 with or without a BOM, any line ending, `-` for standard input."""

import sys
from collections.abc import Iterator
from os import PathLike

from gptkit.errors import GptkitError

TextPath = str | PathLike[str]

MAX_LINE_CHARS = 1_000_000
_CHUNK_CHARS = 1 << 16


def read_chunks(path: TextPath) -> Iterator[str]:
    """Yield a file's text in pieces of bounded size, less the newline that ends the last line."""
    held = ""
    for piece in _read(path, by_line=False):
        text = held + piece
        held = "\n" if text.endswith("\n") else ""
        yield text.removesuffix("\n")


def read_lines(path: TextPath) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number.

    A line of over MAX_LINE_CHARS is cut to one more than that, so the caller can refuse it.
    """
    number, at_start = 0, True
    for piece in _read(path, by_line=True):
        if at_start:
            number += 1
            if not piece.isspace():
                yield number, piece.removesuffix("\n")
        at_start = piece.endswith("\n")


def _read(path: TextPath, by_line: bool) -> Iterator[str]:
    piped = path == "-"
    name = "Standard input" if piped else str(path)
    not_utf8 = (
        f"{name} is not text in the UTF-8 encoding. Save it as UTF-8 "
        '(in a spreadsheet, "CSV UTF-8") and try again.'
    )
    try:
        source = sys.stdin.fileno() if piped else path
        with open(source, encoding="utf-8-sig", closefd=not piped) as file:  # noqa: PTH123
            while (
                piece := file.readline(MAX_LINE_CHARS + 1) if by_line else file.read(_CHUNK_CHARS)
            ):
                if "\0" in piece:  # UTF-16 without a BOM decodes as UTF-8, into garbage
                    raise GptkitError(not_utf8)
                yield piece
    except UnicodeDecodeError:
        raise GptkitError(not_utf8) from None
    except OSError as error:
        raise GptkitError(f"Cannot read {name}: {error.strerror}.") from None
