"""Feed spans to a back end in few passes, running the head only where a score is needed.

Spans go in batches of like length. Short ones that begin alike, as minimal pairs do, are instead
read as a tree, one depth a pass, so that what they share is computed once.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from gptkit.base.arrays import Array
from gptkit.runtime.backends.protocol import Backend, Cache, Feed, Slot
from gptkit.runtime.batching import batch_bytes, batches, cache_bytes
from gptkit.runtime.edits import Change

LOGIT_BYTES = 128 << 20  # of one pass
CHUNK_TOKENS = 1024  # of a long context, in one pass

_BATCH_TOKENS = 256  # enough for the products to run at full speed
_TREE_DEPTH, _TREE_SPANS = 48, 512
_PASS_TOKENS = 12  # a pass reads all the weights, which takes as long as this many tokens more


class Span(NamedTuple):
    """Tokens, of which those from `first` on are scored. Token 0 never is."""

    ids: Sequence[int]
    first: int = 1
    changes: tuple[Change, ...] = ()


class Prediction(NamedTuple):
    logits: Array  # [vocab]
    spans: list[Span]  # which all begin alike
    position: int  # in each of them, of the token that is predicted


class ScoringPass(NamedTuple):
    """A pass that is yet to run. `scored` has the spans that each feed's logits are for."""

    cache: Cache
    feeds: list[Feed]
    scored: list[list[Span]]

    def run(self) -> Iterator[Prediction]:
        outputs = self.cache.feed(self.feeds)
        for feed, spans, output in zip(self.feeds, self.scored, outputs, strict=True):
            first = feed.slot.length + 1 - feed.logits
            for position, logits in enumerate(output.logits, first):
                yield Prediction(logits, spans, position)


def passes(backend: Backend, spans: Iterable[Span]) -> Iterator[ScoringPass]:
    """They predict each scored token once. Run each before asking for the next.

    The spans are distinct tuples that fit the context.
    """
    logit_rows = max(1, LOGIT_BYTES // (4 * backend.config.vocab_size))
    left = dict.fromkeys(sorted(spans, key=lambda span: (span.ids, span.first)))
    if backend.on_cpu:  # elsewhere a pass costs far more than a token
        unedited = [span for span in left if not span.changes]
        for tree in filter(_saves_work, _neighbours(backend, unedited, logit_rows)):
            yield from _tree_passes(backend.cache(), tree)
            for span in tree:
                del left[span]
    yield from batched_passes(backend, left, logit_rows)


def batched_passes(
    backend: Backend, spans: Iterable[Span], logit_rows: int
) -> Iterator[ScoringPass]:
    """The same with no trees, and so alike on any back end.

    A last token predicts nothing, so it is not fed. A span too long to share a pass goes in chunks.
    """
    for batch in batches(spans, lambda span: len(span.ids), min(_BATCH_TOKENS, logit_rows)):
        cache = backend.cache()
        left = {cache.join(len(span.ids), span.changes, len(span.ids)): span for span in batch}
        while left:
            feeds = [_next_chunk(slot, span, logit_rows) for slot, span in left.items()]
            yield ScoringPass(cache, feeds, [[span] for span in left.values()])
            left = {slot: span for slot, span in left.items() if slot.length < len(span.ids) - 1}


def _next_chunk(slot: Slot, span: Span, logit_rows: int) -> Feed:
    logits_from = max(slot.length, span.first - 1)
    end = min(len(span.ids) - 1, slot.length + CHUNK_TOKENS, logits_from + logit_rows)
    return Feed(slot, span.ids[slot.length : end], max(0, end - logits_from))


def _neighbours(backend: Backend, spans: list[Span], logit_rows: int) -> Iterator[list[Span]]:
    """Runs of the short `spans`, each as long as the cache and one pass's logits may hold."""
    cache_tokens = batch_bytes(backend.config) // cache_bytes(backend.config, 1)
    run: list[Span] = []
    depth = 0
    for span in spans:
        if len(span.ids) > _TREE_DEPTH:
            continue
        depth = max(depth, len(span.ids) - 1)
        if run and len(run) >= min(_TREE_SPANS, logit_rows, cache_tokens // depth):
            yield run
            run, depth = [], len(span.ids) - 1
        run.append(span)
    if run:
        yield run


def _saves_work(tree: list[Span]) -> bool:
    """Whether its fewer tokens repay its many passes."""
    lengths = [len(span.ids) - 1 for span in tree]
    nodes = len({span.ids[:end] for span in tree for end in range(1, len(span.ids))})
    as_tree = nodes + _PASS_TOKENS * max(lengths)
    in_batches = sum(lengths) + _PASS_TOKENS * sum(lengths) / _BATCH_TOKENS
    return as_tree < in_batches


def _tree_passes(cache: Cache, tree: list[Span]) -> Iterator[ScoringPass]:
    """`tree` is sorted. A branch is a slot, with the spans that begin with its tokens."""
    limit = max(len(span.ids) for span in tree) - 1
    # With a slot for each leaf at first, the cache takes its whole size at once, and never moves.
    spare = [cache.join(limit) for _ in {span.ids[:-1] for span in tree}]
    branches = {spare.pop(): tree}
    for depth in range(limit):
        branches = dict(_grown(cache, branches, depth))
        feeds, scored = [], []
        for slot, spans in branches.items():
            scored.append([span for span in spans if span.first <= depth + 1])
            feeds.append(Feed(slot, [spans[0].ids[depth]], 1 if scored[-1] else 0))
        yield ScoringPass(cache, feeds, scored)
        while spare:
            cache.leave(spare.pop())


def _grown(
    cache: Cache, branches: dict[Slot, list[Span]], depth: int
) -> Iterator[tuple[Slot, list[Span]]]:
    """A branch forks for each different token that its spans must feed at `depth`, or ends."""
    for slot, spans in branches.items():
        longer = [span for span in spans if len(span.ids) > depth + 1]
        for n, (_, alike) in enumerate(groupby(longer, lambda span: span.ids[depth])):
            yield cache.fork(slot) if n else slot, list(alike)
        if not longer:
            cache.leave(slot)
