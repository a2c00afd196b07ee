"""Group sequences into batches that pad little and fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from gptkit.architecture.config import Config

Item = TypeVar("Item")

BATCH_ROWS = 32
_LEAST_BATCH_BYTES = 256 << 20


def batch_bytes(config: Config) -> int:
    """The keys and values that a batch may hold. A larger model gets a byte for each weight."""
    return max(_LEAST_BATCH_BYTES, config.weight_count)


def cache_bytes(config: Config, tokens: int) -> int:
    """What the keys and values of `tokens` take in fp32."""
    return tokens * 2 * config.n_layer * config.n_kv_head * config.head_size * 4


def batches(
    items: Iterable[Item], length: Callable[[Item], int], tokens: int, rows: int | None = None
) -> Iterator[list[Item]]:
    """`items` from the shortest to the longest, with those of one length in the order given.

    A batch has at most `rows` items and, once padded, `tokens` tokens. A longer item goes alone.
    """
    batch: list[Item] = []
    for item in sorted(items, key=length):
        if batch and (len(batch) == rows or (len(batch) + 1) * length(item) > tokens):
            yield batch
            batch = []
        batch.append(item)
    if batch:
        yield batch
