"""Part the lines of CSV or TSV into cells. A stray quotation mark must not swallow other rows."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gptkit.datasets.formats.grid import GridRow
from gptkit.datasets.formats.rows import MAX_ROW_CHARS, TOO_LONG, Notes
from gptkit.files.lines import Line, Lines, without_end

_UNCLOSED = "The row opens a quotation mark and does not close it."
_SWALLOWED = (
    "A quotation mark on line {first} is closed on line {last}, but each line looks like a row. "
)
_SPARE_SPACE = (
    "A cell has a space before it, beyond the one that parts cells. If that belongs to it, put "
    'quotation marks around the cell, as in " Mary". If not, remove it.'
)
_IF_ONE_CELL = "If they are one row, put quotation marks around each of its cells."
_IF_TEXT = 'If the marks belong to the text, write each such cell as """Hello.""" is written.'


@dataclass(frozen=True)
class Dialect:
    separator: str
    spaced: bool = False  # spaces after a separator are not a part of the cell
    exact: bool = False  # then a second space may be, so it is not dropped in silence
    multiline: bool = True  # a quoted cell may hold line breaks
    quotes_text: bool = False  # the file's writer quotes text even where no rule asks for it
    quotes_commas: bool = True  # it may quote a cell for its comma, as Excel does even in TSV
    speech: bool = False  # cells are parts of running text, where marks around a word are usual

    def cells(self, lines: Iterable[str]) -> list[str] | None:
        """The first row of `lines`, or None if it breaks the rules of quoting."""
        options = {"delimiter": self.separator, "skipinitialspace": self.spaced, "strict": True}
        try:
            return next(csv.reader(lines, **options))  # type: ignore[arg-type]
        except csv.Error:
            return None


def records(lines: Lines, dialect: Dialect, notes: Notes) -> Iterator[GridRow]:
    """After a line that breaks the rules of quoting, the next is read afresh: no row is lost."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    for number, line in lines:
        if len(line) > MAX_ROW_CHARS:
            yield GridRow(number, [], TOO_LONG)
        elif line.strip():
            record = _record((number, line), lines, dialect, notes)
            if dialect.spaced and dialect.exact and _has_spare_space(line, dialect.separator):
                record = record._replace(problem=record.problem or _SPARE_SPACE)
            yield record


def joined(cells: Iterable[str], separator: str) -> str:
    """A row's text. If it spans lines, every cell is quoted, which shows that it is one row."""
    cells = list(cells)
    whole = cells == [""] or any("\n" in cell or "\r" in cell for cell in cells)
    return separator.join(
        _quoted(cell) if whole or _needs_quotes(cell, separator) else cell for cell in cells
    )


def _has_spare_space(line: str, separator: str) -> bool:
    """Whether a cell without quotation marks begins with a space that does not part cells."""
    unquoted = re.sub(r'"[^"]*("|$)', '""', without_end(line))
    return bool(re.search(f'(^|{re.escape(separator)} ) +(?![ "])', unquoted))


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _needs_quotes(cell: str, separator: str) -> bool:
    return separator in cell or '"' in cell or cell[:1].isspace()


def _record(first: Line, lines: Lines, dialect: Dialect, notes: Notes) -> GridRow:
    number, line = first
    taken = [first]

    def row_lines() -> Iterator[str]:
        size = len(line)
        yield line
        while dialect.multiline and size <= MAX_ROW_CHARS and (more := next(lines, None)):
            taken.append(more)
            size += len(more[1])
            yield more[1]

    cells = dialect.cells(row_lines())
    if cells is None:
        lines.put_back(taken[1:])
        return _loosely(first, dialect)
    if len(taken) == 1:
        if dialect.separator == "\t" and not dialect.quotes_text and '"' in line:
            cells = _with_marks_of_speech(first, cells, dialect, notes)
        return GridRow(number, cells)

    texts = [text for _, text in taken]
    lines_taken = {"first": number, "last": taken[-1][0]}
    all_quoted = without_end("".join(texts)) == joined(cells, dialect.separator)
    if not all_quoted and _look_like_rows(texts, cells, dialect):
        doubt = _SWALLOWED.format(**lines_taken)
        if dialect.separator != "\t":
            return GridRow(number, cells, f"{doubt}{_IF_ONE_CELL} {_IF_TEXT}")
        # Many TSV files have no quoting at all, and few cells hold a tab.
        notes.setdefault("swallowed", f"{doubt}They are read as rows. {_IF_ONE_CELL}")
        lines.put_back(taken[1:])
        return _loosely(first, dialect)
    if len(cells) == 1 or (not all_quoted and any("\t" in c and "\n" in c for c in cells)):
        message = "Quotation marks join lines {first} to {last} into one row. "
        notes.setdefault("joined", message.format(**lines_taken) + _IF_TEXT)
    # A program that gives a file Windows' line ends gives them to its cells too.
    return GridRow(number, [cell.replace(lines.first_end, "\n") for cell in cells])


def _look_like_rows(lines: list[str], cells: list[str], dialect: Dialect) -> bool:
    """Whether the lines of one row, which has `cells`, would each pass for a row."""
    if len(cells) == 1 or any('"' in cell and "\n" in cell for cell in cells):
        return False  # a doubled mark shows that a program did the quoting
    # In prose, a space follows a comma or a semicolon.
    in_prose = "" if dialect.spaced or dialect.separator == "\t" else "(?! )"
    rows = [re.split(re.escape(dialect.separator) + in_prose, s) for s in lines if s.strip()]
    if any(len(row) != len(cells) or not row[0].strip() for row in rows):
        return False
    # The first column often numbers the rows. Then all of its cells have digits.
    numbered = {any(map(str.isdigit, row[0])) for row in rows}
    return len(numbered) == 1 or lines[0].startswith('"')


def _with_marks_of_speech(
    line: Line, cells: list[str], dialect: Dialect, notes: Notes
) -> list[str]:
    """In TSV, marks around one cell, where no rule asks for them, may be those of speech."""
    number, text = line
    typed = without_end(text).split("\t")
    if len(typed) != len(cells):
        return cells

    def meant(as_typed: str, cell: str) -> str:
        if as_typed != _quoted(cell) or _needs_quotes(cell, "\t"):
            return cell
        if dialect.speech and cell and not (dialect.quotes_commas and "," in cell):
            return as_typed
        message = f"Quotation marks around a cell, as on line {number}, are not read as text. "
        notes.setdefault("enclosed", message + _IF_TEXT)
        return cell

    return list(map(meant, typed, cells))


def _loosely(line: Line, dialect: Dialect) -> GridRow:
    """Spaces may follow a closing quote. Failing that, the quotes are a part of the text."""
    number, text = line[0], without_end(line[1])
    separator, spaced = dialect.separator, dialect.spaced
    tidy = re.sub(rf'"[^\S{separator}]+(?=[{separator}]|$)', '"', text)
    if cells := dialect.cells([tidy]):
        return GridRow(number, cells)
    cells = [cell.lstrip(" ") if spaced else cell for cell in text.split(separator)]
    unclosed = any(
        cell[:1] == '"' and cell.count('"') % 2 and cell.strip() != '"' for cell in cells
    )
    return GridRow(number, cells, _UNCLOSED if unclosed and (spaced or separator in ",;") else None)
