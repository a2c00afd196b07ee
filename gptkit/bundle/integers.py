"""How int8 and int4 tensors are stored: what the quantiser and the graphs must agree on."""

import math
from typing import NamedTuple

import numpy as np

from gptkit.base.arrays import Array

INT4_BLOCK = 64
MIXED_GROUP = 32


class Fold(NamedTuple):
    """A folded norm gives (x - mean) / spread for its true output x. Both are stored with it."""

    mean: Array
    spread: Array

    def undo(self, folded: Array) -> Array:
        true: Array = folded * self.spread + self.mean
        return true


def mixer(width: int) -> Array:
    """An orthogonal Hadamard matrix, which spreads an outlier over a group of up to 32 channels."""
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < math.gcd(width, MIXED_GROUP):
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix / math.sqrt(len(matrix))
