"""JSON Lines, and JSON: a list of rows, an object that wraps one, or an object of columns."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import Any, TextIO

from gptkit.base.errors import GptkitError
from gptkit.datasets.formats.rows import (
    MAX_ROW_CHARS,
    TEXT,
    TOO_LONG,
    Cells,
    Contents,
    Reading,
    Row,
    Sheet,
    as_json,
    plain,
    unused,
)
from gptkit.files.lines import Lines

MAX_VALUE_CHARS = 256_000_000  # a list is streamed, but an object is read whole
_TOP_ROWS = 1000  # in which a column is looked for
_BETWEEN = re.compile(r"[\s,]*")
_STRING_OR_INFINITY = re.compile(r'("(?:[^"\\]|\\.)*+")|Infinity')


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of two values with one key, JSON's readers drop the first."""
    found = dict(pairs)
    if len(found) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise GptkitError(f"has the key {key!r:.60} twice in one object. Rename one")
    return found


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_object)


def read(name: str, pieces: Iterator[str], reading: Reading, by_line: bool) -> Contents:
    """The text's start tells JSON from JSON Lines. `by_line` settles what that leaves open."""
    start = next(pieces, "")
    pieces = chain([start], pieces)
    first, _, rest = start.lstrip().replace("\r", "\n").partition("\n")
    if first.startswith("[") or first.strip() == "{" or not (by_line or _is_lines(first, rest)):
        return from_rows(_document(_Values(name, pieces), reading), reading)
    lines = Lines(pieces)
    contents = from_rows((_line(*line) for line in lines if line[1].strip()), reading)
    contents.ready = lines.ready
    return contents


def from_rows(rows: Iterator[Row], reading: Reading) -> Contents:
    """The columns are those of the first rows: as many as it takes to find the wanted ones."""
    top, columns = [], {}
    wanted, usual = set(map(plain, reading.names)), set(reading.usual)
    for row in islice(rows, _TOP_ROWS):
        top.append(row)
        columns.update(dict.fromkeys(row.cells))
        found = set(map(plain, columns))
        if wanted <= found if wanted else usual & found:
            break
    return Contents(list(columns), chain(top, rows))


def as_row(number: int, value: Any) -> Row:
    if isinstance(value, list):
        return Row(number, {}, "The row is a list, where an object or a text belongs.")
    return Row(number, value if isinstance(value, dict) else {} if value is None else {TEXT: value})


def _is_lines(first: str, rest: str) -> bool:
    return bool(rest.strip()) and not _line(1, first).problem


def _line(number: int, line: str) -> Row:
    if len(line) > MAX_ROW_CHARS:
        return Row(number, {}, TOO_LONG)
    try:
        return as_row(number, _DECODER.decode(line.rstrip().removesuffix(",")))
    except GptkitError as error:
        return Row(number, {}, f"The line {error}.")
    except (ValueError, RecursionError) as error:
        return Row(number, {}, f"The line is not valid JSON: {getattr(error, 'msg', error)}.")


def _document(values: "_Values", reading: Reading) -> Iterator[Row]:
    def each() -> Iterator[Any]:
        alone = True
        while sign := values.next_sign():
            if sign == "[" and alone:
                yield from values.listed()
            else:
                value = values.take()
                whole = alone and isinstance(value, dict) and not values.next_sign()
                yield from _unwrapped(value, reading) if whole else [value]
            alone = False

    return (as_row(*numbered) for numbered in enumerate(each(), 1))


def _unwrapped(whole: dict[str, Any], reading: Reading) -> list[Any]:
    """The rows of a file that is one object."""
    wanted = set(map(plain, reading.names or reading.usual))
    named = [value for key, value in whole.items() if plain(key) in wanted]
    tables = [v for v in whole.values() if v and isinstance(v, list) and isinstance(v[0], dict)]
    if named and not isinstance(named[0], list | dict):
        return [whole]
    if len(tables) == 1 and (not named or named[0] is tables[0]):
        return tables[0]
    if whole and all(isinstance(value, dict) for value in whole.values()):  # as pandas writes
        if not named:
            return _labelled(whole)
        index = dict.fromkeys(chain.from_iterable(whole.values()))
        return _labelled({n: {key: cells.get(n) for key, cells in whole.items()} for n in index})
    if lists := {key: value for key, value in whole.items() if isinstance(value, list)}:
        return [whole | dict(zip(lists, row, strict=True)) for row in zip_longest(*lists.values())]
    return [whole]


def _labelled(rows: dict[str, Cells]) -> list[Cells]:
    """The rows, with their labels as a column, unless those only count them."""
    if list(rows) == [str(number) for number in range(len(rows))]:
        return list(rows.values())
    column = unused("key", chain.from_iterable(rows.values()))
    return [{column: label} | cells for label, cells in rows.items()]


class _Values:
    """Takes one JSON value after another from a text that is never held whole."""

    def __init__(self, name: str, pieces: Iterator[str]) -> None:
        self._name, self._pieces = name, pieces
        self._text, self._at, self._lines = "", 0, 0

    def next_sign(self) -> str:
        """The character that begins the next value, or nothing at the end."""
        while True:
            self._at += len(_BETWEEN.match(self._text, self._at)[0])  # type: ignore[index]
            if self._at < len(self._text) or not self._read_on():
                return self._text[self._at : self._at + 1]

    def listed(self) -> Iterator[Any]:
        self._at += 1
        while self.next_sign() != "]":
            yield self.take()
        self._at += 1

    def take(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except GptkitError as error:
                raise self._refusal(str(error)) from None
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                line = self._lines + error.lineno
                if not (cut and self._read_on()):
                    raise self._refusal(f"is not valid JSON at line {line}: {error.msg}") from None
            except (ValueError, RecursionError):
                raise self._refusal("is nested too deeply, or has too long a number") from None
            else:
                # A number at the very end may go on in the next piece.
                if end < len(self._text) - 2 or not self._read_on():
                    self._at = end
                    return value

    def _read_on(self) -> bool:
        """At least double what is left, so that a long value is parsed only a few times."""
        left = len(self._text) - self._at
        if left > MAX_VALUE_CHARS:
            raise self._refusal(
                f"has one value of over {MAX_VALUE_CHARS:,} characters. Save it as JSON Lines"
            )
        more, size = [], 0
        while size <= left and (piece := next(self._pieces, "")):
            more.append(piece)
            size += len(piece)
        if more:
            self._lines += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + "".join(more), 0
        return bool(more)

    def _refusal(self, problem: str) -> GptkitError:
        return GptkitError(f"{self._name} {problem}.")


def write_lines(file: TextIO, sheet: Sheet) -> None:
    file.writelines(f"{row}\n" for row in _objects(sheet))


def write_list(file: TextIO, sheet: Sheet) -> None:
    file.write("[")
    file.writelines(f"{',' * bool(n)}\n{row}" for n, row in enumerate(_objects(sheet)))
    file.write("\n]\n")


def _objects(sheet: Sheet) -> Iterator[str]:
    """In ASCII, which no reader splits at a character that only looks like a line's end."""
    for row in sheet.rows():
        line = json.dumps({name: as_json(row.get(name)) for name in sheet.columns})
        if "Infinity" in line:  # which JSON lacks. A number too large to hold is read as it.
            line = _STRING_OR_INFINITY.sub(lambda found: found[1] or "1e999", line)
        yield line
