"""The windows of text that a Jacobian lens is averaged over."""

from dataclasses import dataclass

import numpy as np

from gptkit.analysis.measure.corpus import (
    MAX_SEED,
    OWN_SAMPLES,
    Corpus,
    counted_ids,
    read_corpus,
    source_of,
)
from gptkit.base.arrays import Array
from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.files.textfile import TextPath
from gptkit.runtime.decoding.samples import sample_windows
from gptkit.runtime.model import Model

# The first positions have little context, and position 0's state is an outlier.
SKIPPED = 16
MAX_WINDOWS, MAX_LENGTH = 1000, 256


@dataclass(frozen=True, eq=False)
class Windows:
    source: str
    ids: Array  # [windows, length]

    @property
    def first(self) -> int:
        """The first position that counts. Only a model with a tiny context starts earlier."""
        length: int = self.ids.shape[1]
        return SKIPPED if length >= SKIPPED + 2 else (length - 1) // 2


def check_windows(
    model: Model, count: int | None, length: int | None, usual_counts: tuple[int, int] = (8, 4)
) -> tuple[int, int]:
    """The number and length of windows. `usual_counts` are for a narrow model and a wide one."""
    context, wide = model.config.n_positions, model.config.n_embd > 384
    usual_length = 48 if wide else 128
    count = usual_counts[wide] if count is None else count
    length = min(usual_length, context) if length is None else length
    shortest = max(2, min(SKIPPED + 2, context))
    return (
        check_int("windows", count, 1, MAX_WINDOWS),
        check_int("window_length", length, shortest, min(MAX_LENGTH, context)),
    )


def choose_windows(
    model: Model, corpus: Corpus | TextPath | None, count: int | None, length: int | None, seed: int
) -> Windows:
    """The corpus's first windows, end to end, or else the model's own samples."""
    count, length = check_windows(model, count, length)
    check_int("seed", seed, 0, MAX_SEED)
    if corpus is None:
        return Windows(OWN_SAMPLES, sample_windows(model.backend, count, length, seed))
    if not isinstance(corpus, Corpus):
        corpus = read_corpus(model, corpus, opening_only=True)
    count = _as_many_as_fit(corpus.source, len(corpus.opening), count, length)
    return Windows(corpus.source, corpus.opening[: count * length].reshape(count, length))


def scattered_windows(
    model: Model, path: TextPath, count: int, length: int, seed: int
) -> tuple[Windows, Array]:
    """Windows drawn at random from the whole of a file, and its counts [vocab], in one reading.

    The text is cut into windows end to end. Each draws a lot, and those with the lowest are kept.
    """
    random, counts = np.random.default_rng(seed), np.zeros(model.tokenizer.size, np.int64)
    kept, lots, rest = np.empty((0, length), np.int64), np.empty(0), np.empty(0, np.int64)
    for piece in counted_ids(model, path, counts):
        ids = np.concatenate([rest, piece])
        whole, rest = np.split(ids, [len(ids) - len(ids) % length])
        kept = np.concatenate([kept, whole.reshape(-1, length)])
        lots = np.concatenate([lots, random.random(len(kept) - len(lots))])
        lowest = np.argsort(lots)[:count]
        kept, lots = kept[lowest], lots[lowest]
    _as_many_as_fit(source_of(path), int(counts.sum()), count, length)
    return Windows(source_of(path), kept), counts


def sampled_windows(model: Model, documents: Array, count: int, length: int, seed: int) -> Windows:
    """The openings of the model's own `documents`, or new ones if those are too few or short."""
    if count > len(documents) or length > documents.shape[1]:
        documents = sample_windows(model.backend, count, length, seed)
    return Windows(OWN_SAMPLES, documents[:count, :length])


def _as_many_as_fit(source: str, tokens: int, count: int, length: int) -> int:
    if tokens < length:
        raise GptkitError(
            f"The corpus ({source}) has {tokens} tokens, and one window of the Jacobian "
            f"lens takes {length}. Use a longer text or a shorter --window-length."
        )
    if tokens < count * length:
        log.warning("The corpus fills only %d of the %d windows.", tokens // length, count)
    return min(count, tokens // length)
