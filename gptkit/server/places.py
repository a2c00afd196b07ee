"""The queue's places, which bound the work that the server has taken on."""

from gptkit.server.errors import ApiError


class Queue:
    """Each request holds a place, and one more for each further sequence that has not ended.

    Only the event loop's thread may use it.
    """

    def __init__(self, size: int) -> None:
        self.size, self.taken = size, 0


class Places:
    """Some of a queue's places, which are freed on leaving the block."""

    def __init__(self, queue: Queue, count: int) -> None:
        """Take `count` places, or refuse at once."""
        if queue.taken + count > queue.size:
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
