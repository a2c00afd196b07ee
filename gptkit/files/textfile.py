"""Read users' text files: gzipped or not, with any line ending, and `-` for standard input.

Text is UTF-8, or UTF-16 if a byte-order mark says so. A command with an `--encoding` option passes
its value on, and is then told of it when a file is neither.
"""

import codecs
import contextlib
import gzip
import io
import sys
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import cast

from gptkit.base.errors import GptkitError
from gptkit.files.paths import at_home, identity

TextPath = str | PathLike[str]

_PIECE_BYTES = 1 << 16
_UTF16_MARKS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE


def read_chunks(path: TextPath, encoding: str | None = None) -> Iterator[str]:
    """Yield a file's text in pieces of bounded size, less the newline that ends the last line."""
    held = ""
    for piece in read_text(path, encoding):
        text = held + piece
        held = "\n" if text.endswith("\n") else ""
        yield text.removesuffix("\n")


def join_up_to(chunks: Iterable[str], limit: int) -> str:
    """The chunks' text, or enough of it to show that it has over `limit` characters."""
    text = ""
    for chunk in chunks:
        text += chunk
        if len(text) > limit:
            break
    return text


def read_text(path: TextPath, encoding: str | None = None, raw: bool = False) -> Iterator[str]:
    """The text in pieces of bounded size, or as much of one as a pipe has ready.

    `raw` text keeps its line ends, and a NUL or a byte that UTF-8 lacks is the caller's to refuse.
    """
    try:
        with opened(path) as file:
            first = file.read1(_PIECE_BYTES)
            decoder = _decoder(encoding, first, raw)
            rest = iter(lambda: file.read1(_PIECE_BYTES), b"") if first else ()
            for data in chain([first], rest, [b""]):
                piece = decoder.decode(data, final=not data)
                # UTF-16 without its mark decodes as UTF-8, with a NUL for every other character.
                nuls = piece.count("\0")
                if data is first and nuls > 1 + len(piece) // 3:
                    raise UnicodeError
                if nuls and not raw:
                    raise GptkitError(
                        f"{name_of(path)} holds a NUL character. Remove it, or save the file as "
                        "UTF-8."
                    )
                if piece:
                    yield piece
    except UnicodeError:
        raise GptkitError(not_text(name_of(path), encoding)) from None


def not_text(what: str, encoding: str | None) -> str:
    """The message for bytes that `encoding` cannot read."""
    option = ", or name its encoding, as in --encoding cp1252" if encoding else ""
    return (
        f"{what} is not valid {(encoding or 'utf-8').upper()}. "
        f'Save it as UTF-8 (in a spreadsheet, "CSV UTF-8"){option}.'
    )


def name_of(path: TextPath) -> str:
    return "Standard input" if path == "-" else str(path)


@contextlib.contextmanager
def opened(path: TextPath) -> Iterator[io.BufferedIOBase]:
    """The bytes of a file, unpacked if its name ends in .gz. Standard input is left open."""
    if path == "-" and not hasattr(sys.stdin, "buffer"):
        raise GptkitError("There is no standard input to read. Name a file instead.")
    try:
        with contextlib.ExitStack() as files:
            file = (
                sys.stdin.buffer if path == "-" else files.enter_context(at_home(path).open("rb"))
            )
            if (own := identity(file)) and own == identity(sys.stdout):
                raise GptkitError(f"{name_of(path)} is also the output. Send that to another file.")
            packed = Path(path).suffix.lower() == ".gz"
            yield files.enter_context(gzip.open(file)) if packed else cast(io.BufferedIOBase, file)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise GptkitError(f"Cannot read {name_of(path)}: {reason}.") from None


def _decoder(encoding: str | None, start: bytes, raw: bool) -> io.IncrementalNewlineDecoder:
    try:
        name = codecs.lookup(encoding or "utf-8").name
        "".encode(name)  # base64 and the like are codecs too
    except (LookupError, ValueError):
        raise GptkitError(
            f"There is no encoding {encoding!r}. Common ones: cp1252, latin-1, utf-16-le, gbk."
        ) from None
    if name == "utf-8" or start.startswith(codecs.BOM_UTF8):
        name = "utf-16" if start.startswith(_UTF16_MARKS) else "utf-8-sig"
    errors = "surrogateescape" if name == "utf-8-sig" and raw else "strict"
    decoder = codecs.getincrementaldecoder(name)(errors)
    return io.IncrementalNewlineDecoder(decoder, translate=not raw)
