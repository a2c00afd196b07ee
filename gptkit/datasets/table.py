"""A table that can be read again and again, in chunks, and never whole."""

import contextlib
import hashlib
import shutil
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from gptkit.base.errors import GptkitError
from gptkit.base.progress import log, track
from gptkit.datasets import groups
from gptkit.datasets.formats.rows import Contents, InputRow, Reading, Row
from gptkit.datasets.reader import choose_columns, files_named, open_table, text_of
from gptkit.files.atomic import replacing
from gptkit.files.textfile import TextPath, name_of, opened

_GROUP_ROWS = 512
_CHUNK_CELL_CHARS = 1 << 23  # in all of a chunk's columns
# What changes a text's tokens, though no one sees it. Texts are never altered, so it gets a note.
_UNSEEN: dict[str, Callable[[str], bool]] = {
    "a space at the end": lambda text: text.endswith((" ", "\t")) and not text.isspace(),
    "a no-break space": lambda text: "\xa0" in text,
    "an accent as a character of its own": lambda text: not unicodedata.is_normalized("NFC", text),
}


class InputChangedError(GptkitError):
    """A later pass over a table did not find the rows of the first."""


class RowSource(NamedTuple):
    name: str
    open: Callable[[], contextlib.AbstractContextManager[Contents]]


class Size(NamedTuple):
    """A chunk ends at this many rows, or once their texts have this many characters.

    It then goes on to the end of a text that is spread over rows.
    """

    rows: int
    chars: int


@dataclass
class Census:
    """What a first pass finds."""

    size: Size
    rows: int = 0
    longest_cell: int = 0
    digests: list[str] = field(default_factory=list)  # of each chunk


class InputTable:
    """`columns`, `text_columns` and `types` are complete once it has been read through."""

    def __init__(
        self, sources: Sequence[RowSource], reading: Reading, files: Sequence[TextPath] = ()
    ):
        self._sources, self.reading, self.files = sources, reading, files
        self.columns: dict[str, None] = {}
        self.text_columns: set[str] = set()
        self.types: dict[str, Any] = {}
        if not any(map(self._has_rows, sources)):
            raise GptkitError(f"There are no rows in {sources[0].name}.")

    @classmethod
    @contextlib.contextmanager
    def of_files(cls, names: Sequence[TextPath], reading: Reading) -> Iterator["InputTable"]:
        """Each name is a file, a pattern or `-`. A pipe is copied, to be read again."""
        files, sources = files_named(names), []
        if not files:
            raise GptkitError(f"{names[0]} matches only folders.")
        with contextlib.ExitStack() as stack:
            for path in files:
                name = name_of(path)
                if path == "-" or Path(path).is_fifo():
                    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="gptkit-"))
                    copy = Path(folder, Path(path).name.lower().removesuffix(".gz"))
                    with opened(path) as pipe, replacing(path := copy) as file:
                        shutil.copyfileobj(pipe, file)
                sources.append(RowSource(name, partial(open_table, path, reading, name)))
            yield cls(sources, reading, files)

    def entries(self) -> Iterator[InputRow]:
        for source in self._sources:
            with source.open() as contents:
                self.columns |= dict.fromkeys(contents.columns)
                for entry in _entries_of(source.name, contents, self.reading):
                    if not entry.cells.keys() <= self.columns.keys():
                        self.columns |= dict.fromkeys(entry.cells)
                    self.text_columns.update(entry.text_columns)
                    yield entry

    def survey(self, size: Size) -> Census:
        """Read it all, so that a broken file fails before the work, and note what is in it."""
        found, unseen = Census(size), Counter[str]()
        for digest, chunk in track(self._chunks(size), "Reading the table"):
            found.digests.append(digest)
            found.rows += len(chunk)
            texts = [entry.texts[0] for entry in chunk if entry.texts]
            cells = (cell for entry in chunk for cell in entry.cells.values())
            lengths = (len(cell) for cell in cells if isinstance(cell, str))
            found.longest_cell = max(found.longest_cell, *lengths, 0)
            unseen += count_unseen(texts)
        for note in unseen_notes(unseen):
            log.warning("%s", note)
        self.types = self._shared_types()
        return found

    def chunks(self, survey: Census) -> Iterator[list[InputRow]]:
        """The very rows that the survey saw."""
        expected = iter(survey.digests)
        changed = InputChangedError(
            "The input changed while it was being read. Run the command again."
        )
        for digest, chunk in self._chunks(survey.size):
            if digest != next(expected, None):
                raise changed
            yield chunk
        if next(expected, None):
            raise changed

    def _chunks(self, size: Size) -> Iterator[tuple[str, list[InputRow]]]:
        chunk: list[InputRow] = []
        digest, chars, held = hashlib.sha256(), 0, 0
        entries, grouped = self.entries(), self.reading.grouped
        if grouped:
            entries = groups.within_limits(groups.without_holes(entries))
        for entry in entries:
            full = len(chunk) >= size.rows or chars >= size.chars or held >= _CHUNK_CELL_CHARS
            if full and not (grouped and groups.continues(chunk[-1], entry)):
                yield digest.hexdigest()[:16], chunk
                chunk, digest, chars, held = [], hashlib.sha256(), 0, 0
            whole = repr((entry.cells, entry.texts, entry.problem)).encode(errors="replace")
            chunk.append(entry)
            digest.update(whole)
            chars, held = chars + sum(map(len, entry.texts)), held + len(whole)
        if chunk:
            yield digest.hexdigest()[:16], chunk

    def _has_rows(self, source: RowSource) -> bool:
        with source.open() as contents:
            self.columns |= dict.fromkeys(contents.columns)
            first = next(_entries_of(source.name, contents, self.reading), None)
            _note_missing_header(source.name, contents)
            return first is not None

    def _shared_types(self) -> dict[str, Any]:
        """A column's type, where every file gives it the same one."""
        each = []
        for source in self._sources:
            with source.open() as contents:
                if not contents.types:
                    return {}
                each.append(contents.types)
        return {n: kind for n, kind in each[0].items() if all(t.get(n) == kind for t in each)}


