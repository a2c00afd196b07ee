"""Run two models along the same texts, and find how their predictions differ at each token."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.bundle import Bundle
from gptkit.runtime.backends.protocol import Backend
from gptkit.runtime.fidelity import DIFFERENCE, difference_of
from gptkit.runtime.logits import check_finite
from gptkit.runtime.scoring.passes import LOGIT_BYTES, ScoringPass, Span, batched_passes
from gptkit.runtime.scoring.windows import windows

_TOKENS_AT_ONCE = 1 << 13  # of short texts, which are batched by length

NumberedTexts = Iterable[tuple[int, Iterable[Sequence[int]]]]  # each one's ids come in pieces


class Stretch(NamedTuple):
    """Neighbouring tokens of one text."""

    text: int  # its number
    start: int  # the position in it of the first of them
    before: int  # the token before that one
    differences: Array  # [tokens]


def compare_on_texts(
    reference: Backend,
    other: Backend,
    texts: NumberedTexts,
    stride: int | None = None,
) -> Iterator[Stretch]:
    """Every token but the first of each text.

    Both models read the same windows, which fit the shorter context. Few are held at a time.
    """
    _check_vocabularies(reference.bundle, other.bundle)
    context = min(reference.config.n_positions, other.config.n_positions)
    group: list[tuple[int, int, Span]] = []
    held = 0
    for number, pieces in texts:
        for start, ids, overlap in windows(pieces, context, stride):
            span = Span(tuple(ids), max(1, overlap))
            if span.first < len(ids):
                group.append((number, start, span))
                held += len(ids)
            if held >= _TOKENS_AT_ONCE or len(ids) == context:
                yield from _stretches(reference, other, group)
                group, held = [], 0
    yield from _stretches(reference, other, group)


def _stretches(
    reference: Backend, other: Backend, group: list[tuple[int, int, Span]]
) -> Iterator[Stretch]:
    """The two models go in step, so that only one pass's logits of each are held."""
    sizes = reference.config.vocab_size, other.config.vocab_size
    size = min(sizes)  # one may have spare rows
    logit_rows = max(1, LOGIT_BYTES // (4 * sum(sizes)))
    found = {span: np.zeros(len(span.ids) - span.first, DIFFERENCE) for *_, span in group}

    def record(ours: ScoringPass, theirs: ScoringPass) -> None:
        for (p, [span], at), (q, _, _) in zip(ours.run(), theirs.run(), strict=True):
            found[span][at - span.first] = difference_of(p[:size], q[:size], span.ids[at])

    both = (batched_passes(backend, found, logit_rows) for backend in (reference, other))
    with np.errstate(invalid="ignore"):  # what is not finite is refused below
        for pair in zip(*both, strict=True):
            record(*pair)
    for number, start, span in group:
        check_finite(found[span]["kl"].sum())
        yield Stretch(number, start + span.first, span.ids[span.first - 1], found[span])


def _check_vocabularies(reference: Bundle, other: Bundle) -> None:
    ours, theirs = reference.tokenizer, other.tokenizer
    if ours.size != theirs.size:
        difference = f"one has {ours.size:,} tokens and the other {theirs.size:,}"
    else:
        unequal = (n for n in range(ours.size) if ours.token_bytes(n) != theirs.token_bytes(n))
        if (n := next(unequal, None)) is None:
            return
        one, another = ours.decode([n]), theirs.decode([n])
        difference = f"token {n} is {one!r} in one and {another!r} in the other"
    raise GptkitError(
        f"The two models have different vocabularies: {difference}. They can be compared only if "
        "they predict the same tokens. `gptkit score` measures each one alone."
    )
