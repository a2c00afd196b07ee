"""A gradient inside the MLP, left as the product that would give it.

Between its two linear layers the MLP only scales each neuron, by an amount that depends on the
position. So at one position all of it is a single matrix, [width, width]. With many rows to carry
back, making that matrix costs less than taking each row through the neurons.
"""

from dataclasses import dataclass, replace

import numpy as np

from gptkit.architecture.config import Config
from gptkit.base.arrays import Array
from gptkit.base.parallel import on_each_core


def pays_off(config: Config, rows: int) -> bool:
    """Whether `rows` take fewer multiplications this way."""
    width, inner = config.n_embd, config.n_inner
    return (inner + rows) * width < rows * inner * (2 + config.gated)


@dataclass(frozen=True, eq=False)
class Product:
    """(rows @ matrix) * scale. A scale of twice the neurons stands for two, side by side."""

    rows: Array  # [rows, t, width]
    matrix: Array  # [width, neurons]
    scale: Array | float = 1.0  # [1, t, neurons]

    def __mul__(self, factor: Array) -> "Product":
        return replace(self, scale=self.scale * factor)

    def beside(self, *others: "Product") -> "Product":
        """Joined along the last axis with others that differ only in their scale."""
        return replace(self, scale=np.concatenate([one.scale for one in (self, *others)], -1))

    def through(self, second: Array) -> Array:
        """self @ second: [rows, t, width]"""
        width, neurons = self.matrix.shape
        parts = second.T.reshape(width, -1, neurons)  # as the weights lie in memory
        scales, out = np.asarray(self.scale)[0], np.empty_like(self.rows)

        def at(position: int) -> None:
            scaled = np.einsum("wpn,pn->wn", parts, scales[position].reshape(-1, neurons))
            np.matmul(self.rows[:, position], self.matrix @ scaled.T, out=out[:, position])

        list(on_each_core(at, range(len(scales))))
        return out
