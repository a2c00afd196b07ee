"""The tokens' vectors, without the rows that pad the vocabulary, and directions among them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.format import open_memmap

from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.files.paths import at_home
from gptkit.runtime.model import Model
from gptkit.runtime.states import checked_states


@dataclass(frozen=True, eq=False)
class Nearest:
    """The nearest first."""

    rows: Array
    cosines: Array


def embedding(model: Model) -> Array:
    """[vocab, width], before positions are added."""
    return model.bundle.weights()["wte.weight"][: model.tokenizer.size]


def unembedding(model: Model) -> Array:
    """W_U: [vocab, width]. It is the embedding itself in a tied model."""
    return model.bundle.weights()[model.config.unembedding][: model.tokenizer.size]


def row_norms(matrix: Array) -> Array:
    """[rows, width] -> [rows], with no copy of the matrix."""
    norms: Array = np.sqrt(np.einsum("rw,rw->r", matrix, matrix, dtype=np.float64))
    return norms


def nearest(matrix: Array, vector: Array, count: int, skip: Sequence[int] = ()) -> Nearest:
    """Among the rows of matrix [rows, width], other than `skip`. A zero vector has cosine 0."""
    lengths = row_norms(matrix) * np.linalg.norm(vector)
    cosines = np.clip(matrix @ vector / np.where(lengths > 0, lengths, 1), -1, 1)
    order = np.argsort(-cosines, kind="stable")
    rows = order[~np.isin(order, skip)][:count]
    return Nearest(rows, cosines[rows])


def read_direction(model: Model, given: object) -> Array:
    """[width], of length 1: from a user's vector, or from the path of a `.npy` file."""
    if isinstance(given, str | os.PathLike):
        try:
            given = open_memmap(at_home(given), "r")
        except (OSError, ValueError, EOFError) as error:
            raise GptkitError(
                f"Cannot read {given} as an array saved by numpy.save: {error}"
            ) from None
    vector = checked_states(model.config, "A vector", given)
    if vector.size != model.config.n_embd:
        raise GptkitError(f"Give one vector. The shape given is {list(vector.shape)}.")
    if not vector.any():
        raise GptkitError("The vector is zero, so it has no direction.")
    exact = vector.ravel().astype(np.float64)  # a very short vector's squares vanish in float32
    direction: Array = (exact / np.linalg.norm(exact)).astype(np.float32)
    return direction
