"""Excel's xlsx. A formula is read as its last result, and text is never written as one."""

import contextlib
import datetime
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import chain, islice
from typing import IO, Any

from gptkit.base.errors import GptkitError
from gptkit.base.extras import from_extra
from gptkit.datasets.formats import grid
from gptkit.datasets.formats.grid import GridRow
from gptkit.datasets.formats.rows import (
    Contents,
    Notes,
    Placeholder,
    Reading,
    Sheet,
    as_json,
    as_text,
)

MAX_CELL_CHARS, MAX_SHEET_ROWS = 32_767, 1_048_576  # Excel's own limits
_MAX_EXACT = 10**15
_TOP_ROWS = 200
_FIRST_DAY = 1900, 3, 1  # before it, Excel's calendar is wrong
# The format spells a character that XML lacks as _xHHHH_. The LF of a CRLF is spelt too, since a
# CR before a plain LF is read as a Windows line end.
_UNWRITABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|(?<=\r)\n|_(?=x[0-9A-Fa-f]{4})"
)
_SPELT = re.compile(r"_x((?i:00[01][0-9A-F]|005F|FFF[EF]))_")
_WINDOWS_END = re.compile(r"(\r|(?<!_x005F)_x000D_)\n")
_RECALCULATE = "Open the workbook in a spreadsheet, and save it."


class _Uncomputed(Placeholder):
    reason = f"The cell holds a formula with no stored value. {_RECALCULATE}"


class _Failed(Placeholder):
    reason = "The cell holds a spreadsheet's error, where text belongs."


def read(name: str, file: IO[bytes], reading: Reading) -> Contents:
    """The sheet that was named, else the one with the column, else the first with any rows."""
    sheets = _load(name, file, data_only=True).worksheets
    with_formulas = cache(partial(_load, name, file, data_only=False))
    titles = ", ".join(repr(sheet.title) for sheet in sheets)
    if reading.sheet is None:
        sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    elif not (sheets := [sheet for sheet in sheets if sheet.title == reading.sheet]):
        raise GptkitError(f"{name} has no sheet {reading.sheet!r}. Its sheets: {titles}.")

    found = []
    for sheet in sheets:
        notes: Notes = {}
        records = _records(name, sheet, _formula_finder(with_formulas, sheet.title), notes)
        if top := list(islice(records, _TOP_ROWS)):
            header = grid.find_header(top, reading)
            found.append((sheet.title, grid.read(chain(top, records), header, top, reading, notes)))
    found = [(title, contents) for title, contents in found if contents.header] or found
    if not found:
        return Contents([], iter(()))
    title, contents = found[0]
    if len(found) > 1 and contents.header and not reading.typed:
        raise GptkitError(f"Several sheets of {name} have that column: {titles}. Give --sheet.")
    if len(found) > 1:
        contents.notes["sheets"] = f"It has several sheets. Only {title!r} is read."
    return contents


def _load(name: str, file: IO[bytes], data_only: bool) -> Any:
    openpyxl = from_extra("openpyxl", "data", "A workbook")
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it skips
            return openpyxl.load_workbook(file, read_only=True, data_only=data_only)
    except Exception as error:  # the library's errors share no type
        raise _unreadable(name, error) from None


