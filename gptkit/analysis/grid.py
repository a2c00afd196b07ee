"""A position-by-layer grid, as the lens and patching give it to a figure and to a page."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gptkit.analysis.result import Result
from gptkit.arrays import Array


@dataclass(frozen=True, eq=False)
class Measure:
    """One thing that the grid's cells can show. Both parts are [layers, tokens]."""

    name: str
    text: list[list[str]]
    shade: Array  # from -1 (orange) through 0 (white) to 1 (indigo)


@dataclass(frozen=True, eq=False)
class Grid:
    tokens: Sequence[str]
    layers: Sequence[int]
    measures: Sequence[Measure]
    details: dict[str, list[list[str]]]  # what hovering shows, by name: [layers, tokens]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GridResult(Result):
    """A result whose page is a grid."""

    template = "grid.html"

    @abstractmethod
    def _grid(self) -> Grid:
        """The numbers, written for reading."""

    def _view_data(self) -> dict[str, Any]:
        grid = self._grid()
        measures = [
            {"name": m.name, "text": m.text, "shade": m.shade.astype(float).round(2).tolist()}
            for m in grid.measures
        ]
        return {
            "tokens": list(grid.tokens),
            "layers": list(grid.layers),
            "measures": measures,
            "details": list(grid.details.items()),
        }


def cells(write: Callable[..., str], *arrays: Array) -> list[list[str]]:
    """The text that `write` makes of each cell's values in `arrays`: [layers, tokens]."""
    text: list[list[str]] = np.frompyfunc(write, len(arrays), 1)(*arrays).tolist()
    return text
