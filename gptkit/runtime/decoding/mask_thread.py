"""Follow one request's pattern on a thread of its own, while the scheduler serves the others.

A mask usually takes under a millisecond. With many ways to match, or a long forced text, it can
take seconds, and llguidance's limits do not bound that. It is computed without the GIL.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from gptkit.base.arrays import Array

_PATIENCE = 0.003  # seconds


class MaskThread:
    """Only the scheduler's thread may call it. No thread starts until a mask is asked for."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "masks")
        self._last: Future[Array] | None = None

    def start(self, compute: Callable[[], Array]) -> Future[Array]:
        """Waits a moment unless it is behind already, so that a quick mask misses no step."""
        idle = self._last is None or self._last.done()
        self._last = self._thread.submit(compute)
        if idle:
            wait([self._last], _PATIENCE)
        return self._last

    def close(self) -> None:
        """Give up the masks that have not been begun."""
        self._thread.shutdown(wait=False, cancel_futures=True)
