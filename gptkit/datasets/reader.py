"""Open one table file, of whatever format, and find the columns that were asked for."""

import contextlib
import glob
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.datasets.formats import delimited, json_rows, parquet, workbook
from gptkit.datasets.formats.rows import (
    MAX_ROW_CHARS,
    TEXT,
    TOO_LONG,
    Contents,
    Placeholder,
    Reading,
    Row,
    as_text,
    plain,
)
from gptkit.files.lines import Lines, without_end
from gptkit.files.paths import at_home, identity
from gptkit.files.textfile import TextPath, name_of, not_text, opened, read_text

DELIMITED = ".csv", ".tsv", ".tab"
JSON = ".json", ".jsonl", ".ndjson"
BINARY = ".parquet", ".pq", ".xlsx", ".xlsm"
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".arrow", ".feather", ".zip", ".zst", ".bz2", ".xz")
_NAMES_SHOWN = 40


def kind_of(path: TextPath) -> str:
    """The extension, less any .gz."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def is_table(path: TextPath) -> bool:
    return kind_of(path) in DELIMITED + JSON + BINARY


def files_named(names: Sequence[TextPath]) -> list[TextPath]:
    """Each name's file, or those that its pattern matches, sorted by name. None comes twice."""
    files: list[TextPath] = []
    for name in names:
        path = at_home(name)
        if name == "-" or path.exists() or not glob.has_magic(str(name)):
            files.append(name if name == "-" else path)
        elif found := glob.glob(str(path), recursive=True):  # noqa: PTH207 (it may be absolute)
            files += sorted(filter(Path.is_file, map(Path, found)))
        else:
            raise GptkitError(f"No file matches {name}.")
    once: dict[object, TextPath] = {}
    for file in files:
        once.setdefault(file if file == "-" else identity(file) or file, file)
    if len(once) < len(files):
        log.info("A file that is named more than once is read once.")
    return list(once.values())


@contextlib.contextmanager
def open_table(path: TextPath, reading: Reading, name: str | None = None) -> Iterator[Contents]:
    """One pass over a file. Its extension gives its format; with no known one, a line is a row."""
    kind, name = kind_of(path), name or name_of(path)
    if kind in _UNREAD:
        raise GptkitError(
            f"gptkit does not read {kind} files. Save {name} as xlsx, CSV or Parquet."
        )
    with contextlib.ExitStack() as stack:
        if kind in BINARY:
            with opened(path) as file:
                if Path(path).suffix.lower() == ".gz":  # these formats are read from their end
                    whole: BinaryIO = stack.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(file, whole)
                else:
                    whole = stack.enter_context(Path(path).open("rb"))
            is_book = kind.startswith(".xls")
            contents = workbook.read(name, whole, reading) if is_book else parquet.read(name, whole)
        else:
            pieces = read_text(path, reading.encoding, raw=True)
            stack.callback(pieces.close)  # type: ignore[attr-defined]
            contents = _from_text(name, kind, pieces, reading, wait=path != "-" or reading.typed)
        yield checked(name, contents, reading)


def _from_text(
    name: str, kind: str, pieces: Iterator[str], reading: Reading, wait: bool
) -> Contents:
    if kind in JSON:
        return json_rows.read(name, pieces, reading, by_line=kind != ".json")
    if kind in DELIMITED or reading.typed:
        return delimited.read(Lines(pieces), reading, wait)
    if reading.names:  # so this may be a table by another name, such as standard input
        start = next(pieces, "")
        pieces, first = (
            chain([start], pieces),
            start.lstrip().replace("\r", "\n").partition("\n")[0],
        )
        if "".join(start[:200].split()).startswith(('{"', '[{"', '["')):
            return json_rows.read(name, pieces, reading, by_line=True)
        cells = first.translate(dict.fromkeys(map(ord, ',;|"'), "\t")).split("\t")
        if reading.names != (TEXT,) or "\t" in first or TEXT in map(plain, cells):
            return delimited.read(Lines(pieces), reading, wait)
    return _from_lines(Lines(pieces))


def _from_lines(lines: Lines) -> Contents:
    """Plain text, in which each line that is not blank is a row."""
    texts = ((number, without_end(line)) for number, line in lines if line.strip())
    rows = (
        Row(number, {TEXT: line}) if len(line) <= MAX_ROW_CHARS else Row(number, {}, TOO_LONG)
        for number, line in texts
    )
    return Contents([TEXT], rows, ready=lines.ready)


def checked(name: str, contents: Contents, reading: Reading) -> Contents:
    """`contents`, with its rows checked for bad bytes, and its notes logged as they arise."""
    notes = contents.notes  # rows that held `contents` would be a cycle, and outlive their pass

    def tell() -> None:
        for note in notes.values():
            if (message := f"{name}: {note}") not in reading.said:
                reading.said.add(message)
                log.warning("%s", message)

    def rows(unchecked: Iterator[Row]) -> Iterator[Row]:
        for row in unchecked:
            tell()
            yield _sound(row, reading.encoding)
        tell()

    contents.rows = rows(contents.rows)
    return contents


def _sound(row: Row, encoding: str) -> Row:
    """A row with bytes that are not text gets a problem, and escapes in their place."""
    for column, cell in row.cells.items():
        if isinstance(cell, str) and not cell.isascii():
            escaped = cell.encode(errors="backslashreplace").decode()
            if escaped != cell:
                cells = row.cells | {column: escaped.replace("\\udc", "\\x")}
                row = Row(row.line, cells, not_text("The text", encoding))
    return row


def choose_columns(name: str, contents: Contents, reading: Reading) -> list[str]:
    """The file's own spelling of each column that was asked for, or its one likely column."""
    columns, top = contents.columns, contents.top or contents.columns
    if "\\udc" in ascii(top) and contents.header is not None:
        raise GptkitError(not_text(name, reading.encoding))
    named = list(zip(columns, top, strict=True)) if contents.header is not None else []

    def find(wanted: str) -> str | None:
        found = [column for column, own in named if own == wanted]
        found = found or [column for column, own in named if plain(own) == plain(wanted)]
        if len(found) > 1:
            raise GptkitError(f"{name} has {len(found)} columns named {wanted!r}. Rename one.")
        return found[0] if found else None

    if not reading.names:
        likely = next(filter(None, map(find, reading.usual)), None)
        if likely is None and (len(columns) > 1 or contents.late_header):
            raise GptkitError(
                f"Which column of {name} has the text? Give --column. {listing(contents)}"
            )
        return [likely or columns[0]]
    for wanted in reading.names:
        if find(wanted) is None:
            raise GptkitError(f"{name} has no column {wanted!r}. {listing(contents)}")
    return [find(wanted) or "" for wanted in reading.names]


def listing(contents: Contents) -> str:
    names = contents.top or contents.columns
    shown = ", ".join(f"{name!r:.60}" for name in names[:_NAMES_SHOWN])
    listed = f"Its columns: {shown}{' and more' * (len(names) > _NAMES_SHOWN)}."
    if contents.late_header is None:
        return listed
    return f"{listed} If line {contents.late_header} is the header, remove the rows above it."


def text_of(cell: object) -> str:
    """A cell as the model reads it. A number, as a spreadsheet makes of 1984, is its digits."""
    if isinstance(cell, list | dict) or getattr(cell, "ndim", 0) > 0:
        raise GptkitError(f"The cell holds a {type(cell).__name__}, where text belongs.")
    if isinstance(cell, Placeholder):
        raise GptkitError(cell.reason)
    text = as_text(cell)
    if "\0" in text:
        raise GptkitError("It holds a NUL character. Remove it, or save the file as UTF-8.")
    return text