def arriving(names: Sequence[TextPath], reading: Reading) -> Iterator[list[InputRow]]:
    """The rows, read once, in groups that end where the next row would have to be waited for.

    The lines of a second file are numbered on from the first's.
    """
    group: list[InputRow] = []
    line = 0
    for path in files_named(names):
        with open_table(path, reading) as contents:
            before = line
            _note_missing_header(name_of(path), contents)
            for entry in _entries_of(name_of(path), contents, reading):
                line = before + entry.line
                group.append(entry._replace(line=line))
                if len(group) == _GROUP_ROWS or not contents.ready():
                    yield group
                    group = []
    if group:
        yield group


def count_unseen(texts: Iterable[str]) -> Counter[str]:
    return Counter(what for text in texts for what, has in _UNSEEN.items() if has(text))


def unseen_notes(counts: Counter[str]) -> list[str]:
    note = "In {} of the texts there is {}, which changes the tokens."
    return [note.format(count, what) for what, count in counts.items()]


def _entries_of(name: str, contents: Contents, reading: Reading) -> Iterator[InputRow]:
    first = list(islice(contents.rows, 1))
    if first and not contents.columns:
        raise GptkitError(f"{name}, line {first[0].line}: {first[0].problem or 'It has no cells.'}")
    columns = choose_columns(name, contents, reading) if first else []
    for row in chain(first, contents.rows):
        yield _entry(row, columns)


def _note_missing_header(name: str, contents: Contents) -> None:
    bare = contents.header is None and contents.late_header is None
    if bare and len(contents.columns) == 1 and contents.top:
        log.warning(
            "%s has no header that gptkit knows, so %.40r is read as a text. "
            "If it is a header, give it as --column.",
            name,
            contents.top[0],
        )


def _entry(row: Row, columns: list[str]) -> InputRow:
    try:
        texts = () if row.problem else tuple(text_of(row.cells.get(name)) for name in columns)
    except GptkitError as error:
        return InputRow(row.line, row.cells, (), str(error), columns)
    return InputRow(row.line, row.cells, texts, row.problem, columns)
