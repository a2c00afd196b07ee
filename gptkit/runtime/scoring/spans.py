"""Score many texts at once. The head runs only where a score is needed.

Texts go in batches of like length. Short ones that begin alike, as minimal pairs do, are instead
read as a tree, one depth a pass, so that what they share is computed once.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gptkit.base.arrays import Array
from gptkit.runtime.backends.protocol import Backend, Feed, Slot
from gptkit.runtime.batching import BATCH_BYTES, cache_bytes
from gptkit.runtime.scoring.windows import TOKENS_AT_ONCE, spans

LOG_PROB, GREEDY, SETS = range(3)  # the columns of a text's scores

_BATCH_TOKENS = 256  # enough for the products to run at full speed
_TREE_DEPTH, _TREE_TEXTS = 48, 512
_PASS_TOKENS = 12  # a pass reads all the weights, which takes as long as this many tokens more


class Span(NamedTuple):
    """Tokens, of which those from `first` on are scored. Token 0 never is."""

    ids: Sequence[int]
    first: int


def score_spans(
    backend: Backend, texts: Sequence[Span], stride: int | None = None, sets: Array | None = None
) -> list[Array]:
    """For each text, [scored tokens, SETS + len(sets)].

    A token's row has its log-probability, whether it was the likeliest, and the log-probability in
    its place of each of `sets` [sets, vocab]. Equal texts get exactly equal scores.
    """
    sets = np.empty((0, backend.config.vocab_size), np.float32) if sets is None else sets
    windows = [list(_windows(text, backend.config.n_positions, stride)) for text in texts]
    scores = {
        window: np.empty((len(window.ids) - window.first, SETS + len(sets)))
        for own in windows
        for window in own
    }
    left = set(scores)
    with np.errstate(divide="ignore", invalid="ignore"):  # the caller looks for what is not finite
        for tree in _trees(backend, left):
            _read_tree(backend, tree, sets, scores)
            left.difference_update(tree)
        for batch in _batches(left):
            _read_batch(backend, batch, sets, scores)
    return [np.concatenate([scores[window] for window in own]) for own in windows]


def _windows(text: Span, context: int, stride: int | None) -> Iterator[Span]:
    for start, new, end in spans(len(text.ids), context, stride):
        if (first := max(new, text.first, 1)) < end:
            yield Span(tuple(text.ids[start:end]), first - start)


def _measure(logits: Array, targets: Sequence[int], sets: Array, rows: Sequence[Array]) -> None:
    """Fill a row for each token that may follow. `logits` [vocab] are overwritten."""
    logits -= logits.max()
    shifted = logits[list(targets)]
    weights = np.exp(logits, out=logits)
    total = np.log(weights.sum())
    masses = np.log(np.einsum("sv,v->s", sets, weights)) - total  # BLAS would wake its own threads
    for row, own in zip(rows, shifted, strict=True):
        row[LOG_PROB], row[GREEDY], row[SETS:] = own - total, own == 0, masses


def _batches(windows: set[Span]) -> Iterator[list[Span]]:
    batch: list[Span] = []
    for window in sorted(windows, key=lambda window: (len(window.ids), window)):
        if batch and (len(batch) + 1) * len(window.ids) > _BATCH_TOKENS:
            yield batch
            batch = []
        batch.append(window)
    if batch:
        yield batch


def _read_batch(
    backend: Backend, batch: list[Span], sets: Array, scores: dict[Span, Array]
) -> None:
    """A last token predicts nothing, so it is not read. Only a lone window takes several passes."""
    cache = backend.cache()
    slots = [cache.join(len(window.ids)) for window in batch]
    for start in range(0, len(batch[-1].ids) - 1, TOKENS_AT_ONCE):
        feeds = []
        for slot, (ids, first) in zip(slots, batch, strict=True):
            end = min(start + TOKENS_AT_ONCE, len(ids) - 1)
            feeds.append(Feed(slot, ids[start:end], max(0, end - max(start, first - 1))))
        for slot, window, output in zip(slots, batch, cache.feed(feeds), strict=True):
            for at, logits in enumerate(output.logits, slot.length + 1 - len(output.logits)):
                _measure(logits, [window.ids[at]], sets, [scores[window][at - window.first]])


def _trees(backend: Backend, windows: set[Span]) -> Iterator[list[Span]]:
    """Neighbours in sorted order, as many as the cache may hold, where a tree saves work."""
    if not backend.on_cpu:
        return  # elsewhere a pass costs far more than a token
    short = sorted(window for window in windows if len(window.ids) <= _TREE_DEPTH)
    room = BATCH_BYTES // cache_bytes(backend.config, 1)
    groups: list[list[Span]] = []
    depth = 0
    for window in short:
        depth = max(depth, len(window.ids) - 1)
        if not groups or len(groups[-1]) >= min(_TREE_TEXTS, room // depth):
            groups.append([])
            depth = len(window.ids) - 1
        groups[-1].append(window)
    for group in groups:
        lengths = [len(window.ids) - 1 for window in group]
        nodes = len({ids[:end] for ids, _ in group for end in range(1, len(ids))})
        if nodes + _PASS_TOKENS * max(lengths) < sum(lengths) * (1 + _PASS_TOKENS / _BATCH_TOKENS):
            yield group


def _read_tree(backend: Backend, tree: list[Span], sets: Array, scores: dict[Span, Array]) -> None:
    """`tree` is sorted. A branch is a slot, with the windows that begin with its tokens."""
    cache, limit = backend.cache(), max(len(window.ids) for window in tree) - 1
    # With these in it at first, the cache takes its whole size at once, and never moves.
    spare = [cache.join(limit) for _ in {window.ids[:-1] for window in tree}]
    branches: list[tuple[Slot, list[Span]]] = [(spare.pop(), tree)]
    for depth in range(limit):
        grown = []
        for slot, windows in branches:
            parts = _branches(windows, depth)
            grown += [(cache.fork(slot) if n else slot, part) for n, part in enumerate(parts)]
            if not parts:
                cache.leave(slot)
        branches = grown
        wanted = [[own for own in part if own.first <= depth + 1] for _, part in branches]
        feeds = [
            Feed(slot, [part[0].ids[depth]], int(bool(scored)))
            for (slot, part), scored in zip(branches, wanted, strict=True)
        ]
        for output, scored in zip(cache.feed(feeds), wanted, strict=True):
            if scored:
                rows = [scores[window][depth + 1 - window.first] for window in scored]
                _measure(output.logits[0], [window.ids[depth + 1] for window in scored], sets, rows)
        while spare:
            cache.leave(spare.pop())


def _branches(windows: list[Span], depth: int) -> list[list[Span]]:
    """The windows that must read their token at `depth`, by that token."""
    longer = (window for window in windows if len(window.ids) > depth + 1)
    return [list(part) for _, part in groupby(longer, lambda window: window.ids[depth])]
