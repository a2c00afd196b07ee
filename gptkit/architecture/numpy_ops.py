"""The block's operations in NumPy, for calibration, patching and gradients."""

import math
from collections.abc import Sequence

import numpy as np

from gptkit.architecture.config import Config
from gptkit.architecture.mask import visible
from gptkit.architecture.ops import Ops
from gptkit.base.arrays import Array, Weights


class NumpyOps(Ops[Array]):
    """For tokens at `positions` [t]. There is no cache unless a subclass's `remember` has one."""

    def __init__(self, config: Config, weights: Weights, positions: Sequence[int] = ()) -> None:
        self.config, self.weights, self.positions = config, weights, np.array(positions, np.int64)

    def embed_tokens(self, ids: Array) -> Array:
        return self.weights["wte.weight"][ids]

    def embed_positions(self) -> Array:
        return self.weights["wpe.weight"][self.positions]

    def add(self, a: Array, b: Array) -> Array:
        total: Array = a + b
        return total

    def multiply(self, a: Array, b: Array) -> Array:
        product: Array = a * b
        return product

    def split(self, x: Array, widths: Sequence[int]) -> Sequence[Array]:
        return np.split(x, np.cumsum(widths)[:-1], axis=-1)

    def norm(self, name: str, x: Array) -> Array:
        return self._normed(name, x)

    def norm_heads(self, name: str, x: Array, heads: int) -> Array:
        return self._normed(name, x.reshape(*x.shape[:-1], heads, -1)).reshape(x.shape)

    def standardise(self, x: Array) -> tuple[Array, Array]:
        """A norm before its gain and bias, and the deviation [..., 1] that it divided by."""
        if not self.config.rms_norm:
            x = x - x.mean(-1, keepdims=True)
        deviation = np.sqrt((x * x).mean(-1, keepdims=True) + self.config.layer_norm_epsilon)
        return x / deviation, deviation

    def linear(self, name: str, x: Array) -> Array:
        flat = x.reshape(-1, x.shape[-1]) @ self.weights[f"{name}.weight"]  # as one product
        return self._add_bias(name, flat).reshape(*x.shape[:-1], flat.shape[1])

    def activate(self, x: Array) -> Array:
        gate: Array
        match self.config.activation:
            case "relu":
                gate = x > 0
            case "silu":
                gate = 0.5 + 0.5 * np.tanh(x / 2)  # the sigmoid, in a form that cannot overflow
            case "gelu_tanh":
                gate = 0.5 + 0.5 * np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
            case _:
                from scipy.special import ndtr

                gate = ndtr(x)
        activated: Array = x * gate
        return activated

    def rotate(self, x: Array, heads: int) -> Array:
        assert self.config.rotary
        cos, sin = (table[:, None] for table in self.config.rotary.tables(self.positions))
        half = cos.shape[-1]
        a, b, rest = np.split(x.reshape(*x.shape[:-1], heads, -1), [half, 2 * half], axis=-1)
        return np.concatenate([a * cos - b * sin, b * cos + a * sin, rest], -1).reshape(x.shape)

    def remember(self, layer: int, k: Array, v: Array) -> tuple[Array, Array]:
        return self.heads_first(k), self.heads_first(v)

    def scores(self, q: Array, keys: Array, scale: float) -> Array:
        scores: Array = self.heads_first(q * scale) @ self.for_each_head(keys).mT
        return scores

    def causal_softmax(self, scores: Array, window: int | None) -> Array:
        seen = visible(self.positions, np.arange(scores.shape[-1]), window)
        pattern = np.where(seen, scores, -np.inf)
        pattern -= pattern.max(-1, keepdims=True)
        np.exp(pattern, out=pattern)
        pattern /= pattern.sum(-1, keepdims=True)
        return pattern

    def mix(self, pattern: Array, values: Array) -> Array:
        return self.side_by_side(pattern @ self.for_each_head(values))

    def linear_by_head(self, name: str, z: Array) -> Array:
        matrix = self.weights[f"{name}.weight"]
        parts: Array = self.heads_first(z) @ matrix.reshape(self.config.n_head, -1, matrix.shape[1])
        return parts.swapaxes(-2, -3)

    def sum_heads(self, name: str, parts: Array) -> Array:
        return self._add_bias(name, parts.sum(-2))

    def heads_first(self, x: Array) -> Array:
        """[..., t, heads * head size] -> [..., heads, t, head size]"""
        size = self.config.head_size
        return x.reshape(*x.shape[:-1], x.shape[-1] // size, size).swapaxes(-2, -3)

    def side_by_side(self, x: Array) -> Array:
        """Undo `heads_first`."""
        return x.swapaxes(-2, -3).reshape(*x.shape[:-3], x.shape[-2], -1)

    def for_each_head(self, x: Array) -> Array:
        """[..., key heads, s, head size] -> [..., heads, s, head size]"""
        group = self.config.n_head // self.config.n_kv_head
        return x if group == 1 else np.repeat(x, group, axis=-3)

    def _normed(self, name: str, x: Array) -> Array:
        unit, _ = self.standardise(x)
        return self._add_bias(name, unit * self.weights[f"{name}.weight"])

    def _add_bias(self, name: str, x: Array) -> Array:
        if f"{name}.bias" in self.weights:
            x += self.weights[f"{name}.bias"]
        return x
