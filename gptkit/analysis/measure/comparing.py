"""Two models along the same texts: the totals, and the excerpts in which they differ most."""

import heapq
from collections.abc import Iterator
from itertools import count

from gptkit.base.errors import GptkitError
from gptkit.base.progress import log, track
from gptkit.bundle import Bundle
from gptkit.datasets.table import InputTable
from gptkit.runtime.fidelity import Totals
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import document_ids
from gptkit.runtime.scoring.comparison import NumberedTexts, Stretch, compare_on_texts

EXCERPTS, EXCERPT_TOKENS = 100, 128


def compared(
    model: Model, other: Model, texts: NumberedTexts, stride: int | None
) -> tuple[Totals, list[Stretch]]:
    """The excerpts are those with the highest KL at any one token, in the order of the texts."""
    totals, arrivals = Totals(), count()
    heap: list[tuple[float, int, Stretch]] = []
    stretches = compare_on_texts(model.backend, other.backend, texts, stride)
    for stretch in track(stretches, "Comparing"):
        totals.add(stretch.differences)
        for excerpt in _excerpts(stretch):
            heapq.heappush(heap, (excerpt.differences["kl"].max(), -next(arrivals), excerpt))
            if len(heap) > EXCERPTS:
                heapq.heappop(heap)
    if not totals.count:
        raise GptkitError(
            "There is no token to compare: a text's first token follows nothing. Give more text."
        )
    return totals, sorted((excerpt for *_, excerpt in heap), key=lambda x: (x.text, x.start))


def _excerpts(stretch: Stretch) -> Iterator[Stretch]:
    before = [stretch.before, *stretch.differences["token"].tolist()]
    for at in range(0, len(stretch.differences), EXCERPT_TOKENS):
        own = stretch.differences[at : at + EXCERPT_TOKENS].copy()  # a view would keep them all
        yield Stretch(stretch.text, stretch.start + at, before[at], own)


class RowTexts:
    """A table's texts, which begin as in `score`. It counts those that are empty or unreadable."""

    def __init__(self, table: InputTable, bundle: Bundle) -> None:
        self._table, self._bundle = table, bundle
        self.skipped = 0

    def __iter__(self) -> Iterator[tuple[int, list[list[int]]]]:
        for number, row in enumerate(self._table.entries()):
            if row.texts and row.texts[0].strip():
                yield number, [document_ids(self._bundle, row.texts[0])]
                continue
            if not self.skipped:
                reason = row.problem or "It is empty."
                log.warning("The row on line %d is left out, as any like it. %s", row.line, reason)
            self.skipped += 1
