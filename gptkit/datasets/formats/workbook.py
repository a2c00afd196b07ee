"""Excel's xlsx. A formula is read as its last result, and text is never written as one."""

import datetime
import re
import warnings
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

from gptkit.base.errors import GptkitError
from gptkit.base.extras import from_extra
from gptkit.base.progress import log
from gptkit.datasets.formats import grid
from gptkit.datasets.formats.grid import Record
from gptkit.datasets.formats.rows import Contents, Reading, Sheet, as_json, as_text

MAX_CELL_CHARS, MAX_SHEET_ROWS = 32_767, 1_048_576  # Excel's own limits
_MAX_EXACT = 10**15
_TOP_ROWS = 200
# The format spells a character that XML lacks as _xHHHH_.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_SPELT = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")


def read(name: str, file: IO[bytes], reading: Reading) -> Contents:
    """The sheet that was named, else the one with the column, else the first with any rows."""
    openpyxl = from_extra("openpyxl", "data", "A workbook")
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it skips
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
    except Exception as error:  # the library's errors share no type
        raise _unreadable(name, error) from None
    titles = ", ".join(repr(sheet.title) for sheet in sheets)
    if reading.sheet is None:
        sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    elif not (sheets := [sheet for sheet in sheets if sheet.title == reading.sheet]):
        raise GptkitError(f"{name} has no sheet {reading.sheet!r}. Its sheets: {titles}.")

    found = []
    for sheet in sheets:
        records = _records(name, sheet)
        if top := list(islice(records, _TOP_ROWS)):
            found.append((sheet.title, chain(top, records), grid.find_header(top, reading), top))
    found = [each for each in found if each[2]] or found
    if not found:
        return Contents([], iter(()))
    if len(found) > 1 and found[0][2] and not reading.typed:
        raise GptkitError(f"Several sheets of {name} have that column: {titles}. Give --sheet.")
    if len(found) > 1:
        log.info("%s has several sheets. Only %r is read.", name, found[0][0])
    return grid.read(*found[0][1:])


def _records(name: str, sheet: Any) -> Iterator[Record]:
    sheet.reset_dimensions()  # some programs write a wrong size
    try:
        for number, row in enumerate(sheet.iter_rows(), 1):
            cells = [_value(cell) for cell in row]
            if (record := Record(number, cells)).width:
                yield record
    except Exception as error:
        raise _unreadable(name, error) from None


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return _SPELT.sub(lambda found: chr(int(found[1], 16)), value).replace("\r\n", "\n")
    if type(value) is int and re.fullmatch("00+", cell.number_format):  # 7, shown as 007
        return str(value).zfill(len(cell.number_format))
    return value


def _unreadable(name: str, error: Exception) -> GptkitError:
    return GptkitError(f"Cannot read {name} as a workbook: {error}. Save it again as .xlsx.")


def write(file: IO[bytes], sheet: Sheet) -> None:
    """Rows that one sheet cannot hold go on in another."""
    openpyxl = from_extra("openpyxl", "data", "A workbook")
    book = openpyxl.Workbook(write_only=True)

    def cell(value: Any) -> Any:
        if isinstance(value, datetime.date | datetime.time) and not getattr(value, "tzinfo", None):
            return value
        value = as_json(value)
        if value is None or isinstance(value, float):
            return value
        if isinstance(value, int) and abs(value) < _MAX_EXACT:
            return value
        text = _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", as_text(value))
        check_cell(len(text))
        written = openpyxl.cell.WriteOnlyCell(page, text)
        written.data_type = "s"  # else =1+1 is a formula, and #N/A an error
        return written

    try:
        for count, row in enumerate(sheet.rows()):
            if count % (MAX_SHEET_ROWS - 1) == 0:
                page = book.create_sheet()
                page.append([cell(name) for name in sheet.columns])
            page.append([cell(row.get(name)) for name in sheet.columns])
    finally:
        book.save(file)  # which also removes the library's own scratch files


def check_cell(length: int) -> None:
    if length > MAX_CELL_CHARS:
        raise GptkitError(
            f"A workbook's cell holds {MAX_CELL_CHARS:,} characters, and this table has one of "
            f"{length:,}. Write .parquet, .jsonl or .csv instead."
        )
