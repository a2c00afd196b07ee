"""Stream texts through the model, and keep the passages in which a unit is most active."""

import heapq
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from gptkit.analysis.measure.units import Unit
from gptkit.base.arrays import Array
from gptkit.base.progress import track
from gptkit.runtime.forward import read_prompts
from gptkit.runtime.logits import check_finite
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import document_ids

WINDOW = 128
_BEFORE, _AFTER = 24, 8  # tokens around the peak
_WINDOWS_AT_ONCE = 8
_HALF = np.finfo(np.float16)


@dataclass(frozen=True, eq=False)
class Passage:
    """The tokens around the most active one of a window."""

    activation: float
    text: int  # which of the texts it is in, from 1
    position: int  # of the peak, among that text's tokens, from 0
    peak: int  # the same, in `ids`
    ids: list[int]
    activations: list[float]


@dataclass(eq=False)
class Tally:
    """What is kept of all the activations, however many there are."""

    tokens: int = 0
    positive: int = 0
    total: float = 0.0
    squares: float = 0.0
    # A count for each possible float16, which gives a histogram without knowing its range first.
    counts: Array = field(default_factory=lambda: np.zeros(1 << 16, np.int64))

    def add(self, values: Array) -> None:
        self.tokens += len(values)
        self.positive += int((values > 0).sum())
        self.total += float(values.sum(dtype=np.float64))
        self.squares += float(np.square(values, dtype=np.float64).sum())
        halves = values.clip(_HALF.min, _HALF.max).astype(np.float16)
        np.add.at(self.counts, halves.view(np.uint16), 1)

    @property
    def mean(self) -> float:
        return self.total / self.tokens

    @property
    def deviation(self) -> float:
        return float(np.sqrt(max(0, self.squares / self.tokens - self.mean**2)))

    def histogram(self, bins: int = 40) -> tuple[Array, Array]:
        """Counts [bins], and their edges."""
        seen = np.flatnonzero(self.counts).astype(np.uint16)
        return np.histogram(seen.view(np.float16).astype(float), bins, weights=self.counts[seen])


def most_active(
    model: Model,
    unit: Unit,
    texts: Iterable[Iterable[list[int]]],
    top: int,
    limit: int,
    expected: int | None,
) -> tuple[list[Passage], Tally]:
    """Read up to `limit` tokens of `texts`, each of which comes in pieces.

    Each window follows the start token, which takes the outlying state of position 0. `expected`
    is the likely number of tokens, for showing progress.
    """
    start = document_ids(model.bundle, [])
    size = min(WINDOW, model.config.n_positions) - len(start)
    windows = _windows(texts, size, limit, start)
    windows = track(windows, "Reading windows", expected and math.ceil(expected / size))
    best: list[Passage] = []
    tally = Tally()
    while batch := list(islice(windows, _WINDOWS_AT_ONCE)):
        rows = [start + ids for _, _, ids in batch]
        for n, output in read_prompts(model.backend, rows, capture=[unit.activation]):
            values = unit.read(output.activations[unit.activation][len(start) :])
            check_finite(values.sum(dtype=np.float64))
            tally.add(values)
            best.append(_around_peak(*batch[n], values))
        best = heapq.nlargest(top, best, lambda one: (one.activation, -one.text, -one.position))
    return best, tally


def _windows(
    texts: Iterable[Iterable[list[int]]], size: int, limit: int, start: list[int]
) -> Iterator[tuple[int, int, list[int]]]:
    """Each window's text, its first position there, and its ids."""
    for number, pieces in enumerate(texts, 1):
        numbered = enumerate(token for piece in pieces for token in piece)
        # Each window gets a start token, so one that opens the text is dropped.
        tokens = ((at, token) for at, token in numbered if at > 0 or token not in start)
        while window := list(islice(tokens, min(size, limit))):
            limit -= len(window)
            yield number, window[0][0], [token for _, token in window]
        if not limit:
            return


def _around_peak(text: int, first: int, ids: list[int], values: Array) -> Passage:
    peak = int(values.argmax())
    near = slice(max(0, peak - _BEFORE), peak + _AFTER + 1)
    return Passage(
        float(values[peak]), text, first + peak, peak - near.start, ids[near], values[near].tolist()
    )
