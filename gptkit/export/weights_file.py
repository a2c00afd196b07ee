"""The file of external weights that a bundle's graphs share, written a tensor at a time."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gptkit.arrays import Array

# ONNX Runtime maps the file, and its kernels read whole cache lines.
_ALIGNMENT = 64


@dataclass(frozen=True)
class Stored:
    """Where a tensor lies."""

    file: str  # relative to the graph
    offset: int
    length: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class WeightsFile:
    """Appends tensors to an open file, and remembers where."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.tensors: dict[str, Stored] = {}

    def add(self, name: str, tensor: Array) -> None:
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        self.tensors[name] = Stored(
            Path(self._file.name).name, self._file.tell(), tensor.nbytes, tensor.dtype, tensor.shape
        )
        self._file.write(np.ascontiguousarray(tensor).data)
