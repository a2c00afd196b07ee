"""Which sequences run and which wait. Requests share the places equally."""

from collections import Counter, deque
from collections.abc import Callable, Hashable

from gptkit.runtime.decoding.sequence import Sequence


class Admission:
    """`fits` says whether some sequences may run together. One alone always may."""

    def __init__(self, fits: Callable[[list[Sequence]], bool]) -> None:
        self.admitted: list[Sequence] = []  # the oldest first
        self._fits = fits
        self._queues: dict[Hashable, deque[Sequence]] = {}  # by request, the oldest first
        self._settled = True

    @property
    def waiting(self) -> int:
        return sum(map(len, list(self._queues.values())))  # a copy, since any thread may ask

    def add(self, seq: Sequence) -> None:
        self._queues.setdefault(seq.request, deque()).append(seq)
        self._settled = False

    def remove(self, seq: Sequence) -> None:
        if seq in self.admitted:
            self.admitted.remove(seq)
        elif seq in self._queues.get(seq.request, ()):
            self._dequeue(seq)
        self._settled = False

    def admit(self) -> tuple[list[Sequence], list[Sequence]]:
        """Give places to those that wait. Returns them, and those that lost theirs to them."""
        if self._settled:
            return [], []
        before = list(self.admitted)
        while self._queues:
            places = Counter(seq.request for seq in self.admitted)
            seq = self._queues[min(self._queues, key=places.__getitem__)][0]
            preempted = self._room_for(seq, places)
            if preempted is None:
                break
            for other in preempted:
                self.admitted.remove(other)
                self._queues.setdefault(other.request, deque()).appendleft(other)
            self._dequeue(seq)
            self.admitted.append(seq)
        self._settled = True
        new = [seq for seq in self.admitted if seq not in before]
        return new, [seq for seq in before if seq not in self.admitted]

    def _room_for(self, seq: Sequence, places: Counter[Hashable]) -> list[Sequence] | None:
        """Those that must make way for `seq`: the newest of the requests that have the most.

        None if that would leave one of them with fewer places than the newcomer's request.
        """
        staying = list(self.admitted)
        while staying and not self._fits([*staying, seq]):
            other = max(reversed(staying), key=lambda other: places[other.request])
            if places[other.request] < places[seq.request] + 2:
                return None
            staying.remove(other)
            places[other.request] -= 1
        return [other for other in self.admitted if other not in staying]

    def _dequeue(self, seq: Sequence) -> None:
        self._queues[seq.request].remove(seq)
        if not self._queues[seq.request]:
            del self._queues[seq.request]
