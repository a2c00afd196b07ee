"""A result's numbers in rows, for a spreadsheet, a page or a terminal."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass

from gptkit.datasets.formats.formulas import escaped
from gptkit.datasets.formats.rows import ERROR

Cell = str | int | float | None


@dataclass(frozen=True)
class Table:
    """Column names and rows. None is a value that is undefined."""

    header: Sequence[str]  # the columns' names
    rows: Sequence[Sequence[Cell]]  # a list of cells for each

    def to_csv(self) -> str:
        """Every row at full precision, with an apostrophe before text that looks like a formula.

        A table that needs one also gets the column `error`, by which gptkit knows to drop it again.
        """
        plain = [list(row) for row in (self.header, *self.rows)]
        rows = [[escaped(cell) if isinstance(cell, str) else cell for cell in row] for row in plain]
        if rows != plain and ERROR not in self.header:
            rows = [[*rows[0], ERROR], *([*row, None] for row in rows[1:])]
        text = io.StringIO()
        # Rows end in LF, so that a CR within a cell is known to be text.
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(rows)
        return text.getvalue()

    def shown(self, limit: int) -> list[list[str]]:
        """Internal: the first `limit` rows, rounded for reading."""
        return [[_format(cell) for cell in row] for row in self.rows[:limit]]


def _format(cell: Cell) -> str:
    if cell is None:
        return "undefined"
    return str(cell) if isinstance(cell, str | int) else f"{cell:z.4f}"
