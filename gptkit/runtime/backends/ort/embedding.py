"""Read just the rows that a pass needs from a quantised bundle's embedding.

ONNX Runtime would map the table, and Linux maps megabytes around each row that is touched. A
page of text would then add a quarter to an int8 model's memory.
"""

import contextlib
import math
import os
import sys
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np

from gptkit.base.arrays import Array
from gptkit.bundle import Bundle
from gptkit.bundle.integers import mixer
from gptkit.bundle.layout import GRAPH_FOLDER, HEAD, HEAD_INPUT, MEAN_ROW
from gptkit.bundle.weights_file import Stored
from gptkit.files.atomic import WriteError
from gptkit.graphs import copies
from gptkit.graphs.spec import Tensor

Rows = Callable[[Array], Array]  # token ids [...] -> [..., width]

_MOST_IN_MEMORY = 1 << 22  # bytes of a head that are not worth a copy in the cache


def embedding_rows(bundle: Bundle) -> Rows:
    if table := bundle.index().get(Tensor.EMBEDDING):
        return _RowsOnDisk(bundle.folder / GRAPH_FOLDER, table)
    return _RowsOfHead(bundle)


class _RowsOfHead:
    """A tied embedding is stored only as the head. This undoes what was folded into that."""

    def __init__(self, bundle: Bundle) -> None:
        names = f"{HEAD}.scale", f"{HEAD_INPUT}.spread", MEAN_ROW
        self._scales, spread, self._mean = (bundle.tensor(bundle.index()[n]).ravel() for n in names)
        # Sums of integers are exact, so a token's row never depends on what is read with it.
        self._signs = np.sign(mixer(len(spread)))
        self._gains = 1 / (spread * math.sqrt(len(self._signs)))
        self._integers = _head_columns(bundle)

    def __call__(self, ids: Array) -> Array:
        groups = self._integers(ids).astype(np.float32).reshape(ids.size, -1, len(self._signs))
        rows: Array = (groups @ self._signs).reshape(*ids.shape, -1)
        rows *= self._gains
        rows *= self._scales[ids][..., None]
        rows += self._mean
        return rows


def _head_columns(bundle: Bundle) -> Rows:
    """A column is scattered through the whole head, so it is read from a copy that lies by rows."""
    head = bundle.index()[f"{HEAD}.weight"]
    if head.length > _MOST_IN_MEMORY:
        facts = bundle.manifest.files[bundle.manifest.weights_file], head
        with contextlib.suppress(WriteError, OSError):
            index = copies.kept(
                "rows",
                facts,
                lambda: [(HEAD, copies.by_output(bundle.tensor(head), head.shape[0]))],
            )
            return _RowsOnDisk(copies.folder(), index[HEAD])
    return bundle.tensor(head).T.__getitem__


class _RowsOnDisk:
    def __init__(self, folder: Path, table: Stored) -> None:
        self._table, self._size = table, table.length // table.shape[0]
        self._file = (folder / table.file).open("rb", buffering=0)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def __call__(self, ids: Array) -> Array:
        rows = b"".join(map(self._read, ids.ravel().tolist()))
        return np.frombuffer(rows, self._table.dtype).reshape(*ids.shape, self._table.shape[1])

    def _read(self, token: int) -> bytes:
        offset = self._table.offset + token * self._size
        if sys.platform != "win32":  # forked workers share the file's position
            return os.pread(self._file.fileno(), self._size, offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.read(self._size)
