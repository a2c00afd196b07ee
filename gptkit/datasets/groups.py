"""Texts that are spread over rows. Neighbouring rows with one key are the parts of one text.

A row's texts are its own part, and then its cells in the group columns, which make its key.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.datasets.formats.rows import MAX_ROW_CHARS, InputRow, as_text

Key = tuple[str, ...]

MAX_TEXT_ROWS = 1_000_000
_KEYS_REMEMBERED = 10_000  # in the search for one that comes back
_FEWEST_WORDS = 5  # that look like a text
_WORD_BYTES = 16  # on average, at the most. A sentence in a script with no spaces has more


def continues(before: InputRow, row: InputRow) -> bool:
    """Whether two neighbours are scored as parts of one text."""
    return bool(before.texts and row.texts) and _key(before.texts) == _key(row.texts)


def texts_of(rows: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    """A task's texts: how many rows each has, and its parts, or the reason why it has none."""
    for key, alike in groupby(rows, lambda row: row if isinstance(row, str) else _key(row)):
        parts = [row[0] for row in alike]
        yield len(parts), key if isinstance(key, str) else parts


def without_holes(rows: Iterable[InputRow]) -> Iterator[InputRow]:
    """After a row that cannot be read, the rest of its text fails too: its context is unknown."""
    last: InputRow | None = None  # that could be read
    hole: InputRow | None = None
    may_open = False  # whether an unread row may be the first of the next text
    for row in rows:
        if row.problem:
            hole = hole or row
            may_open = may_open or not (last and _in_group_of(last, row))
            yield row
            continue
        if not (may_open or (last and continues(last, row))):
            hole = None
        last, may_open = row, False
        if hole:
            reason = f"The row on line {hole.line}, before this one in its text, cannot be read."
            row = row._replace(texts=(), problem=reason)
        yield row


def within_limits(rows: Iterable[InputRow]) -> Iterator[InputRow]:
    """A text is held whole, so one that is too long is refused as soon as that shows."""
    first: InputRow | None = None
    count = chars = 0
    for row in rows:
        if first is None or not continues(first, row):
            first, count, chars = row, 0, 0
        count += 1
        chars += len(row.texts[0]) if row.texts else 0
        if count > MAX_TEXT_ROWS or chars > MAX_ROW_CHARS:
            raise GptkitError(
                f"The text that begins on line {first.line} has over {MAX_TEXT_ROWS:,} rows or "
                f"{MAX_ROW_CHARS:,} characters. Add a --group column that splits it."
            )
        yield row


def noting_odd_keys(chunks: Iterable[list[InputRow]]) -> Iterator[list[InputRow]]:
    """The same chunks, with a note on each sign that a text is cut where the user meant no cut."""
    seen: set[Key] = set()
    last: Key | None = None
    noted_blank = noted_return = False
    for chunk in chunks:
        for row in chunk:
            if not row.texts or (key := _key(row.texts)) == last:
                continue
            if not all(key) and not noted_blank:
                noted_blank = True
                log.warning(
                    "On line %d a --group cell is empty, which counts as a value of its own. "
                    "If it stands for the value above it, fill it in.",
                    row.line,
                )
            if key in seen and not noted_return:
                noted_return = True
                log.warning(
                    "On line %d the group %.60r comes again after other rows, and begins a new "
                    "text. If its rows are one text, sort the table so that they are neighbours.",
                    row.line,
                    ", ".join(key),
                )
            if len(seen) < _KEYS_REMEMBERED:
                seen.add(key)
            last = key
        yield chunk


def noting_lone_words(chunks: Iterable[list[InputRow]]) -> Iterator[list[InputRow]]:
    """The same chunks, with a note if the first looks like a text with one word a row."""
    for number, chunk in enumerate(chunks):
        if number == 0 and _are_words(chunk):
            log.warning(
                "The table has one word a row, and each is scored as the start of a text. If they "
                "make up texts, give --group with the column that tells those apart."
            )
        yield chunk


def _are_words(rows: list[InputRow]) -> bool:
    if any(len(row.texts) > 1 for row in rows):  # with a context or a rival, lone words are meant
        return False
    texts = [row.texts[0] for row in rows if row.texts and row.texts[0].strip()]
    lone = sum(len(text.split()) == 1 for text in texts)
    short = len("".join(texts).encode(errors="replace")) <= _WORD_BYTES * len(texts)
    return short and lone >= max(_FEWEST_WORDS, 0.9 * len(texts))


def _key(texts: Sequence[str]) -> Key:
    return tuple(cell.strip() for cell in texts[1:])


def _in_group_of(row: InputRow, unread: InputRow) -> bool:
    """A row with too many cells or too few may have them in the wrong columns."""
    cells = [as_text(unread.cells.get(name)) for name in unread.text_columns]
    return unread.cells.keys() == row.cells.keys() and _key(cells) == _key(row.texts)
