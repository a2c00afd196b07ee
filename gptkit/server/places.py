"""The queue's places, which bound the work that the server has taken on."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from gptkit.server.errors import ApiError


class Queue:
    """Each request holds a place, and one more for each further sequence that has not ended.

    So that one client cannot shut the others out, there are spare places beyond `size`. Only an
    address with few requests open gets them, and only one for each request.

    Only the event loop's thread may use it.
    """

    def __init__(self, size: int) -> None:
        self.size, self.taken = size, 0
        self.spare, self._few = math.ceil(size / 4), math.ceil(size / 32)
        self._open: Counter[str] = Counter()  # requests, by their client's address

    @contextmanager
    def request_from(self, address: str) -> Iterator[None]:
        """Hold a request's own place."""
        with Places(self, 1, may_be_spare=self._open[address] < self._few):
            self._open[address] += 1
            try:
                yield
            finally:
                self._open[address] -= 1
                if not self._open[address]:
                    del self._open[address]


class Places:
    """Some of a queue's places, which are freed on leaving the block."""

    def __init__(self, queue: Queue, count: int, may_be_spare: bool = False) -> None:
        """Take `count` places, or refuse at once."""
        limit = queue.size + queue.spare if may_be_spare else queue.size
        if count and queue.taken + count > limit:
            raise ApiError(
                f"The queue of {queue.size:,} is full. Try again shortly.",
                429,
                code="rate_limit_exceeded",
                headers={"Retry-After": "1"},
            )
        queue.taken += count
        self._queue, self._held = queue, count

    def __enter__(self) -> "Places":
        return self

    def __exit__(self, *_: object) -> None:
        self.keep(0)

    def keep(self, count: int) -> None:
        """Free all but `count` of them."""
        freed = max(0, self._held - max(0, count))
        self._held -= freed
        self._queue.taken -= freed
