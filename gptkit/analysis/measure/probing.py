"""Probe the Jacobian lens in many windows, for the arithmetic that a few whole Jacobians take.

Tokens' vectors share a few principal directions, so an error in J along those moves all their
lengths together, while errors along the rest average out over the vocabulary. So the first two
directions are carried back in every window, the next in fewer and fewer, and most in only two.
"""

import contextlib
import hashlib
import io
import math
import zipfile
from collections.abc import Callable
from functools import partial

import numpy as np

from gptkit.analysis.measure.backward import check_memory, pull_back
from gptkit.analysis.measure.windows import Windows
from gptkit.analysis.stats.probes import Probes
from gptkit.analysis.weights import unembedding
from gptkit.architecture.config import Config
from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.base.parallel import on_each_core
from gptkit.base.progress import track
from gptkit.files import cache
from gptkit.files.atomic import write_files
from gptkit.runtime.model import Model

# Rows times weights that a window may take in any case: small models get their whole Jacobians.
_CHEAP = 800_000_000


def probe(model: Model, text: Windows) -> tuple[Array, list[Probes]]:
    """The directions, and the probes of each block's output but the last's.

    Each window's result is kept in the cache, so an interrupted study resumes.
    """
    config, head, digest = model.config, unembedding(model), model.bundle.digest
    weights, asked = model.bundle.weights(), deal(config, min(head.shape), len(text.ids))
    kept_rows = sum(map(len, asked)) * config.n_layer
    check_memory(config, kept_rows + len(asked[0]) * text.ids.shape[1], "fewer --windows")
    directions = _kept(partial(principal_directions, head), "directions", digest, len(head))

    def carry(ids: Array, cotangents: Array) -> Array:
        found = np.empty((config.n_layer - 1, *cotangents.shape), np.float32)
        for block, rows in pull_back(config, weights, ids, cotangents, text.first):
            found[block] = rows
        return found

    def in_window(window: int) -> Array:
        ids, cotangents = text.ids[window], directions[asked[window]]
        facts = digest, ids.tolist(), text.first, hashlib.sha256(cotangents.data).hexdigest()
        return _kept(partial(carry, ids[:-1], cotangents), "probes", *facts)

    with contextlib.closing(on_each_core(in_window, range(len(asked)))) as windows:
        found = list(track(windows, "Probing the Jacobian lens", len(asked)))
    return directions, [Probes(directions, asked, block) for block in zip(*found, strict=True)]


def principal_directions(head: Array) -> Array:
    """An orthonormal basis of the rows of `head`, the strongest first: [directions, width]."""
    _, columns = np.linalg.eigh((head.T @ head).astype(np.float64))
    return np.ascontiguousarray(columns.T[::-1][: len(head)], np.float32)


def deal(config: Config, directions: int, windows: int) -> list[Array]:
    """The directions to carry back in each window."""
    shapes = config.weight_shapes()
    weights = sum(math.prod(shape) for name, shape in shapes.items() if name.startswith("h."))
    fewest = max(2, windows // 64, windows * (_CHEAP // weights) // directions)
    visits = np.maximum(4 * windows // np.arange(1, directions + 1) ** 2, fewest).clip(max=windows)
    cards = np.repeat(np.arange(directions), visits)
    return [cards[window::windows] for window in range(windows)]


def _kept(compute: Callable[[], Array], *facts: object) -> Array:
    """What `compute` gives, from the cache if it is there. Losing it only costs time."""
    path = cache.home() / cache.LENSES / f"{cache.key_of(*facts)}.npz"
    with (
        contextlib.suppress(OSError, zipfile.BadZipFile, EOFError, KeyError, ValueError),
        path.open("rb") as file,
        np.lib.npyio.NpzFile(file) as stored,
    ):
        return np.asarray(stored["array"])
    array, contents = compute(), io.BytesIO()
    np.savez(contents, array=array)
    with contextlib.suppress(GptkitError):
        write_files(path.parent, {path.name: contents.getvalue()})
    return array
