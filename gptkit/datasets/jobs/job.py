"""What all jobs share: a bad row gets an error, and the others go on."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from gptkit.architecture.config import Config
from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.datasets.formats.rows import ERROR, Cells, InputRow
from gptkit.datasets.table import Size
from gptkit.runtime.edits import Change, Edits
from gptkit.runtime.hooks import hook_error
from gptkit.runtime.model import Model

ROW = "row"
_NOT_FINITE = "The model's values are NaN or infinite for this row. Try fp32."


class Task(NamedTuple):
    """A chunk, with only what a job reads."""

    number: int
    first_row: int
    rows: list[Any]  # each is its texts, or a string that says why it has none


@dataclass
class Part:
    """What a job makes of one task."""

    number: int
    rows: list[list[Cells]]  # the output rows for each input row
    totals: Counter[str] = field(default_factory=Counter)
    arrays: dict[str, Array] = field(default_factory=dict)  # for files of their own


class TableJob(ABC):
    verb: ClassVar[str]
    edits: Edits = ()  # for every row
    grouped: bool = False  # whether it needs whole texts that are spread over rows

    @abstractmethod
    def columns(self) -> dict[str, str]:
        """The columns that it adds, but for `error`, with the names of their Arrow types."""

    @abstractmethod
    def prepare(self, model: Model, *texts: str) -> Any:
        """One row, ready to compute. A GptkitError here is the row's own."""

    @abstractmethod
    def compute(self, model: Model, ready: dict[int, Any], part: Part) -> dict[int, list[Cells]]:
        """The output for each prepared row, by its number in the table."""

    def check(self, config: Config) -> None:  # noqa: B027
        """Refuse options that this model cannot take."""

    def size(self, config: Config) -> Size:
        """Enough rows to batch well, and few enough that a kill loses only seconds."""
        return Size(512, 1 << 15)

    def reviewed(self, chunks: Iterator[list[InputRow]]) -> Iterator[list[InputRow]]:
        """The same chunks. A job may note here what only shows across rows."""
        return chunks

    def summary(self, totals: Counter[str]) -> dict[str, Any]:
        return {"n_tokens": totals["n_tokens"]}

    def prepared(
        self, model: Model, rows: list[Any], first_row: int = 0
    ) -> tuple[dict[int, Any], dict[int, GptkitError]]:
        """By number, those of a task's rows that are ready to compute, and those refused."""
        ready, refused = {}, {}
        for number, texts in enumerate(rows, first_row):
            try:
                if isinstance(texts, str):
                    raise GptkitError(texts)
                ready[number] = self.prepare(model, *texts)
            except GptkitError as error:
                refused[number] = error
        return ready, refused

    def __call__(self, model: Model, task: Task) -> Part:
        ready, refused = self.prepared(model, task.rows, task.first_row)
        outputs = {number: failed(str(error)) for number, error in refused.items()}
        part = Part(task.number, [])
        outputs |= self.compute(model, ready, part) if ready else {}
        numbered = ROW in self.columns()
        for number, rows in sorted(outputs.items()):
            part.rows.append([{ROW: number} | cells for cells in rows] if numbered else rows)
        return part


def failed(reason: str) -> list[Cells]:
    return [{ERROR: reason}]


def failure(changes: Iterable[Change], finite: bool) -> list[Cells] | None:
    """What a row that was computed gives if one of its hooks failed, or its values overflowed."""
    if error := hook_error(changes):
        return failed(str(error))
    return None if finite else failed(_NOT_FINITE)


def check_filled(text: str) -> str:
    if not text.strip():
        raise GptkitError("The text is empty.")
    return text
