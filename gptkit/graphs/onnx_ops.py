"""The block's operations as ONNX operators."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gptkit.architecture import activations
from gptkit.architecture.block import unpack
from gptkit.architecture.ops import Ops
from gptkit.bundle.layout import ROTARY
from gptkit.graphs.builder import Shape, Value
from gptkit.graphs.kernels import FloatKernels
from gptkit.graphs.past import PASTS, FusedPast
from gptkit.graphs.spec import Form, Tensor, always_captured

_AFTER_ATTENTION = ("hook_z", "hook_result")

# Past this, fp16 skips whole numbers. A softmax in fp32 would not help: rounding the queries and
# the keys has already moved the scores as far.
MAX_FP16_SCORE = 2048


class OnnxOps(Ops[Value]):
    def __init__(self, kernels: FloatKernels) -> None:
        self.g, self.config, self.graph = kernels.g, kernels.config, kernels.graph
        self.kernels, self.dtype = kernels, kernels.dtype
        self.past = PASTS[self.graph.form](self.g, self.config, self.graph, self.dtype)
        self.chooses_rows = self.graph.form in (Form.FUSED, Form.PORTABLE)
        self._rows = self.past.tokens  # the first two axes of the values now being computed
        self._z = self._parts = ""  # what `linear_by_head` last took and gave

    def tap(self, activation: str, x: Value) -> Value:
        g, norm = self.g, activations.norm_of(activation)
        if norm and not self.is_tapped(activation):
            return x
        if not norm or f"{norm}.spread" not in g.stored:
            return self._tap(activation, x)
        # The norm is folded. Only an edit's change goes back, so that looking changes no bit.
        mean, spread = g.weight(f"{norm}.mean"), g.weight(f"{norm}.spread")
        true = g.op("Add", g.op("Mul", x, spread), mean)
        edited = self._tap(activation, true)
        if edited == true:
            return x
        return g.op("Add", x, g.op("Div", g.op("Sub", edited, true), spread))

    def _tap(self, activation: str, x: Value) -> Value:
        g, shape = self.g, self._shape(activation)
        if self.dtype == np.float16 and activation.endswith(activations.SCORES):
            pattern = activation.replace(activations.SCORES, activations.PATTERN)
            if self.is_tapped(activation) or self.is_tapped(pattern):
                x = self._nan_if_too_coarse(x, activations.window_of(self.config, activation))
        if activation in self.graph.edited:
            keep, add = Tensor.edit(activation)
            kept = g.op("Where", g.input(keep, bool, shape), x, g.constant(0, self.dtype))
            x = g.op("Add", kept, g.input(add, self.dtype, shape))
        if activation in self.graph.hooked:  # `stages.py` cuts the graph between these two nodes
            g.output(Tensor.TO_HOOK + activation, g.op("Identity", x), self.dtype, shape)
            x = g.op("Identity", g.input(Tensor.FROM_HOOK + activation, self.dtype, shape))
        name = always_captured(self.config).get(activation)
        if name == Tensor.FINAL_RESIDUAL and self.graph.form is Form.STANDARD:
            return x
        if name or activation in self.graph.captured:
            g.output(name or activation, x, self.dtype, shape)
        return x

    def is_tapped(self, activation: str) -> bool:
        return activation in self.graph.tapped

    def narrow(self, x: Value) -> Value:
        if not self.chooses_rows:
            return x
        self._rows = ("state_batch", "state_count")
        chosen = self.g.input(Tensor.STATE_ROWS, np.int64, self._rows)
        return self.g.op("Gather", self.g.op("Flatten", x, axis=2), chosen)

    def attend_at_once(self, layer: int, packed: Value) -> Value | None:
        here = (name for name in self.graph.tapped if name.startswith(f"blocks.{layer}.attn."))
        sealed = all(name.endswith(_AFTER_ATTENTION) for name in here)
        if not (sealed and isinstance(self.past, FusedPast)):
            return None
        qkv = unpack(self, layer, packed) if self.config.qk_norm else (packed, "", "")
        return self.past.attend(layer, qkv)

    def embed_tokens(self, ids: Value) -> Value:
        return self.kernels.embed("wte", ids)

    def embed_positions(self) -> Value:
        return self.kernels.embed("wpe", self._positions)

    def add(self, a: Value, b: Value) -> Value:
        return self.g.op("Add", a, b)

    def multiply(self, a: Value, b: Value) -> Value:
        return self.g.op("Mul", a, b)

    def split(self, x: Value, widths: Sequence[int]) -> Sequence[Value]:
        return self.g.split(x, widths)

    def norm(self, name: str, x: Value) -> Value:
        return self.kernels.norm(name, x)

    def norm_heads(self, name: str, x: Value, heads: int) -> Value:
        g, size = self.g, self.config.head_size
        return g.reshape(self.norm(name, g.reshape(x, 0, 0, heads, size)), 0, 0, heads * size)

    def linear(self, name: str, x: Value) -> Value:
        return self.kernels.linear(name, x)

    def activate(self, x: Value) -> Value:
        g, kind = self.g, self.config.activation
        if kind == "relu":
            return g.op("Relu", x)
        if kind == "silu":
            return g.op("Mul", x, g.op("Sigmoid", x))
        return g.op("Gelu", x, approximate="none" if kind == "gelu_erf" else "tanh")

    def rotate(self, x: Value, heads: int) -> Value:
        assert self.config.rotary
        g, size, half = self.g, self.config.head_size, self.config.rotary.size // 2
        widths = [width for width in (half, half, size - 2 * half) if width]
        a, b, *rest = g.split(g.reshape(x, 0, 0, heads, size), widths)
        cos, sin = self._angles
        first = g.op("Sub", g.op("Mul", a, cos), g.op("Mul", b, sin))
        second = g.op("Add", g.op("Mul", b, cos), g.op("Mul", a, sin))
        return g.reshape(g.op("Concat", first, second, *rest, axis=-1), 0, 0, heads * size)

    def remember(self, layer: int, k: Value, v: Value) -> tuple[Value, Value]:
        new = [self._heads_first(x, self.config.n_kv_head) for x in (k, v)]
        keys, values = self.past.extend(layer, new)
        return keys, values

    def scores(self, q: Value, keys: Value, scale: float) -> Value:
        g = self.g
        q = g.op("Mul", self._heads_first(q, self.config.n_head), g.constant(scale, self.dtype))
        return self._product_by_head(q, g.op("Transpose", keys, perm=[0, 1, 3, 2]))

    def causal_softmax(self, scores: Value, window: int | None) -> Value:
        return self.g.op("Softmax", self.g.op("Add", scores, self.past.bias(window)), axis=-1)

    def mix(self, pattern: Value, values: Value) -> Value:
        z = self.g.op("Transpose", self._product_by_head(pattern, values), perm=[0, 2, 1, 3])
        return self.g.reshape(z, 0, 0, self.config.n_head * self.config.head_size)

    def linear_by_head(self, name: str, z: Value) -> Value:
        # A copy of z for each head, with the others at zero, suits every precision's kernel.
        g, config = self.g, self.config
        own = g.constant(np.repeat(np.eye(config.n_head), config.head_size, axis=1), self.dtype)
        apart = g.op("Mul", g.op("Unsqueeze", z, g.constant([2])), own)
        self._z, self._parts = z, self.kernels.linear(name, apart, bias=False)
        return self._parts

    def sum_heads(self, name: str, parts: Value) -> Value:
        """The plain product, plus what the edits changed: each part alone is rounded otherwise."""
        g, plain = self.g, self.linear(name, self._z)
        if parts == self._parts:
            return plain
        change = g.op("ReduceSum", g.op("Sub", parts, self._parts), g.constant([2]), keepdims=0)
        return g.op("Add", plain, change)

    @property
    def _positions(self) -> Value:
        return self.g.input(Tensor.POSITION_IDS, np.int64, self.past.tokens)

    @cached_property
    def _angles(self) -> list[Value]:
        """Cosines and sines: [batch, tokens, 1, pairs]."""
        rows = (self.kernels.look_up(table, self._positions) for table in ROTARY)
        return [self.g.reshape(part, 0, 0, 1, -1) for part in rows]

    def _nan_if_too_coarse(self, scores: Value, window: int | None) -> Value:
        """So that a map which fp16 cannot hold is an error, and not wrong numbers."""
        g = self.g
        too_large = g.op("Greater", g.op("Abs", scores), g.constant(MAX_FP16_SCORE, self.dtype))
        seen = g.op("GreaterOrEqual", self.past.bias(window), g.constant(0, self.dtype))
        return g.op("Where", g.op("And", too_large, seen), g.constant(np.nan, self.dtype), scores)

    def _heads_first(self, x: Value, heads: int) -> Value:
        apart = self.g.reshape(x, 0, 0, heads, self.config.head_size)
        return self.g.op("Transpose", apart, perm=[0, 2, 1, 3])

    def _product_by_head(self, x: Value, shared: Value) -> Value:
        """[batch, heads, t, a] times [batch, key heads, a, b], with no copy for each head."""
        g, config = self.g, self.config
        if config.n_kv_head == config.n_head:
            return g.op("MatMul", x, shared)
        product = g.op("MatMul", g.reshape(x, 0, config.n_kv_head, -1, 0), shared)
        return g.reshape(product, 0, config.n_head, -1, 0)

    def _shape(self, activation: str) -> Shape:
        own = activations.features(self.config)[activation]
        if activations.is_map(activation):
            return self._rows[0], *own, self._rows[1], None
        return *self._rows, *(own if activation.endswith("hook_result") else [math.prod(own)])
