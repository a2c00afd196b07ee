"""Which sequences run and which wait. Requests share the places equally."""

from collections import Counter, deque
from collections.abc import Callable, Hashable

from gptkit.runtime.decoding.sequence import Sequence

# One that makes way must be read again, which a gap of fewer tokens does not repay.
_FAR_LONGER = 64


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
        while found := self._next():
            seq, preempted = found
            for other in preempted:
                self.admitted.remove(other)
                self._queues.setdefault(other.request, deque()).appendleft(other)
            self._dequeue(seq)
            self.admitted.append(seq)
        self._settled = True
        new = [seq for seq in self.admitted if seq not in before]
        return new, [seq for seq in before if seq not in self.admitted]

    def _next(self) -> tuple[Sequence, list[Sequence]] | None:
        """The oldest of the requests with the fewest places, or else the shortest with none."""
        places = Counter(seq.request for seq in self.admitted)
        heads = [queue[0] for queue in self._queues.values()]
        oldest = min(heads, key=lambda seq: places[seq.request], default=None)
        placeless = (seq for seq in heads if not places[seq.request])
        shortest = min(placeless, key=lambda seq: seq.left, default=None)
        for seq in filter(None, (oldest, shortest)):
            # One that passes the oldest must not use up the room that it is waiting for.
            may_pass = seq is oldest or any(_is_far_longer(other, seq) for other in self.admitted)
            if may_pass and (preempted := self._room_for(seq, places.copy())) is not None:
                return seq, preempted
        return None

    def _room_for(self, seq: Sequence, places: Counter[Hashable]) -> list[Sequence] | None:
        """Those that must make way for `seq`, or None if too few of them would.

        The newest of a request with two places more than the newcomer's does. So does one that has
        far longer to go, if the newcomer's request has no place: a client may send many requests.
        """
        staying = list(self.admitted)
        while staying and not self._fits([*staying, seq]):
            other = max(reversed(staying), key=lambda other: places[other.request])
            if places[other.request] < places[seq.request] + 2:
                other = max(reversed(staying), key=lambda other: other.left)
                if places[seq.request] or not _is_far_longer(other, seq):
                    return None
            staying.remove(other)
            places[other.request] -= 1
        return [other for other in self.admitted if other not in staying]

    def _dequeue(self, seq: Sequence) -> None:
        self._queues[seq.request].remove(seq)
        if not self._queues[seq.request]:
            del self._queues[seq.request]


def _is_far_longer(seq: Sequence, other: Sequence) -> bool:
    return seq.left >= other.left + _FAR_LONGER
