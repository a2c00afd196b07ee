"""How often each token occurs: in a text file, or else in the model's own samples."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gptkit.base.arrays import Array
from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError
from gptkit.base.progress import log, track
from gptkit.files import cache
from gptkit.files.atomic import protect
from gptkit.files.paths import at_home
from gptkit.files.textfile import TextPath, read_chunks
from gptkit.runtime.decoding.samples import sample_windows
from gptkit.runtime.model import Model

OWN_SAMPLES = "the model's own samples"
OPENING_TOKENS = 1 << 18
DEFAULT_SAMPLES, MAX_SAMPLES = 16_384, 1_000_000
MAX_SEED = 2**32 - 1

_SAMPLE_LENGTH = 64


@dataclass(frozen=True, eq=False)
class Corpus:
    """What is kept of a text, however long it is."""

    source: str
    counts: Array  # [vocab]
    opening: Array  # [up to OPENING_TOKENS]: its first ids


def read_corpus(model: Model, path: TextPath, *, opening_only: bool = False) -> Corpus:
    """Count a file's tokens in bounded memory. `-` is standard input."""
    counts = np.zeros(model.tokenizer.size, np.int64)
    opening: list[int] = []
    for ids in counted_ids(model, path, counts):
        opening += ids[: OPENING_TOKENS - len(opening)].tolist()
        if opening_only and len(opening) == OPENING_TOKENS:
            break
    return Corpus(source_of(path), counts, np.array(opening, np.int64))


def counted_ids(model: Model, path: TextPath, counts: Array) -> Iterator[Array]:
    """A file's ids, piece by piece, each added to `counts` [vocab] as it goes by."""
    if os.fspath(path) != "-":  # a lens that is fitted on it may be saved at any time
        protect([at_home(path).absolute()])
    for piece in track(model.tokenizer.encode_chunks(_chunks(path)), "Counting tokens"):
        ids = np.array(piece, np.int64)
        counts += np.bincount(ids, minlength=len(counts))
        yield ids


def source_of(path: TextPath) -> str:
    return "standard input" if os.fspath(path) == "-" else Path(path).name


def sample_documents(model: Model, tokens: int = DEFAULT_SAMPLES, seed: int = 0) -> Array:
    """Short texts [documents, length] that the model writes, each after one token that is given.

    It writes at least `tokens` tokens. They are remembered.
    """
    check_sampling(tokens, seed)
    length = min(_SAMPLE_LENGTH, max(1, model.config.n_positions - 1))
    total = math.ceil(tokens / length)
    memo = cache.key_of("samples", model.bundle.digest, total, length, seed)
    if remembered := cache.recall(memo):
        return np.array(remembered)

    log.info("No corpus was given, so token frequency is estimated from %s.", OWN_SAMPLES)
    documents = sample_windows(model.backend, total, length + 1, seed)
    cache.remember(memo, documents.tolist())
    return documents


def count_written(model: Model, documents: Array) -> Array:
    """Counts [vocab] in what `sample_documents` gave, less the tokens that were given."""
    return np.bincount(documents[:, 1:].ravel(), minlength=model.tokenizer.size)


def check_sampling(tokens: int, seed: int) -> None:
    check_int("samples", tokens, 1, MAX_SAMPLES)
    check_int("seed", seed, 0, MAX_SEED)


def _chunks(path: TextPath) -> Iterator[str]:
    blank = True
    for chunk in read_chunks(path):
        blank = blank and not chunk.strip()
        yield chunk
    if blank:
        raise GptkitError(
            f"The corpus ({source_of(path)}) is empty. Give a file with text in it, or no corpus, "
            f"to use {OWN_SAMPLES}."
        )
