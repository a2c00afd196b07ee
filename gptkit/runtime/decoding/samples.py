"""A model's own samples, which stand in for the text that it was trained on."""

from collections import abc
from dataclasses import replace

import numpy as np

from gptkit.base.arrays import Array
from gptkit.base.progress import track
from gptkit.runtime.backends.protocol import Backend
from gptkit.runtime.batching import BATCH_ROWS, cache_bytes
from gptkit.runtime.decoding.options import Options
from gptkit.runtime.decoding.scheduler import Scheduler
from gptkit.runtime.decoding.sequence import Sequence


def sample_windows(backend: Backend, count: int, length: int, seed: int) -> Array:
    """[count, length] token ids, drawn at temperature 1."""
    seqs = sample_sequences(backend, count, length, seed)
    return np.array([seq.ids for seq in seqs], np.int64).reshape(count, length)


def sample_sequences(
    backend: Backend,
    count: int,
    length: int,
    seed: int,
    top_k: int = 0,
    capture: abc.Sequence[str] = (),
) -> list[Sequence]:
    """Each opens with the start token or, for a model without one, a random token."""
    random = np.random.default_rng(seed)
    start, size = backend.bundle.start_token, backend.bundle.tokenizer.size
    openings = [int(random.integers(size)) if start is None else start for _ in range(count)]
    seeds = [int(random.integers(1 << 62)) for _ in openings]
    options = Options(length - 1, temperature=1.0, top_k=top_k, ignore_eos=True, capture=capture)
    seqs = [
        Sequence("", [token], replace(options, seed=own), backend.bundle)
        for token, own in zip(openings, seeds, strict=True)
    ]
    scheduler = Scheduler(backend, budget=cache_bytes(backend.config, BATCH_ROWS * length))
    steps = -(-count // BATCH_ROWS) * (length - 1 + bool(capture))
    for _ in track(scheduler.run(seqs), "Sampling from the model", steps):
        pass
    return seqs
