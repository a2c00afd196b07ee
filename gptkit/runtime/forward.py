"""Whole prompts in one pass each, batched by length."""

from collections.abc import Iterator, Sequence

from gptkit.base.arrays import Array
from gptkit.runtime.backends.protocol import Backend, Feed, Output
from gptkit.runtime.batching import BATCH_ROWS, batch_bytes, batches, cache_bytes
from gptkit.runtime.edits import Change, in_window
from gptkit.runtime.scoring.windows import windows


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
    tokens = batch_bytes(backend.config) // cache_bytes(backend.config, 1)
    for batch in batches(range(len(rows)), lambda n: len(rows[n]), tokens, BATCH_ROWS):
        cache = backend.cache()
        slots = [cache.join(len(rows[n]), changes[n] if changes else ()) for n in batch]
        feeds = [Feed(slot, rows[n], logits, capture) for slot, n in zip(slots, batch, strict=True)]
        yield from zip(batch, cache.feed(feeds), strict=True)


def read_windows(
    backend: Backend,
    rows: Sequence[Sequence[int]],
    capture: Sequence[str],
    changes: Sequence[Sequence[Change]] = (),
) -> Iterator[tuple[int, int, dict[str, Array]]]:
    """A row's number, a position, and the activations from there that a window first sees."""
    context = backend.config.n_positions
    cut = [(n, window) for n, ids in enumerate(rows) for window in windows([ids], context)]
    texts = [window.ids for _, window in cut]
    moved = [in_window(changes[n], window.start) for n, window in cut] if changes else []
    for at, output in read_prompts(backend, texts, capture=capture, changes=moved):
        n, (start, _, overlap) = cut[at]
        yield n, start + overlap, {name: output.activations[name][overlap:] for name in capture}
