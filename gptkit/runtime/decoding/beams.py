"""Beam search. It chooses, ranks and ends as transformers does by default."""

from collections.abc import Iterator

import numpy as np

from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.runtime.decoding.processors import DEAD_END
from gptkit.runtime.decoding.scheduler import Scheduler
from gptkit.runtime.decoding.sequence import Sequence
from gptkit.runtime.logits import highest_first, log_softmax


class Beam(Sequence):
    """A sequence that leaves the choice of its next token to the search."""

    total = 0.0  # the sum of its tokens' scores
    logits: Array | None = None

    @property
    def top(self) -> int:
        return 0

    def advance(self, logits: Array, shortlist: Array | None = None) -> None:
        self.logits = logits


def search(scheduler: Scheduler, first: Beam) -> list[Beam]:
    """Finished beams, the best first."""
    if first.done:
        return [first]
    width, penalty = first.options.beams, first.options.length_penalty
    tried = max(2, 1 + len(first.ends)) * width  # enough that `width` of them do not end
    beams, length = [first], 0
    finished: list[tuple[float, Beam]] = []
    for _ in scheduler.run(beams):
        if beams[0].logits is None:  # still in the prefill
            continue
        length += 1
        parents: dict[Sequence, Sequence] = {}
        candidates, beams = _continuations(beams, tried), []
        for rank, (parent, beam) in enumerate(candidates):
            if not beam.finish_reason:
                beams.append(beam)
                parents[beam] = parent
            elif rank < width:
                finished.append((beam.total / length**penalty, beam))
            if len(beams) == width:
                break
        finished = sorted(finished, key=lambda ranked: -ranked[0])[:width]
        full = len(finished) == width
        if not beams or (full and beams[0].total / length**penalty <= finished[-1][0]):
            break
        scheduler.branch(parents)
    if not finished:
        raise GptkitError(DEAD_END)
    return [beam for _, beam in finished]


def _continuations(beams: list[Beam], count: int) -> Iterator[tuple[Beam, Beam]]:
    """The `count` best ways to add a token, the best first: the parent, and the longer beam."""
    logits = [beam.logits for beam in beams if beam.logits is not None]
    totals = np.array(
        [
            beam.process(log_softmax(own)) + beam.total
            for beam, own in zip(beams, logits, strict=True)
        ]
    )
    for place in highest_first(totals.ravel(), count).tolist():
        number, token = divmod(place, totals.shape[1])
        if totals[number, token] == -np.inf:
            return
        beam = beams[number].branch()
        beam.total, beam.logits = float(totals[number, token]), None
        beam.take(token, logits[number])
        yield beams[number], beam
