"""The limit that memory sets on decoding, which reads every weight once a token."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gptkit.bundle import Bundle
from gptkit.bundle.layout import HEAD

_BUFFER_BYTES = 1 << 30  # far beyond any cache
_PASSES = 4


def read_bandwidth(threads: int) -> float:
    """Bytes a second, in the best of a few passes over a large buffer."""
    parts = np.array_split(np.ones(_BUFFER_BYTES // 4, np.int32), threads)
    best = math.inf
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_PASSES):
            start = time.perf_counter()
            list(pool.map(np.max, parts))  # vectorised, and outside the interpreter's lock
            best = min(best, time.perf_counter() - start)
    return _BUFFER_BYTES / best


def bytes_a_token(bundle: Bundle) -> int:
    """The weights that one step reads whole: of an integer head, only its high half."""
    index = bundle.index()
    blocks = sum(stored.length for name, stored in index.items() if name.startswith("h."))
    if bundle.in_integers:
        return blocks + index[f"{HEAD}.weight"].length // 2
    return blocks + index[bundle.config.unembedding].length
