"""Give each core work of its own. BLAS alone would share only the matrix products."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def on_each_core(
    work: Callable[[Item], Outcome], items: Iterable[Item]
) -> Generator[Outcome, None, None]:
    """`map`, in as many threads as BLAS has. Meanwhile it has one, so a call within is plain.

    Only a few `items` are taken ahead, so they may be large, and be made in the meantime.
    """
    threads = min((library["num_threads"] for library in _blas().info()), default=1)
    if threads == 1:
        yield from map(work, items)
        return
    with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
        begun: deque[Future[Outcome]] = deque()
        for item in items:
            begun.append(pool.submit(work, item))
            if len(begun) > 2 * threads:
                yield begun.popleft().result()
        yield from (future.result() for future in begun)


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (it has a BLAS of its own, which must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")
