"""Whole prompts in one pass each, batched by length."""

from collections.abc import Iterator, Sequence

from gptkit.runtime.backends.protocol import Backend, Feed, Output
from gptkit.runtime.edits import Change
from gptkit.runtime.prompts import batches


def read_prompts(
    backend: Backend,
    rows: Sequence[Sequence[int]],
    logits: int = 0,
    capture: Sequence[str] = (),
    changes: Sequence[Sequence[Change]] = (),
) -> Iterator[tuple[int, Output]]:
    """Each row's number and output, the shortest rows first, so that little goes on padding.

    `logits` counts from each row's end. `changes` is empty, or holds a list for each row.
    """
    order = sorted(range(len(rows)), key=lambda n: len(rows[n]))
    for batch in batches(order, lambda n: len(rows[n]), backend.config):
        cache = backend.cache()
        slots = [cache.join(len(rows[n]), changes[n] if changes else ()) for n in batch]
        feeds = [Feed(slot, rows[n], logits, capture) for slot, n in zip(slots, batch, strict=True)]
        yield from zip(batch, cache.feed(feeds), strict=True)
