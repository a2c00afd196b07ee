"""A vector for each text: its hidden states, pooled over its own tokens."""

from collections.abc import Sequence

import numpy as np

from gptkit.architecture import activations
from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.bundle import Bundle
from gptkit.runtime.backends.protocol import Backend
from gptkit.runtime.edits import Change
from gptkit.runtime.forward import read_windows
from gptkit.runtime.prompts import Prompt, document_ids, typed_ids

POOLINGS = {"mean": slice(None), "first": slice(1), "last": slice(-1, None)}


def embedding_ids(bundle: Bundle, text: Prompt, start_token: bool = True) -> list[int]:
    """What `embed` reads for `text`. The start token takes the outlying state of position 0."""
    ids = document_ids(bundle, text) if start_token else typed_ids(bundle, text)
    if len(ids) <= _unpooled(bundle, start_token):
        raise GptkitError("An empty text has no tokens to embed.")
    return ids


def embed(
    backend: Backend,
    rows: Sequence[Sequence[int]],
    layers: Sequence[int],
    pooling: str,
    start_token: bool = True,
    changes: Sequence[Sequence[Change]] = (),
) -> Array:
    """[rows, layers, width], for rows from `embedding_ids`. A long one is read in windows."""
    names = [activations.hidden_states(backend.config)[layer] for layer in layers]
    skipped = _unpooled(backend.bundle, start_token)
    pools = [range(skipped, len(ids))[POOLINGS[pooling]] for ids in rows]
    vectors = np.zeros((len(rows), len(names), backend.config.n_embd), np.float32)
    for n, start, found in read_windows(backend, rows, list(dict.fromkeys(names)), changes):
        pooled = slice(max(pools[n].start - start, 0), max(pools[n].stop - start, 0))
        vectors[n] += [found[name][pooled].sum(0, dtype=float) / len(pools[n]) for name in names]
    return vectors


def _unpooled(bundle: Bundle, start_token: bool) -> int:
    return int(start_token and bundle.start_token is not None)
