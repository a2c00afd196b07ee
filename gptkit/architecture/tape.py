"""The block in NumPy, with a record of each operation, so that gradients can flow back.

A gradient has its value's shape, with two differences. Over a batch of one it may have many rows,
one for each cotangent. And it covers only the positions from `first` on: attention is causal, so
gradients flow only to earlier positions, and those before the first that is wanted are not needed.
"""

import math
from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, ndtr

from gptkit.architecture.config import Config
from gptkit.architecture.numpy_ops import NumpyOps
from gptkit.architecture.product import Product, pays_off
from gptkit.base.arrays import Array, Weights
from gptkit.base.parallel import on_each_core

# Enough for the matrix products to run at full speed, and few enough to stay in the cache.
VECTORS_AT_ONCE = 1024


class _Step(NamedTuple):
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    back: Callable[..., Sequence[Any]]  # the outputs' gradients -> the inputs'
    activation: str | None = None


class Tape(NumpyOps):
    """For `length` tokens. What a plain pass goes without is computed only if it is `wanted`."""

    def __init__(
        self,
        config: Config,
        weights: Weights,
        length: int,
        first: int = 0,
        wanted: Container[str] = (),
    ) -> None:
        super().__init__(config, weights, range(length))
        self._wanted = wanted
        self._steps: list[_Step] = []
        self._late = slice(first, None)
        self._mlp_start = 0  # in `_steps`
        self._skips_neurons = False

    def pull_back(self, output: Array, gradient: Array) -> Iterator[tuple[str, Array]]:
        """Each activation's name and gradient, from the last back, given that of `output`."""
        return _undo(self._steps, {id(output): gradient})

    def pull_through(self, output: Array, rows: Array) -> None:
        """On a tape of one block, turn many gradients of `output` into its input's, in place."""
        gradients, steps = {id(output): rows}, self._steps
        self._skips_neurons = pays_off(self.config, len(rows))
        if self._skips_neurons:  # then the MLP takes all the rows together
            list(_undo(steps[self._mlp_start :], gradients))
            steps = steps[: self._mlp_start]

        def finish(part: slice) -> None:
            some = {key: gradient[part] for key, gradient in gradients.items()}
            deque(_undo(steps, some), maxlen=0)
            (rows[part],) = some.values()

        size = max(1, VECTORS_AT_ONCE // rows.shape[1])
        list(on_each_core(finish, (slice(at, at + size) for at in range(0, len(rows), size))))

    def tap(self, activation: str, x: Array) -> Array:
        tapped = x.view()
        self._steps.append(_Step([x], [tapped], lambda d: [d], activation))
        return tapped

    def is_tapped(self, activation: str) -> bool:
        return activation in self._wanted

    def add(self, a: Array, b: Array) -> Array:
        return self._record([a, b], super().add(a, b), lambda d: [d, d])

    def multiply(self, a: Array, b: Array) -> Array:
        late = self._late
        return self._record([a, b], a * b, lambda d: [d * b[:, late], d * a[:, late]])

    def split(self, x: Array, widths: Sequence[int]) -> Sequence[Array]:
        parts = super().split(x, widths)

        def back(*d: Any) -> list[Array | Product]:
            return [d[0].beside(*d[1:]) if isinstance(d[0], Product) else np.concatenate(d, -1)]

        self._steps.append(_Step([x], parts, back))
        return parts

    def norm(self, name: str, x: Array) -> Array:
        back = self._back_through_norm(name, x)
        return self._record([x], super().norm(name, x), lambda d: [back(d)])

    def norm_heads(self, name: str, x: Array, heads: int) -> Array:
        through = self._back_through_norm(name, x.reshape(*x.shape[:-1], heads, -1))

        def back(d: Array) -> list[Array]:
            return [through(d.reshape(*d.shape[:-1], heads, -1)).reshape(d.shape)]

        return self._record([x], super().norm_heads(name, x, heads), back)

    def _back_through_norm(self, name: str, x: Array) -> Callable[[Array], Array]:
        unit, deviation = self.standardise(x[:, self._late])
        gain = self.weights[f"{name}.weight"] / deviation
        # The norm is blind to a change along these: [batch, t, ..., 1 or 2, width].
        blind = np.stack([unit] if self.config.rms_norm else [unit, np.ones_like(unit)], -2)
        share = blind / unit.shape[-1]

        def back(d: Array) -> Array:
            d = d * gain
            d -= np.einsum("...n,...nw->...w", np.vecdot(d[..., None, :], share), blind)
            return d

        return back

    def linear(self, name: str, x: Array) -> Array:
        matrix = self.weights[f"{name}.weight"].T
        if name.endswith("mlp.c_fc"):
            self._mlp_start = len(self._steps)

        def back(d: Array | Product) -> list[Array | Product]:
            if isinstance(d, Product):
                return [d.through(matrix)]
            if self._skips_neurons and name.endswith("mlp.c_proj"):
                return [Product(d, matrix)]
            return [(d.reshape(-1, d.shape[-1]) @ matrix).reshape(*d.shape[:-1], -1)]

        return self._record([x], super().linear(name, x), back)

    def activate(self, x: Array) -> Array:
        slope = _slope(self.config.activation, x[:, self._late])
        return self._record([x], super().activate(x), lambda d: [d * slope])

    def rotate(self, x: Array, heads: int) -> Array:
        turned_back = NumpyOps(self.config, self.weights, (-self.positions[self._late]).tolist())
        return self._record([x], super().rotate(x, heads), lambda d: [turned_back.rotate(d, heads)])

    def remember(self, layer: int, k: Array, v: Array) -> tuple[Array, Array]:
        both = super().remember(layer, k, v)
        self._steps.append(_Step([k, v], both, lambda *d: [self.side_by_side(one) for one in d]))
        return both

    def scores(self, q: Array, keys: Array, scale: float) -> Array:
        queries = self.heads_first(q[:, self._late] * scale)
        all_keys = self.for_each_head(keys) * scale

        def back(d: Array) -> list[Array]:
            d_keys = self._for_key_heads(_by_head(d[..., self._late].mT, queries))
            return [self.side_by_side(_by_head(d, all_keys)), d_keys]

        return self._record([q, keys], super().scores(q, keys, scale), back)

    def causal_softmax(self, scores: Array, window: int | None) -> Array:
        pattern = super().causal_softmax(scores, window)
        late = pattern[:, :, self._late]

        def back(d: Array) -> list[Array]:
            d = d - np.einsum("...s,...s->...", d, late)[..., None]
            d *= late
            return [d]

        return self._record([scores], pattern, back)

    def mix(self, pattern: Array, values: Array) -> Array:
        weighting = np.ascontiguousarray(pattern[:, :, self._late, self._late].mT)
        all_values = np.ascontiguousarray(self.for_each_head(values).mT)

        def back(d: Array) -> list[Array]:
            d = self.heads_first(d)
            return [d @ all_values, self._for_key_heads(_by_head(weighting, d))]

        return self._record([pattern, values], super().mix(pattern, values), back)

    def linear_by_head(self, name: str, z: Array) -> Array:
        matrix = self.weights[f"{name}.weight"]
        by_head = matrix.reshape(self.config.n_head, -1, matrix.shape[1]).mT

        def back(d: Array) -> list[Array]:
            return [self.side_by_side(_by_head(d.swapaxes(-2, -3), by_head))]

        return self._record([z], super().linear_by_head(name, z), back)

    def sum_heads(self, name: str, parts: Array) -> Array:
        def back(d: Array) -> list[Array]:
            return [np.repeat(d[..., None, :], self.config.n_head, axis=-2)]

        return self._record([parts], super().sum_heads(name, parts), back)

    def _for_key_heads(self, d: Array) -> Array:
        """The gradient through `for_each_head`."""
        group = self.config.n_head // self.config.n_kv_head
        return d if group == 1 else d.reshape(*d.shape[:-3], -1, group, *d.shape[-2:]).sum(-3)

    def _record(
        self, inputs: Sequence[Array], output: Array, back: Callable[[Any], Sequence[Any]]
    ) -> Array:
        self._steps.append(_Step(inputs, [output], back))
        return output


def tape_size(config: Config, tokens: int) -> int:
    """About how many numbers a tape of the whole model holds, for one text."""
    heads = config.n_head * config.head_size
    a_token = 12 * config.n_embd + 7 * heads + 5 * config.n_inner + 3 * config.n_head * tokens
    if config.qk_norm:
        a_token += 4 * (heads + config.n_kv_head * config.head_size)
    return config.n_layer * tokens * a_token


def _undo(steps: Sequence[_Step], gradients: dict[int, Any]) -> Iterator[tuple[str, Array]]:
    """Move `gradients`, by the ids of their values, back over `steps`, yielding each tap's."""
    for step in reversed(steps):
        if id(step.outputs[0]) not in gradients:
            continue
        given = [gradients.pop(id(value)) for value in step.outputs]
        if step.activation:
            yield step.activation, given[0]
        for value, part in zip(step.inputs, step.back(*given), strict=True):
            gradients[id(value)] = gradients[id(value)] + part if id(value) in gradients else part


def _by_head(a: Array, b: Array) -> Array:
    """a @ b, [..., heads, t, head size], laid out so that `side_by_side` copies nothing."""
    *batch, heads = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    out = np.empty((*batch, a.shape[-2], heads, b.shape[-1]), np.result_type(a, b))
    product: Array = np.matmul(a, b, out=out.swapaxes(-2, -3))
    return product


def _slope(activation: str, x: Array) -> Array:
    """The derivative of the MLP's non-linearity."""
    slope: Array
    if activation == "relu":
        slope = (x > 0).astype(x.dtype)
    elif activation == "silu":
        slope = expit(x) * (1 + x * expit(-x))
    elif activation == "gelu_tanh":
        scale, cubic = math.sqrt(2 / math.pi), 0.044715
        tanh = np.tanh(scale * (x + cubic * x * x * x))
        slope = 0.5 * (1 + tanh + x * (1 - tanh * tanh) * scale * (1 + 3 * cubic * x * x))
    else:
        slope = ndtr(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    return slope
