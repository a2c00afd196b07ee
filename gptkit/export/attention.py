"""Attention, in the three forms that the graphs need. Each declares its own inputs and cache."""

import numpy as np
from numpy.typing import DTypeLike

from gptkit.bundle import Tensor, masked_score
from gptkit.config import Config
from gptkit.export.builder import MICROSOFT, Builder, Shape, Value

BATCH, TOKENS = "batch_size", "sequence_length"  # the names that optimum looks for
_PAST, _TOTAL = "past_sequence_length", "total_length"


class Attention:
    """Maps packed queries, keys and values [batch, tokens, 3 width] to [batch, tokens, width]."""

    def __init__(self, g: Builder, config: Config, dtype: DTypeLike, tokens: Shape) -> None:
        self.g, self.config, self.dtype, self.tokens = g, config, dtype, tokens

    def __call__(self, layer: int, packed: Value) -> Value:
        raise NotImplementedError

    def _past(self, layer: int, length: int | str) -> list[Value]:
        return [self.g.input(name, self.dtype, self._cache(length)) for name in Tensor.past(layer)]

    def _present(self, layer: int, values: list[Value], length: int | str) -> None:
        for name, value in zip(Tensor.present(layer), values, strict=True):
            self.g.output(name, value, self.dtype, self._cache(length))

    def _cache(self, length: int | str) -> Shape:
        return self.tokens[0], self.config.n_head, length, self.config.head_size


class FusedAttention(Attention):
    """One operator, which writes the cache in place. Rows are padded on the right."""

    def __init__(self, g: Builder, config: Config, dtype: DTypeLike, tokens: Shape) -> None:
        super().__init__(g, config, dtype, tokens)
        self._lengths = (
            g.input(Tensor.LAST_POSITIONS, np.int32, [BATCH]),
            g.input(Tensor.TOTAL_LENGTH, np.int32, [1]),
        )

    def __call__(self, layer: int, packed: Value) -> Value:
        attended, *present = self.g.ops(
            3,
            "GroupQueryAttention",
            *(packed, "", "", *self._past(layer, _PAST), *self._lengths),
            domain=MICROSOFT,
            num_heads=self.config.n_head,
            kv_num_heads=self.config.n_head,
            scale=self.config.attention_scale(layer),
        )
        self._present(layer, present, _TOTAL)
        return attended


class PortableAttention(Attention):
    """Standard operators, driven by `attention_mask`. The cache grows by concatenation."""

    def __init__(self, g: Builder, config: Config, dtype: DTypeLike, tokens: Shape) -> None:
        super().__init__(g, config, dtype, tokens)
        self._bias = self._make_bias()

    def __call__(self, layer: int, packed: Value) -> Value:
        g, config = self.g, self.config
        heads = g.op("Reshape", packed, self._reshaped(3 * config.n_head, config.head_size))
        heads = g.op("Transpose", heads, perm=[0, 2, 1, 3])
        query, *new = g.ops(3, "Split", heads, g.constant([config.n_head] * 3), axis=1)
        keys, values = self._extend_cache(layer, new)
        query = g.op("Mul", query, g.constant(config.attention_scale(layer), self.dtype))
        scores = g.op("MatMul", query, g.op("Transpose", keys, perm=[0, 1, 3, 2]))
        pattern = g.op("Softmax", g.op("Add", scores, self._bias), axis=-1)
        attended = g.op("Transpose", self._mix(layer, pattern, values), perm=[0, 2, 1, 3])
        return g.op("Reshape", attended, self._reshaped(config.n_embd))

    def _make_bias(self) -> Value:
        """[batch, 1, tokens, total]: 0 where a token may look, and very low elsewhere."""
        g = self.g
        mask = g.input(Tensor.ATTENTION_MASK, np.int64, [BATCH, _TOTAL])
        total, tokens = (
            g.op("Gather", g.op("Shape", value), g.constant(1))
            for value in (mask, Tensor.INPUT_IDS)
        )
        slots = g.op("Range", g.constant(0), total, g.constant(1))
        own_slots = g.op("Range", g.op("Sub", total, tokens), total, g.constant(1))
        earlier = g.op("LessOrEqual", slots, g.op("Unsqueeze", own_slots, g.constant([1])))
        real = g.op("Greater", g.op("Unsqueeze", mask, g.constant([1, 2])), g.constant(0))
        seen, hidden = (g.constant(score, self.dtype) for score in (0, masked_score(self.dtype)))
        return g.op("Where", g.op("And", earlier, real), seen, hidden)

    def _reshaped(self, *last_axes: int) -> Value:
        return self.g.constant([0, 0, *last_axes])  # 0 keeps an axis as it is

    def _extend_cache(self, layer: int, new: list[Value]) -> list[Value]:
        whole = self._append(self._past(layer, _PAST), new)
        self._present(layer, whole, _TOTAL)
        return whole

    def _append(self, past: list[Value], new: list[Value]) -> list[Value]:
        return [self.g.op("Concat", *pair, axis=2) for pair in zip(past, new, strict=True)]

    def _mix(self, layer: int, pattern: Value, values: Value) -> Value:
        return self.g.op("MatMul", pattern, values)


class ProbeAttention(PortableAttention):
    """Also returns the attention maps, and takes a gain for each head."""

    def _mix(self, layer: int, pattern: Value, values: Value) -> Value:
        g, heads = self.g, self.config.n_head
        g.output(Tensor.attention(layer), pattern, self.dtype, [BATCH, heads, TOKENS, _TOTAL])
        gain = g.input(Tensor.head_gain(layer), self.dtype, [BATCH, heads, 1, 1])
        return g.op("Mul", super()._mix(layer, pattern, values), gain)


class StaticAttention(PortableAttention):
    """Fixed shapes. The host makes the mask, and stores the new keys and values itself."""

    def _make_bias(self) -> Value:
        count = int(self.tokens[1])
        shape = [1, 1, count, self.config.n_positions + count]
        return self.g.input(Tensor.ATTENTION_BIAS, self.dtype, shape)

    def _reshaped(self, *last_axes: int) -> Value:
        return self.g.constant([*map(int, self.tokens), *last_axes])

    def _extend_cache(self, layer: int, new: list[Value]) -> list[Value]:
        self._present(layer, new, self.tokens[1])
        return self._append(self._past(layer, self.config.n_positions), new)
