"""What changes logits before a token is chosen: a list of small functions.

Each takes the tokens so far and their logits [vocab], which it may overwrite, and returns logits.
Its result depends on those alone, so beams may share one, and a drafter may ask it about guesses.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gptkit.base.arrays import Array
from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError
from gptkit.runtime.decoding.options import Options, Processor
from gptkit.runtime.decoding.sampling import Sampler
from gptkit.runtime.logits import check_finite

DEAD_END = (
    "The options rule out every token. Loosen min_new_tokens, no_repeat_ngram_size, logit_bias, "
    "logits_processor or the pattern."
)


def built_in(options: Options, start: int, ends: Sequence[int], size: int) -> list[Processor]:
    """Those that `options` ask for, in transformers' order, after a prompt of `start` tokens."""
    chosen: list[Processor] = []
    if options.logit_bias:
        check_int("A token of logit_bias", int(options.biases[0].max()), 0, size - 1)
        chosen.append(partial(_bias, *options.biases))
    if options.repetition_penalty != 1:
        chosen.append(partial(_repetition, options.repetition_penalty))
    if options.presence_penalty or options.frequency_penalty:
        chosen.append(partial(_counts, options.presence_penalty, options.frequency_penalty, start))
    if options.no_repeat_ngram_size:
        chosen.append(partial(_no_repeat, options.no_repeat_ngram_size))
    if options.min_new_tokens:
        chosen.append(partial(_no_end, ends, start + options.min_new_tokens))
    return chosen


def users(options: Options) -> list[Processor]:
    return [partial(_checked, function) for function in options.processors]


def process(processors: Iterable[Processor], ids: list[int], logits: Array) -> Array:
    """The logits that the processors leave. Those given are not changed."""
    check_finite(logits.max())
    logits = logits.copy()
    for processor in processors:
        logits = processor(ids, logits)
    return logits


class Guesser(Sampler):
    """A sequence's sampler for its draft model, whose guesses must reach no user's function."""

    def __init__(self, options: Options, size: int, processors: Sequence[Processor]) -> None:
        super().__init__(options, size)
        self._processors, self.top = processors, 0

    def with_lead(
        self, logits: Array, history: list[int], shortlist: Array | None = None
    ) -> tuple[int, float]:
        try:
            logits = process(self._processors, history, logits[: self._size])
        except GptkitError:  # a wrong guess may lead where the text itself never goes
            return 0, 0.0
        return (0, 0.0) if logits.max() == -np.inf else super().with_lead(logits, history)


def _known(tokens: Sequence[int] | Array, logits: Array) -> Array:
    """Those that have a logit: a prompt of ids may name an embedding's spare rows."""
    listed = np.asarray(tokens, np.int64)
    return listed[listed < len(logits)]


def _bias(tokens: Array, amounts: Array, ids: list[int], logits: Array) -> Array:
    known = tokens < len(logits)
    logits[tokens[known]] += amounts[known]
    return logits


def _repetition(penalty: float, ids: list[int], logits: Array) -> Array:
    seen = _known(ids, logits)
    logits[seen] = logits[seen] * np.where(logits[seen] < 0, penalty, 1 / penalty)
    return logits


def _counts(presence: float, frequency: float, start: int, ids: list[int], logits: Array) -> Array:
    seen, counts = np.unique(_known(ids[start:], logits), return_counts=True)
    logits[seen] -= presence + frequency * counts
    return logits


def _no_repeat(size: int, ids: list[int], logits: Array) -> Array:
    if len(ids) >= size:
        ngrams = sliding_window_view(np.array(ids), size)
        begun = (ngrams[:, :-1] == ngrams[-1, 1:]).all(1)
        logits[_known(ngrams[begun, -1], logits)] = -np.inf
    return logits


def _no_end(ends: Sequence[int], shortest: int, ids: list[int], logits: Array) -> Array:
    if len(ids) < shortest:
        logits[_known(ends, logits)] = -np.inf
    return logits


def _checked(function: Callable[..., object], ids: list[int], logits: Array) -> Array:
    returned = function(list(ids), logits)
    try:
        result = np.array(returned, np.float32)
        if result.shape == logits.shape and result.max() < np.inf:
            return result
    except (TypeError, ValueError):
        pass
    raise GptkitError(
        f"logits_processor must return the {len(logits):,} logits, with no NaN or +inf among them."
    )
