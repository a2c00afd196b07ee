"""Give each core work of its own. BLAS alone would share only the matrix products."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def on_each_core(
    work: Callable[[Item], Outcome], items: Iterable[Item]
) -> Generator[Outcome, None, None]:
    """`map`, in as many threads as BLAS has. Meanwhile it has one, so a call within is plain."""
    threads = min((library["num_threads"] for library in _blas().info()), default=1)
    if threads == 1:
        yield from map(work, items)
        return
    with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
        yield from pool.map(work, items)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
