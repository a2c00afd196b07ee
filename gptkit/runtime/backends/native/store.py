"""A bundle's packed tensors. They are written to the cache once, and every process maps them."""

import contextlib
import mmap
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gptkit.base.arrays import Array
from gptkit.base.progress import log
from gptkit.bundle import Bundle
from gptkit.bundle.layout import CONFIG
from gptkit.bundle.weights_file import Index, write_weights
from gptkit.files import cache
from gptkit.files.atomic import WriteError, folder_made
from gptkit.runtime.backends.native.library import LAYOUT
from gptkit.runtime.backends.native.machine import aligned
from gptkit.runtime.backends.native.packing import RIDGE, CheckedTensors, Tensors, packed_tensors

_MOST_KEPT = 8  # each is as large as its model in int8


def kept_weights(bundle: Bundle, twin: bool) -> Mapping[str, Array]:
    manifest = bundle.manifest
    sources = {name: entry for name, entry in manifest.files.items() if name.endswith("_data")}
    key = cache.key_of("packed", LAYOUT, twin, sources, manifest.files[CONFIG], manifest.tensors)
    path = cache.home() / cache.PACKED / f"{key}.weights"
    with contextlib.suppress(OSError, ValueError, TypeError):  # it is missing, or was changed
        return _mapped(path, *cache.recall(key))
    try:
        with folder_made(path.parent):
            index = write_weights(path, _packed(bundle, twin))
        cache.remember(key, (_version(path, index), index))
        mapped = _mapped(path, _version(path, index), index)
    except (WriteError, OSError, ValueError) as error:
        log.info("The packed weights stay in memory, since the cache cannot hold them. %s", error)
        return weights_in_memory(bundle, twin)
    cache.keep_newest(path, _MOST_KEPT)
    return mapped


def weights_in_memory(bundle: Bundle, twin: bool) -> Mapping[str, Array]:
    weights = {}
    for name, tensor in _packed(bundle, twin):
        weights[name] = aligned(tensor.shape, tensor.dtype.type)
        weights[name][...] = tensor
    return weights


def _packed(bundle: Bundle, twin: bool) -> Tensors:
    bundle.check_unchanged()
    ridge = bundle.manifest.tensors.get("ridge", {})
    index = bundle.index(twin) | {RIDGE + name: stored for name, stored in ridge.items()}
    source = CheckedTensors(set(index), lambda name: bundle.tensor(index[name]))
    yield from packed_tensors(bundle.config, source)
    bundle.check_unchanged()  # or a mix of two models would be kept


def _mapped(path: Path, version: list[object], index: Index) -> dict[str, Array]:
    """NumPy refuses a tensor that would reach outside the file."""
    if version != _version(path, index):
        raise ValueError("It was changed meanwhile.")
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with contextlib.suppress(AttributeError, OSError):  # a pass then misses the TLB far less
        data.madvise(mmap.MADV_HUGEPAGE)
    return {
        name: np.ndarray(shape, dtype, data, offset)
        for name, (_, offset, dtype, shape) in index.items()
    }


def _version(path: Path, index: Index) -> list[object]:
    """It covers the index too, since NumPy would follow a negative offset out of the file."""
    found = path.stat()
    return [found.st_size, found.st_mtime_ns, cache.key_of(index)]
