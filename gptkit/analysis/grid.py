"""A result whose page is a position-by-layer grid, as those of the lens and patching are."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gptkit.analysis.figures.grid import Grid
from gptkit.analysis.result import Result
from gptkit.base.arrays import Array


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
            {
                "name": measure.name,
                "text": measure.text,
                "shade": measure.shade.astype(float).round(2).tolist(),
                "key": measure.key._asdict(),
            }
            for measure in grid.measures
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
