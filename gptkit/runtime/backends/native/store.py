"""A bundle's tensors in another layout, which are written to the cache when first needed."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from gptkit.base.arrays import Array
from gptkit.bundle.weights_file import Index, Stored, write_weights
from gptkit.files import cache
from gptkit.files.atomic import folder_made

_MOST_KEPT = 6  # of each kind; one may be as large as its model in int8


def folder() -> Path:
    return cache.home() / cache.GRAPHS


def kept(kind: str, facts: object, tensors: Callable[[], Iterable[tuple[str, Array]]]) -> Index:
    """Where the tensors lie in `folder()`. `facts` must differ for any other tensors."""
    key = cache.key_of(kind, facts)
    path = folder() / f"{key}.{kind}"
    version, index = cache.recall(key) or (None, {})
    if not (path.is_file() and version == _version(path)):
        with folder_made(path.parent):
            index = write_weights(path, tensors())
        cache.remember(key, (_version(path), index))
        cache.keep_newest(path, _MOST_KEPT)
    return {name: Stored._make([*place, tuple(shape)]) for name, (*place, shape) in index.items()}


def by_output(matrix: Array, width: int) -> Array:
    """[inputs, outputs] -> [outputs, width], padded with zeros."""
    turned = np.zeros((matrix.shape[1], width), matrix.dtype)
    for start in range(0, len(matrix), 64):  # in strips, which the CPU's cache can hold
        strip = matrix[start : start + 64]
        turned[:, start : start + len(strip)] = strip.T
    return turned


def _version(path: Path) -> list[int]:
    return [path.stat().st_size, path.stat().st_mtime_ns]
