"""Score texts of any length: many at once, or one that arrives in pieces."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gptkit.base.arrays import Array
from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError
from gptkit.runtime.backends.protocol import Backend
from gptkit.runtime.edits import Change, in_window
from gptkit.runtime.hooks import check_hooks
from gptkit.runtime.logits import check_finite, highest_first
from gptkit.runtime.scoring.passes import ScoringPass, Span, passes
from gptkit.runtime.scoring.windows import checked_stride, windows

MAX_ALTERNATIVES = 100


class Scorer:
    """Each token is scored by the first window that holds it. Scores are records, one a token:

    log_prob
    greedy                    whether it was the likeliest
    sets [sets]               the log-probability, in its place, of each of `sets` [sets, vocab]
    top_ids [alternatives]    the likeliest tokens in its place
    top_log_probs [alternatives]
    """

    def __init__(
        self,
        backend: Backend,
        stride: int | None = None,
        alternatives: int = 0,
        sets: Array | None = None,
    ) -> None:
        self._backend, self._context = backend, backend.config.n_positions
        self._stride = checked_stride(stride, self._context)
        self._size = backend.bundle.tokenizer.size
        check_int("alternatives", alternatives, 0, MAX_ALTERNATIVES)
        self._alternatives = min(alternatives, self._size)
        self._sets = np.empty((0, backend.config.vocab_size), np.float32) if sets is None else sets
        self._record = np.dtype(
            [
                ("log_prob", np.float32),
                ("greedy", bool),
                ("sets", np.float32, (len(self._sets),)),
                ("top_ids", np.int64, (self._alternatives,)),
                ("top_log_probs", np.float32, (self._alternatives,)),
            ]
        )

    def score(self, texts: Sequence[Span]) -> list[Array]:
        """The scores of each text, which may not be finite. Equal texts get equal ones.

        The caller asks whether a text's hooks failed.
        """
        each = [list(self._spans([text.ids], text.first, text.changes)) for text in texts]
        scores = self._read(span for spans in each for span in spans)
        none = np.empty(0, self._record)
        return [np.concatenate([none, *(scores[span] for span in spans)]) for spans in each]

    def stream(
        self, pieces: Iterable[Sequence[int]], changes: Sequence[Change] = ()
    ) -> Iterator[Array]:
        """The finite scores of every token of `pieces` but the first, a window at a time."""
        scores = None
        for span in self._spans(pieces, 1, changes):
            scores = self._read([span])[span]
            check_hooks(changes)
            check_finite(total_log_prob(scores))
            yield scores
        if scores is None:
            raise GptkitError(
                "Scoring needs at least two tokens: the first has nothing before it, so it gets no "
                "probability. Give a longer text, or begin it with the model's start token."
            )

    def _spans(
        self, pieces: Iterable[Sequence[int]], first: int, changes: Sequence[Change]
    ) -> Iterator[Span]:
        """The windows that score a token from `first` on."""
        for start, ids, overlap in windows(pieces, self._context, self._stride):
            span = Span(tuple(ids), max(1, overlap, first - start), in_window(changes, start))
            if span.first < len(ids):
                yield span

    def _read(self, spans: Iterable[Span]) -> dict[Span, Array]:
        scores = {span: np.zeros(len(span.ids) - span.first, self._record) for span in spans}

        def record(each: ScoringPass) -> None:
            """A function, so that one pass's logits are freed before the next's are made."""
            for logits, scored, position in each.run():
                records = self._measure(logits, [span.ids[position] for span in scored])
                for span, own in zip(scored, records, strict=True):
                    scores[span][position - span.first] = own

        with np.errstate(divide="ignore", invalid="ignore"):  # what is not finite is left to show
            for each in passes(self._backend, scores):
                record(each)
        return scores

    def _measure(self, logits: Array, tokens: list[int]) -> Array:
        """A record for each of `tokens`, as the next one. `logits` [vocab] are overwritten."""
        records = np.zeros(len(tokens), self._record)
        highest = logits.max()
        if not np.isfinite(highest):
            records["log_prob"] = np.nan
            return records
        logits -= highest
        top = highest_first(logits[: self._size], self._alternatives)
        own_logits, top_logits = logits[tokens], logits[top]
        weights = np.exp(logits, out=logits)
        log_total = np.log(weights.sum())
        set_weights = np.einsum("sv,v->s", self._sets, weights)  # BLAS would wake its own threads
        records["log_prob"] = own_logits - log_total
        records["greedy"] = own_logits == 0
        records["sets"] = np.log(set_weights) - log_total
        records["top_ids"] = top
        records["top_log_probs"] = top_logits - log_total
        return records


def total_log_prob(scores: Array) -> float:
    return float(scores["log_prob"].sum(dtype=np.float64))


def perplexity(log_prob: float, count: int) -> float:
    """Of `count` tokens, from the sum of their log-probabilities."""
    return float(np.exp(min(-log_prob / count, 700)))  # beyond that, floats overflow
