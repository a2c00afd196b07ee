"""Prompts and corpora from users' tables and files."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field
from itertools import islice
from os import PathLike
from typing import Any, NamedTuple

from gptkit.analysis.answers import IdText
from gptkit.base.errors import GptkitError
from gptkit.datasets.api import table_of
from gptkit.datasets.formats.rows import Cells, InputRow, Reading, as_json, as_text, plain
from gptkit.datasets.reader import is_table, text_of
from gptkit.datasets.table import InputTable
from gptkit.files.textfile import TextPath, name_of, read_chunks

MAX_PROMPTS = 10_000
UTF8 = "utf-8"

Data = Any  # a table as `gptkit.datasets` takes it: files, a list, a frame and so on

# What each column is called unless it is named. The second names are EAP-IG's.
_USUAL = {
    "clean": ("clean",),
    "corrupted": ("corrupted",),
    "answer": ("answer", "correct_idx"),
    "foil": ("foil", "incorrect_idx"),
}
_OF_TOKENS = "answer", "foil"
_OF_IDS = "_idx", "_id"  # how the name of a column of token ids ends


class PairColumns(NamedTuple):
    """The columns that were named in place of the usual ones."""

    clean: str | None = None
    corrupted: str | None = None
    answer: str | None = None
    foil: str | None = None


USUAL_COLUMNS = PairColumns()


@dataclass(frozen=True)
class PairTable:
    cells: dict[str, list[Any]] = field(default_factory=dict)  # by the fields of PairColumns
    unused: tuple[str, ...] = ()  # the other columns that hold anything
    files: tuple[TextPath, ...] = ()


def read_pairs(data: Data, encoding: str, named: PairColumns) -> PairTable:
    """Only the clean prompts are needed. An empty answer or foil is None: the default.

    Reading stops one row past MAX_PROMPTS.
    """
    wanted = {"clean": "clean"} | {k: str(v) for k, v in named._asdict().items() if v is not None}
    # The reader wants text in the columns that it is given, and an answer may be a list.
    reading = Reading((wanted["clean"],), encoding=encoding, exact=True)
    with table_of(_as_table(data), reading) as (table, _):
        entries = list(islice(_sound_entries(data, table), MAX_PROMPTS + 1))

    columns = {role: plain(name) for role, name in wanted.items()}
    free = set(map(plain, table.columns)).difference(columns.values())
    for role, names in _USUAL.items():
        if usual := [name for name in names if name in free]:
            columns.setdefault(role, usual[0])

    cells: dict[str, list[Any]] = {role: [] for role in columns}
    for entry in entries:
        try:
            for role, column in columns.items():
                cell = _cell_in(entry.cells, column, needed=role in wanted)
                cells[role].append(_tokens(cell, column) if role in _OF_TOKENS else text_of(cell))
        except GptkitError as error:
            raise _at_line(data, entry, str(error)) from None

    others = (name for name in table.columns if plain(name) not in columns.values())
    unused = (name for name in others if any(as_text(entry.cells.get(name)) for entry in entries))
    return PairTable(cells, tuple(unused), tuple(table.files))


def read_texts(data: Data, column: str | None, encoding: str) -> Iterator[Iterable[str]]:
    """A corpus's texts, each in pieces: a table's rows, or else the whole file as one."""
    if column is None and not is_table(data):
        yield read_chunks(data, encoding)
        return
    names = () if column is None else (column,)
    with table_of(_as_table(data), Reading(names, encoding=encoding)) as (table, _):
        yield from (entry.texts for entry in _sound_entries(data, table))


def is_path(data: Data) -> bool:
    return isinstance(data, str | PathLike)


def _as_table(data: Data) -> Data:
    """A list of texts holds clean prompts."""
    are_texts = isinstance(data, list | tuple) and all(isinstance(row, str) for row in data)
    return {"clean": data} if are_texts else data


def _cell_in(cells: Cells, column: str, needed: bool) -> object:
    found = [cell for name, cell in cells.items() if plain(name) == column]
    if len(found) > 1:
        raise GptkitError(f"There are {len(found)} columns named {column!r}. Rename one.")
    if needed and not found:
        names = ", ".join(f"{name!r:.60}" for name in islice(cells, 20))
        raise GptkitError(f"There is no column {column!r}. The columns: {names}.")
    return found[0] if found else ""


def _tokens(cell: object, column: str) -> str | None:
    """An answer or a foil, as it would be typed. A list is a set of tokens."""
    cell = as_json(sorted(cell, key=str) if isinstance(cell, Set) else cell)
    if cell == []:
        raise GptkitError(f"The set in the column {column!r} is empty.")
    text = as_text(cell) if isinstance(cell, list) else text_of(cell)
    return (IdText(text) if column.endswith(_OF_IDS) else text) or None


def _sound_entries(data: Data, table: InputTable) -> Iterator[InputRow]:
    for entry in table.entries():
        if entry.problem:
            raise _at_line(data, entry, entry.problem)
        yield entry


def _at_line(data: Data, entry: InputRow, problem: str) -> GptkitError:
    place = f"{name_of(data)}, line" if is_path(data) else "Row"
    return GptkitError(f"{place} {entry.line}: {problem}")