def _rows(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs write a wrong size
    return enumerate(sheet.iter_rows(), 1)


def _formula_finder(book: Callable[[], Any], title: str) -> Callable[[int], dict[int, str]]:
    """Gives a row's formulas by column. Rows are asked for in order, and in most sheets never.

    The library reads either values or formulas, so this is a second pass over the sheet.
    """
    rows = cache(lambda: _rows(book()[title]))

    def formulas(wanted: int) -> dict[int, str]:
        row = next(row for number, row in rows() if number == wanted)
        values = {n: cell.value for n, cell in enumerate(row) if cell.data_type == "f"}
        return {n: str(getattr(value, "text", value)) for n, value in values.items()}

    return formulas


def _records(
    name: str, sheet: Any, formulas: Callable[[int], dict[int, str]], notes: Notes
) -> Iterator[GridRow]:
    try:
        for number, row in _rows(sheet):
            cells = [_value(cell) for cell in row]
            unfilled = {n for n, cell in enumerate(row) if _lacks_value(cell)}
            for n, formula in formulas(number).items() if unfilled else ():
                if n in unfilled:
                    cells[n] = _Uncomputed(formula)
                    where = f"Formulas with no stored value, as in {row[n].coordinate},"
                    notes.setdefault("formulas", f"{where} are kept as text. {_RECALCULATE}")
            if (record := GridRow(number, cells)).width:
                yield record
    except Exception as error:
        raise _unreadable(name, error) from None


def _lacks_value(cell: Any) -> bool:
    """The file lists the cell, but no value. A formula that gave "" has the type of text."""
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str) and cell.data_type == "e":
        return _Failed(value)
    if isinstance(value, str):
        return _SPELT.sub(lambda found: chr(int(found[1], 16)), _WINDOWS_END.sub("\n", value))
    if type(value) is int and re.fullmatch("00+", cell.number_format):  # 7, shown as 007
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value if "h" in cell.number_format.lower() else value.date()
    return value


def _unreadable(name: str, error: Exception) -> GptkitError:
    return GptkitError(f"Cannot read {name} as a workbook: {error}. Save it again as .xlsx.")


def write(file: IO[bytes], sheet: Sheet) -> None:
    """Rows that one sheet cannot hold go on in another."""
    openpyxl = from_extra("openpyxl", "data", "A workbook")
    book = openpyxl.Workbook(write_only=True)

    def cell(value: Any) -> Any:
        value, kind = _stored(value)
        if kind is None:
            return value
        written = openpyxl.cell.WriteOnlyCell(page, value)
        written.data_type = kind  # else =1+1 is a formula, and #N/A an error
        return written

    try:
        for count, row in enumerate(sheet.rows()):
            if count % (MAX_SHEET_ROWS - 1) == 0:
                page = book.create_sheet()
                page.append([cell(name) for name in sheet.columns])
            page.append([cell(row.get(name)) for name in sheet.columns])
        # After a failure, `book.save` would leave its archive open, to fail again when collected.
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            openpyxl.writer.excel.ExcelWriter(book, archive).write_data()
    finally:
        for page in book.worksheets:
            _discard_scratch(page)


def _stored(value: Any) -> tuple[Any, str | None]:
    """What to write, and as which type of cell, if the library's own choice would change it."""
    if isinstance(value, datetime.date | datetime.time) and _fits_calendar(value):
        return value, None
    value = as_json(value)
    if value is None or (isinstance(value, int) and abs(value) < _MAX_EXACT):
        return value, None
    if isinstance(value, float) and math.isfinite(value):
        return repr(float(value)), "n"  # the library writes 16 digits, and a float may need 17
    text = _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", as_text(value))
    check_cell(len(text))
    return text, "s"


def _fits_calendar(value: datetime.date | datetime.time) -> bool:
    """Excel has no time zones, and nothing finer than a millisecond."""
    finer = getattr(value, "microsecond", 0) % 1000 or getattr(value, "nanosecond", 0)
    early = isinstance(value, datetime.date) and (value.year, value.month, value.day) < _FIRST_DAY
    return not (getattr(value, "tzinfo", None) or finer or early)


def _discard_scratch(page: Any) -> None:
    """Close and remove the library's file of rows, which it leaves behind after a failure."""
    for step in (page.close, lambda: page._writer.close(), lambda: page._writer.cleanup()):
        with contextlib.suppress(Exception):
            step()


def check_cell(length: int) -> None:
    if length > MAX_CELL_CHARS:
        raise GptkitError(
            f"A workbook's cell holds {MAX_CELL_CHARS:,} characters, and this table has one of "
            f"{length:,}. Write .parquet, .jsonl or .csv instead."
        )
