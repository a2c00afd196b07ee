"""What every format is read into, and written from."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gptkit.files.lines import MAX_LINE_CHARS

Cells = dict[str, Any]
Notes = dict[str, str]  # for each kind of doubt about a file, what to say of its first case

TEXT = "text"  # the one column of a file that names none
ERROR = "error"  # the column that every job adds
MAX_ROW_CHARS = MAX_LINE_CHARS
TOO_LONG = f"The row has over {MAX_ROW_CHARS:,} characters. Split it."


class Row(NamedTuple):
    line: int  # from 1; in a file that has no lines, the row's number
    cells: Cells
    problem: str | None = None  # why the row cannot be trusted


class InputRow(NamedTuple):
    """A row, with the cells that were asked for as text. One with a problem has no texts."""

    line: int
    cells: Cells
    texts: tuple[str, ...]
    problem: str | None
    text_columns: Sequence[str] = ()  # in the file's own spelling


class Placeholder(str):
    """What stands in a cell that has no value. It is passed on, but is no text for a model."""

    reason = ""


@dataclass(frozen=True)
class Reading:
    """What a reader is looking for, and what the user has said about the file."""

    names: tuple[str, ...] = ()  # the columns that were asked for
    usual: tuple[str, ...] = (TEXT,)  # the first of these serves if none was
    encoding: str = "utf-8"
    sheet: str | None = None
    typed: bool = False  # as lists are: any text file may have columns, and a line is a row
    exact: bool = False  # a space before a cell may be meant, as in a token, so none is guessed at
    grouped: bool = False  # rows are the parts of texts, and `names[1:]` tell which
    said: set[str] = field(default_factory=set, compare=False)  # a file is read more than once

    def is_header(self, names: Sequence[str], first: bool) -> bool:
        """Whether a row near the top, in `plain` spelling, names the columns."""
        if self.names:
            return plain(self.names[0]) in names
        alone = self.typed and not first and sum(map(bool, names)) == 1  # a line of a list
        return not alone and any(name in names for name in self.usual)


@dataclass
class Contents:
    """One pass over one file. A JSON row may lack a column, or bring a new one."""

    columns: list[str]
    rows: Iterator[Row]
    header: int | None = 0  # the line that names the columns; None if no line was found to
    top: list[str] = field(default_factory=list)  # the names as the file has them, if not `columns`
    types: dict[str, Any] = field(default_factory=dict)  # Arrow's, if the file has them
    ready: Callable[[], bool] = lambda: True  # whether the next row can be read without waiting
    notes: Notes = field(default_factory=dict)  # which grow as the rows are read
    late_header: int | None = None  # a line that would be the header, but for the rows above it


@dataclass(frozen=True)
class Sheet:
    """A table to write. A format may go through its rows more than once."""

    columns: list[str]
    rows: Callable[[], Iterable[Cells]]
    types: dict[str, Any]  # Arrow's types or their names, where they are known


def plain(name: object) -> str:
    """A column's name, less the case and the spaces that people do not mean."""
    return " ".join(str(name).split()).casefold()


def unused(name: str, taken: Iterable[str]) -> str:
    """`name`, or else the first of name_2, name_3 and so on that is free."""
    free, count, names = name, 1, set(taken)
    while free in names:
        count += 1
        free = f"{name}_{count}"
    return free


def distinct(names: Sequence[str], notes: Notes) -> list[str]:
    """`names`, with a new one for each that repeats."""
    columns: dict[str, None] = {}
    for name in names:
        column = unused(name, [*names, *columns]) if name in columns else name
        if name and column != name:
            notes[f"twin {name}"] = f"Of the columns named {name!r}, a later one is now {column!r}."
        columns[column] = None
    return list(columns)


def as_json(value: Any) -> Any:
    """A cell in JSON's own types. NaN, which it lacks, is null."""
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {str(key): as_json(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(inner) for inner in value]
    if getattr(value, "dtype", None) == "float32" and value.ndim == 1:
        return as_json(value.astype(str).astype(float))  # the fewest digits that give it back
    if hasattr(value, "tolist"):
        return as_json(value.tolist())
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def as_text(value: Any) -> str:
    """A cell as one string: JSON for a list, an object or a truth value."""
    value = as_json(value)
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, float) and math.isinf(value):
        return str(value)
    return json.dumps(value, ensure_ascii=False)
