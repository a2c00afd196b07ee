"""How each form of graph sees earlier tokens. Each declares its own inputs and outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from gptkit.architecture.config import Config
from gptkit.bundle.layout import ROTARY
from gptkit.graphs.builder import MICROSOFT, Builder, Shape, Value
from gptkit.graphs.spec import Form, Graph, Tensor, masked_score

BATCH, TOKENS = "batch_size", "sequence_length"  # the names that optimum looks for
_PAST, _TOTAL = "past_sequence_length", "total_length"


class Past(ABC):
    """Keys and values are [batch, key heads, tokens, head size]."""

    def __init__(self, g: Builder, config: Config, graph: Graph, dtype: DTypeLike) -> None:
        self.g, self.config, self.graph, self.dtype = g, config, graph, dtype
        self.tokens: Shape = (1, graph.tokens) if graph.tokens else (BATCH, TOKENS)
        self.bias: Callable[[int | None], Value] = cache(self._bias)  # blocks share it

    @abstractmethod
    def extend(self, layer: int, new: list[Value]) -> list[Value]:
        """All keys and values so far, given those of this pass."""

    @abstractmethod
    def _bias(self, window: int | None) -> Value:
        """[batch, 1, tokens, all tokens]: 0 where a token may look, and very low elsewhere."""

    def _past(self, layer: int, length: int | str) -> list[Value]:
        return [self.g.input(name, self.dtype, self._shape(length)) for name in Tensor.past(layer)]

    def _present(self, layer: int, values: list[Value], length: int | str) -> None:
        for name, value in zip(Tensor.present(layer), values, strict=True):
            self.g.output(name, value, self.dtype, self._shape(length))

    def _shape(self, length: int | str) -> Shape:
        return self.tokens[0], self.config.n_kv_head, length, self.config.head_size

    def _append(self, past: list[Value], new: list[Value]) -> list[Value]:
        return [self.g.op("Concat", *pair, axis=2) for pair in zip(past, new, strict=True)]


class GrowingPast(Past):
    """The caller feeds back a longer cache at each pass, and masks its padding."""

    def extend(self, layer: int, new: list[Value]) -> list[Value]:
        whole = self._append(self._past(layer, _PAST), new)
        self._present(layer, whole, _TOTAL)
        return whole

    def _bias(self, window: int | None) -> Value:
        g = self.g
        mask = g.input(Tensor.ATTENTION_MASK, np.int64, [BATCH, _TOTAL])
        total, tokens = (
            g.op("Gather", g.op("Shape", value), g.constant(1))
            for value in (mask, Tensor.INPUT_IDS)
        )
        places = g.op("Range", g.constant(0), total, g.constant(1))
        own_places = g.op("Range", g.op("Sub", total, tokens), total, g.constant(1))
        earlier = g.op("LessOrEqual", places, g.op("Unsqueeze", own_places, g.constant([1])))
        real = g.op("Greater", g.op("Unsqueeze", mask, g.constant([1, 2])), g.constant(0))
        visible = g.op("And", earlier, real)
        if window:  # padding takes up none of it
            counts = g.op("CumSum", mask, g.constant(1))
            own = g.op("Unsqueeze", g.op("Gather", counts, own_places, axis=1), g.constant([1, 3]))
            distances = g.op("Sub", own, g.op("Unsqueeze", counts, g.constant([1, 2])))
            visible = g.op("And", visible, g.op("Less", distances, g.constant(window)))
        seen, hidden = (g.constant(score, self.dtype) for score in (0, masked_score(self.dtype)))
        return g.op("Where", visible, seen, hidden)


class SlotPast(Past):
    """One buffer is bound as both past and present, and written in place at each position."""

    def extend(self, layer: int, new: list[Value]) -> list[Value]:
        g = self.g
        places = g.input(Tensor.CACHE_PLACES, np.int64, [BATCH, self.config.n_kv_head, TOKENS, 3])
        pairs = zip(self._past(layer, _PAST), new, strict=True)
        whole = [g.op("ScatterND", past, places, own) for past, own in pairs]
        self._present(layer, whole, _PAST)
        start, axis = g.constant([0], np.int32), g.constant([2], np.int32)
        return [g.op("Slice", part, start, self._total, axis) for part in whole]

    def _bias(self, window: int | None) -> Value:
        return self.g.input(Tensor.bias(window), self.dtype, [BATCH, 1, TOKENS, _TOTAL])

    @property
    def _total(self) -> Value:
        return self.g.input(Tensor.TOTAL_LENGTH, np.int32, [1])


class FusedPast(SlotPast):
    """The same buffer, so a block with a tap inside its attention can use standard operators."""

    def attend(self, layer: int, qkv: Sequence[Value]) -> Value:
        """The whole of attention. The first of the three may hold them all, side by side."""
        g, config, window = self.g, self.config, self.config.window(layer)
        lengths = g.input(Tensor.LAST_POSITIONS, np.int32, [BATCH]), self._total
        tables = map(g.weight, ROTARY if config.rotary else ())
        z, *present = g.ops(
            3,
            "GroupQueryAttention",
            *(*qkv, *self._past(layer, _PAST), *lengths, *tables),
            domain=MICROSOFT,
            num_heads=config.n_head,
            kv_num_heads=config.n_kv_head,
            scale=config.attention_scale(layer),
            do_rotary=int(bool(config.rotary)),
            local_window_size=window,
        )
        self._present(layer, present, _TOTAL)
        return z


class StaticPast(Past):
    """Fixed shapes. The host makes the mask, and stores the new keys and values itself."""

    def extend(self, layer: int, new: list[Value]) -> list[Value]:
        self._present(layer, new, self.graph.tokens)
        return self._append(self._past(layer, self.graph.capacity), new)

    def _bias(self, window: int | None) -> Value:
        shape = [1, 1, self.graph.tokens, self.graph.capacity + self.graph.tokens]
        return self.g.input(Tensor.bias(window), self.dtype, shape)


PASTS: dict[Form, type[Past]] = {
    Form.STANDARD: GrowingPast,
    Form.PORTABLE: SlotPast,
    Form.FUSED: FusedPast,
    Form.STATIC: StaticPast,
}
