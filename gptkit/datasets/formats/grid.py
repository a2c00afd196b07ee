"""Rows of cells, as CSV and workbooks have them: find the header, and name the cells by it."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from gptkit.datasets.formats.rows import (
    TEXT,
    Contents,
    Notes,
    Reading,
    Row,
    as_text,
    distinct,
    plain,
    unused,
)

TOP_ROWS = 30  # in which a header is looked for, below any title


class GridRow(NamedTuple):
    line: int
    cells: list[Any]
    problem: str | None = None

    @property
    def width(self) -> int:
        """Up to the last cell that is not blank."""
        return max((n for n, cell in enumerate(self.cells, 1) if not _blank(cell)), default=0)

    @property
    def names(self) -> list[str]:
        return [as_text(cell).strip() for cell in self.cells[: self.width]]


def find_header(
    top: Sequence[GridRow], reading: Reading, prose: Container[int] = ()
) -> GridRow | None:
    """The first row that names the columns, if only titles are above it.

    A title is narrower than the header, or is a phrase that a blank line sets apart. `prose` has
    the lines that are one phrase although they hold a separator.
    """
    header = _naming(top, reading)
    if header is None:
        return None
    wide = [record for record in titles(top, header) if record.width >= header.width]
    phrases = all(record.width == 1 or record.line in prose for record in wide)
    return header if not wide or (phrases and _set_apart(top, header)) else None


def titles(top: Sequence[GridRow], header: GridRow) -> list[GridRow]:
    return [record for record in top if record.width and record.line < header.line]


def _naming(top: Sequence[GridRow], reading: Reading) -> GridRow | None:
    filled = [record for record in top if record.width][:TOP_ROWS]
    for index, record in enumerate(filled):
        if reading.is_header([plain(name) for name in record.names], first=not index):
            return record
    return None


def _set_apart(top: Sequence[GridRow], header: GridRow) -> bool:
    """Whether a blank line is above the header, and none is below it."""
    above = titles(top, header)[-1]
    last_line = above.line + sum(as_text(cell).count("\n") for cell in above.cells)
    return last_line + 1 < header.line and any(record.line == header.line + 1 for record in top)


def read(
    records: Iterable[GridRow],
    header: GridRow | None,
    top: Sequence[GridRow],
    reading: Reading,
    notes: Notes,
) -> Contents:
    """`top` holds the first of `records`. With no header, the columns are numbered."""
    if header is None:
        contents = _unnamed(records, [record for record in top if record.width])
        if late := _naming(top, reading):
            contents.late_header = late.line
    else:
        if skipped := titles(top, header):
            notes["titles"] = (
                f"The header is on line {header.line}. Skipped above it, as titles: "
                f"{len(skipped)} row{'s' * (len(skipped) > 1)}, from {skipped[0].names!r:.60}."
            )
        columns = distinct(header.names, notes)
        rows = _named(records, header, columns, notes)
        contents = Contents(columns, rows, header.line, header.names)
    contents.notes = notes
    return contents


def _named(
    records: Iterable[GridRow], header: GridRow, columns: list[str], notes: Notes
) -> Iterator[Row]:
    for record in records:
        line, cells, problem = record
        empty = len(cells) != 1 and not record.width  # but "" on a line is an empty text
        if line <= header.line or (empty and not problem):
            continue
        if len(columns) > 1 and cells == header.cells:  # where two files were joined
            notes.setdefault(
                "repeated", f"Rows that repeat the header, as on line {line}, are skipped."
            )
            continue
        named = dict(zip_longest(columns, cells[: len(columns)]))
        for n in range(len(columns), record.width):
            named[unused(f"column_{n + 1}", columns)] = cells[n]  # a note with no heading
        yield Row(line, named, problem)


def _unnamed(records: Iterable[GridRow], top: list[GridRow]) -> Contents:
    width = max(Counter(record.width for record in top).most_common(1) or [(1, 0)])[0]
    likeliest = next((record.names for record in top if record.width >= width), [])

    def name(n: int) -> str:
        return TEXT if width == 1 and not n else f"column_{n + 1}"

    rows = (
        Row(line, {name(n): cell for n, cell in enumerate(cells[: record.width])}, problem)
        for record in records
        for line, cells, problem in [record]
        if record.width or problem
    )
    return Contents([name(n) for n in range(width)], rows, None, likeliest)


def _blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())
