"""A measurement that was repeated."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, samples: Iterable[float]) -> "Spread":
        values = list(samples)
        return cls(statistics.median(values), min(values), max(values))

    def __str__(self) -> str:
        """`median (low-high)`, with three digits of the median."""
        places = max(0, 2 - math.floor(math.log10(abs(self.median) or 1)))
        median, low, high = (f"{value:.{places}f}" for value in (self.median, self.low, self.high))
        return median if self.low == self.high else f"{median} ({low}-{high})"
