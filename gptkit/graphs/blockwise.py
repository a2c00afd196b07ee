"""A bundle's int8 matrices in the layout of the blockwise kernel, kept in the cache.

The integers are the same, and a scale for each output is a scale for each block, repeated. ONNX
Runtime reads all of a graph's weights from one folder, so the small tensors are copied along.
"""

import math
from collections.abc import Iterator

import numpy as np

from gptkit.base.arrays import Array
from gptkit.bundle import Bundle
from gptkit.bundle.layout import GRAPH_FOLDER
from gptkit.bundle.weights_file import Index
from gptkit.graphs import copies
from gptkit.graphs.spec import Tensor

_LAYOUT = 1
_SMALLEST_BLOCK, _LARGEST_BLOCK = 16, 256


def blockwise_index(bundle: Bundle, twin: bool) -> Index:
    """Where the tensors lie in `copies.folder()`. The embeddings have no file."""
    stored = bundle.index(twin)
    files = sorted({tensor.file for tensor in stored.values()})
    sources = [bundle.manifest.files[f"{GRAPH_FOLDER}/{file}"] for file in files]
    tables = {Tensor.EMBEDDING, bundle.config.unembedding} & stored.keys()
    names = sorted(stored.keys() - tables)
    found = copies.kept(
        "weights", (_LAYOUT, sources, stored), lambda: _tensors(bundle, twin, names)
    )
    return found | {name: stored[name]._replace(file="") for name in tables}


def _tensors(bundle: Bundle, twin: bool, names: list[str]) -> Iterator[tuple[str, Array]]:
    stored = bundle.index(twin)
    for name in names:
        module, _, suffix = name.rpartition(".")
        matrix, tensor = stored.get(f"{module}.weight"), bundle.tensor(stored[name])
        if matrix and matrix.dtype == "int8":
            inputs = matrix.shape[0]
            size = max(_SMALLEST_BLOCK, math.gcd(inputs, _LARGEST_BLOCK))
            blocks = -(-inputs // size)
            if suffix == "weight":
                tensor = copies.by_output(tensor.view(np.uint8), blocks * size)
                tensor = tensor.reshape(-1, blocks, size)
                tensor ^= 0x80  # here 128 stands for 0
            elif suffix == "scale":
                tensor = np.repeat(tensor[:, None], blocks, axis=1)
        yield name, tensor
