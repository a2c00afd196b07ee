"""The embeddings that an int8 or int4 graph takes in place of token ids."""

import math
from collections.abc import Callable

import numpy as np

from gptkit.base.arrays import Array
from gptkit.bundle import Bundle
from gptkit.bundle.integers import mixer
from gptkit.bundle.layout import HEAD, HEAD_INPUT, MEAN_ROW
from gptkit.graphs.spec import Tensor

Embed = Callable[[Array], Array]  # token ids [...] -> [..., width]


def embedding_rows(bundle: Bundle) -> Embed:
    if table := bundle.index().get(Tensor.EMBEDDING):
        return bundle.tensor(table).__getitem__
    return _RowsOfHead(bundle)


class _RowsOfHead:
    """A tied embedding is stored only as the head. This undoes what was folded into that."""

    def __init__(self, bundle: Bundle) -> None:
        names = f"{HEAD}.scale", f"{HEAD_INPUT}.spread", MEAN_ROW
        self._scales, spread, self._mean = (bundle.tensor(bundle.index()[n]).ravel() for n in names)
        # Sums of integers are exact, so a token's row never depends on what is read with it.
        self._signs = np.sign(mixer(len(spread)))
        self._gains = 1 / (spread * math.sqrt(len(self._signs)))
        self._integers = bundle.tensor(bundle.index()[f"{HEAD}.weight"]).T

    def __call__(self, ids: Array) -> Array:
        groups = self._integers[ids].astype(np.float32).reshape(ids.size, -1, len(self._signs))
        rows: Array = (groups @ self._signs).reshape(*ids.shape, -1)
        rows *= self._gains
        rows *= self._scales[ids][..., None]
        rows += self._mean
        return rows
