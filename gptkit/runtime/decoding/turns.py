"""Which prompts and choices a step reads, so that it stays short and every request gets on."""

from collections import Counter
from collections.abc import Hashable

from gptkit.runtime.backends.protocol import MAX_TREE
from gptkit.runtime.decoding.running import Running


class Turns:
    """A step reads a chunk of the leading prompt, and `budget` tokens of shorter ones."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._leader: Running | None = None
        self._line: list[Hashable] = []  # of requests, the leader's first

    def take(self, batch: list[Running]) -> list[Running]:
        """`batch`, less those that must sit this step out."""
        prefills = [running for running in batch if running.unread > 1]
        choosing = [running for running in batch if running.may_feed_choices]
        trees = max(1, self._budget // MAX_TREE)  # for each request
        out = {running for running, place in _places(choosing).items() if place >= trees}
        if prefills:
            prefills.remove(self._lead(prefills))
        # Each request's first prompt comes before any other's second, and then the shortest.
        places = _places(sorted(prefills, key=lambda running: running.unread))
        left = self._budget
        for running in sorted(places, key=places.__getitem__):
            if running.unread <= left:
                left -= running.unread
            else:
                out.add(running)
        return [running for running in batch if running not in out]

    def _lead(self, prefills: list[Running]) -> Running:
        """Requests take the lead in turn, each for one whole prompt."""
        if self._leader is None or self._leader not in prefills:
            oldest: dict[Hashable, Running] = {}
            for running in prefills:
                oldest.setdefault(running.seq.request, running)
            new = [request for request in oldest if request not in self._line]
            line = self._line[1:] + new + self._line[:1]
            self._line = [request for request in line if request in oldest]
            self._leader = oldest[self._line[0]]
        return self._leader


def _places(batch: list[Running]) -> dict[Running, int]:
    """For each, how many of its own request come before it."""
    earlier: Counter[Hashable] = Counter()
    places = {}
    for running in batch:
        places[running] = earlier[running.seq.request]
        earlier[running.seq.request] += 1
    return places
