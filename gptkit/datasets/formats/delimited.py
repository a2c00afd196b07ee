"""CSV and TSV. Cells are text: nothing is read as a number, so 007 stays 007."""

import re
from collections.abc import Iterable, Iterator
from typing import TextIO

from gptkit.base.progress import log
from gptkit.datasets.formats import formulas, grid, quoting
from gptkit.datasets.formats.grid import GridRow
from gptkit.datasets.formats.quoting import Dialect
from gptkit.datasets.formats.rows import ERROR, Contents, Notes, Reading, Sheet, as_text
from gptkit.files.lines import Line, Lines

_WHOLE = "\uffff"  # not a character, so with this separator a line is one cell
_SEPARATORS = "\t;,|"
_TOP_LINES = 200
_FENCE = "```"  # Markdown's, around a table that was copied from a page or a chat
_MORE_CELLS = "The row has more cells than the header. Put quotes around a cell with a separator."

Tops = dict[str, list[GridRow]]  # the first rows, as each separator parts them


def read(lines: Lines, reading: Reading, wait: bool = True) -> Contents:
    """The separator is the one that shows a header, or else the one that most lines have."""
    _skip_first(lines, r"sep=.\s*")  # a hint for Excel
    fenced = _skip_first(lines, _FENCE + r"\w*\s*")
    head = lines.peek(_TOP_LINES, wait)
    tops = {each: _top(head, each, reading) for each in _WHOLE + _SEPARATORS}
    headers = {each: found for each in tops if (found := _header(head, tops, each, reading))}
    if headers:
        separator = min(headers, key=lambda each: (headers[each].line, -len(headers[each].cells)))
    else:
        separator = next((each for each in "\t;," if _is_general(tops[each])), _WHOLE)
    header = headers.get(separator)
    header_line = dict(head)[header.line] if header else ""

    notes: Notes = {}
    dialect = Dialect(
        separator,
        spaced=reading.typed or f"{separator} " in header_line,
        exact=reading.exact,
        multiline=not reading.typed,
        quotes_text=header_line.startswith('"'),
        quotes_commas=not any("," in line and '"' not in line for _, line in head),
        speech=reading.grouped,
    )
    records = quoting.records(lines, dialect, notes)
    if fenced:
        records = (record for record in records if record.names != [_FENCE])
    if header:
        records = (_checked(record, len(header.cells)) for record in records)
    if header and ERROR in header.names:  # as in every table that gptkit writes
        records, header = map(_unescaped, records), _unescaped(header)
    else:
        records = _noting_apostrophes(records, notes)
    contents = grid.read(records, header, tops[separator], reading, notes)
    contents.ready = lines.ready
    return contents


def _skip_first(lines: Lines, pattern: str) -> bool:
    found = any(re.fullmatch(pattern, line) for _, line in lines.peek(1))
    if found:
        next(lines)
    return found


def _top(head: list[Line], separator: str, reading: Reading) -> list[GridRow]:
    dialect = Dialect(separator, spaced=True, multiline=not reading.typed)
    return list(quoting.records(Lines.of(head), dialect, {}))


def _header(head: list[Line], tops: Tops, separator: str, reading: Reading) -> GridRow | None:
    """Below a title, a header counts only if its separator is that of the rows under it."""
    tight = re.compile(re.escape(separator) + "(?! )")
    prose = {number for number, line in head if not tight.search(line)}
    header = grid.find_header(tops[separator], reading, prose)
    if header is None or header.width == 1 or not grid.titles(tops[separator], header):
        return header
    for each in _SEPARATORS:
        rows = [record for record in tops[each] if record.line >= header.line]
        if rows and len(rows[0].cells) > 1 and _is_general(rows[1:]):
            return header if each == separator else None
    return None


def _is_general(top: list[GridRow]) -> bool:
    """Most lines have two cells, or all do if one that is empty counts."""
    two = sum(record.width > 1 for record in top)
    return two * 2 > sum(record.width > 0 for record in top) or all(len(r.cells) > 1 for r in top)


def _checked(record: GridRow, columns: int) -> GridRow:
    """Empty cells past the header are harmless, unless a comma in prose pushed them there."""
    if record.problem or len(record.cells) <= columns:
        return record
    in_prose = any(cell.startswith(" ") for cell in record.cells[1:])
    return record._replace(problem=_MORE_CELLS) if in_prose or record.width > columns else record


def _unescaped(record: GridRow) -> GridRow:
    return record._replace(cells=[formulas.unescaped(cell) for cell in record.cells])


def _noting_apostrophes(records: Iterable[GridRow], notes: Notes) -> Iterator[GridRow]:
    for record in records:
        if "apostrophe" not in notes and _unescaped(record) != record:
            notes["apostrophe"] = (
                f"A cell on line {record.line} begins with an apostrophe, which is read as text. "
                f"If gptkit put it there, keep its column {ERROR!r} in the table."
            )
        yield record


def write(file: TextIO, sheet: Sheet, separator: str = ",") -> None:
    """Rows end in LF, so that a CR within a cell is known to be text."""
    changed = 0

    def write_row(values: Iterable[object]) -> None:
        nonlocal changed
        texts = [as_text(value) for value in values]
        cells = [formulas.escaped(text) for text in texts]
        changed += sum(cell != text for cell, text in zip(cells, texts, strict=True))
        file.write(quoting.joined(cells, separator) + "\n")

    write_row(sheet.columns)
    for row in sheet.rows():
        write_row(row.get(name) for name in sheet.columns)
    if changed:
        log.warning(
            "An apostrophe now begins %d cell%s that a spreadsheet would take for a formula. "
            "gptkit drops it when it reads the table. The other formats need none.",
            changed,
            "s" * (changed > 1),
        )
