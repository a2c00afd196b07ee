"""Run the block over instructions, which writes a program.

Every address that C will see is taken here, from a tensor whose type and shape have been checked.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from itertools import accumulate

import numpy as np

from gptkit.architecture import activations
from gptkit.architecture.block import transformer
from gptkit.architecture.config import Config
from gptkit.architecture.ops import Ops
from gptkit.base.arrays import Array
from gptkit.bundle.integers import MIXED_GROUP, Fold
from gptkit.bundle.layout import HEAD, HEAD_INPUT, MEAN_ROW, ROTARY, Ridge
from gptkit.runtime.backends.native.library import GROUP, PLANES, TILE, Operation, Rows, round_up
from gptkit.runtime.backends.native.packing import RIDGE, BadTensor, CheckedTensors
from gptkit.runtime.backends.native.program import Assembler, Program, Value

# The names of values that are no activations of the block.
HEAD_STATES, GIVEN_STATE, NEXT_STATE, RIDGE_LOGITS = "states", "given", "next", "logits"

_NOTHING = Value(-1, 0, 0)  # stands for what lies outside the arena


def trace_model(
    config: Config,
    packed: Mapping[str, Array],
    by_head: frozenset[str] = frozenset(),
    edited: frozenset[str] = frozenset(),
) -> Program:
    """`by_head` names each `hook_result` that is to be computed, and `edited` those to be used."""
    ops = Tracer(config, packed, by_head, edited)
    final = transformer(ops, _NOTHING)
    ops.head(final)
    return ops.code.finish()


def trace_ridge(config: Config, packed: Mapping[str, Array]) -> Program:
    """A final state and the token chosen from it -> a guess at the next state, and its logits."""
    ops, width = Tracer(config, packed), config.n_embd
    code, both = ops.code, ops.code.value(2 * width)
    state, halves = code.value(width), ops.split(both, [width, width])
    code.name(GIVEN_STATE, state)
    ops.affine(f"{RIDGE}state", state, halves[0])
    ops.affine(f"{RIDGE}token", ops.embed_tokens(_NOTHING), halves[1])
    step = ops.product(RIDGE + Ridge.STEP, both, code.value(width), biased=False)
    count = len(ops.tensor(RIDGE + Ridge.TOKENS, "int64", -1))
    logits = ops.product(RIDGE + Ridge.HEAD, step, code.value(count))
    code.name(NEXT_STATE, ops.affine(f"{RIDGE}next", step))
    code.name(RIDGE_LOGITS, logits)
    return code.finish()


class Tracer(Ops[Value]):
    def __init__(
        self,
        config: Config,
        packed: Mapping[str, Array],
        by_head: frozenset[str] = frozenset(),
        edited: frozenset[str] = frozenset(),
    ) -> None:
        self.config, self.code = config, Assembler()
        self.tensor = CheckedTensors(set(packed), packed.__getitem__)
        self._by_head, self._edited = by_head, edited
        self._layer, self._z, self._unedited = 0, _NOTHING, _NOTHING

    def tap(self, activation: str, x: Value) -> Value:
        norm, fold = activations.norm_of(activation), None
        if f"{norm}.spread" in self.tensor.names:
            fold = Fold(*(self.tensor.floats(f"{norm}.{part}", x.width) for part in Fold._fields))
        self.code.name(activation, x, fold)  # a map is the queries, to which its own memory belongs
        return x

    def is_tapped(self, activation: str) -> bool:
        return activation in self._by_head

    def narrow(self, x: Value) -> Value:
        self.code.rows = Rows.STATE
        return self._apply(Operation.GATHER, x)

    def embed_tokens(self, ids: Value) -> Value:
        vocab, width = self.config.vocab_size, self.config.n_embd
        y = self.code.value(width)
        if "wte.weight" in self.tensor.names:
            table = self.tensor("wte.weight", "float16", vocab, width)
            self.code.emit(Operation.TOKEN_ROW, y=y, inputs=width, weights=table)
            return y
        self.code.emit(Operation.HEAD_ROW, y=y, **self._head_fields)
        gains, mean = (self.tensor.floats(name, width) for name in ("wte.gains", MEAN_ROW))
        return self._apply(Operation.AFFINE, self._mixed(y), scale=gains, bias=mean)

    def embed_positions(self) -> Value:
        y = self.code.value(self.config.n_embd)
        table = self.tensor.floats("wpe.weight", self.config.n_positions, y.width)
        self.code.emit(Operation.POSITION_ROW, y=y, inputs=y.width, weights=table)
        return y

    def add(self, a: Value, b: Value) -> Value:
        return self._apply(Operation.ADD, a, other=b)

    def multiply(self, a: Value, b: Value) -> Value:
        return self._apply(Operation.MULTIPLY, a, other=b)

    def split(self, x: Value, widths: Sequence[int]) -> Sequence[Value]:
        starts = accumulate(widths, initial=x.start)
        return [Value(x.buffer, *part) for part in zip(starts, widths, strict=False)]

    def norm(self, name: str, x: Value) -> Value:
        return self.norm_heads(name, x, 1)

    def norm_heads(self, name: str, x: Value, heads: int) -> Value:
        size = x.width // heads
        gain, bias = (self.tensor.floats(f"{name}.{part}", size) for part in ("weight", "bias"))
        operation = Operation.RMS_NORM if self.config.rms_norm else Operation.LAYER_NORM
        epsilon = self.config.layer_norm_epsilon
        return self._apply(operation, x, scale=gain, bias=bias, size=size, number=epsilon)

    def linear(self, name: str, x: Value) -> Value:
        y = self.code.value(self.config.linears[name].outputs)
        if f"{name}.spikes" not in self.tensor.names:
            return self.product(name, x, y)
        self.product(name, self._masked(x, self.tensor.floats(f"{name}.rest", x.width)), y)
        spikes = self.tensor(f"{name}.spikes", "int64", -1).copy()  # out of a file's reach
        if not ((spikes >= 0) & (spikes < x.width)).all():
            raise BadTensor(f"its tensor '{name}.spikes' names a neuron that does not exist")
        exact = self.tensor.floats(f"{name}.exact", len(spikes), y.width)
        sizes = {"size": len(spikes), "outputs": y.width}
        self.code.emit(Operation.ADD_SPIKES, y=y, x=x, weights=exact, extra=spikes, **sizes)
        return y

    def activate(self, x: Value) -> Value:
        return self._apply(Operation[self.config.activation.upper()], x)

    def rotate(self, x: Value, heads: int) -> Value:
        assert self.config.rotary
        pairs = self.config.rotary.size // 2
        cos, sin = (self.tensor.floats(name, self.config.n_positions, pairs) for name in ROTARY)
        return self._apply(Operation.ROTATE, x, weights=cos, extra=sin, size=pairs)

    def remember(self, layer: int, k: Value, v: Value) -> tuple[Value, Value]:
        self._layer = layer
        self.code.emit(Operation.REMEMBER, x=k, other=v, size=layer)
        return _NOTHING, _NOTHING

    def scores(self, q: Value, keys: Value, scale: float) -> Value:
        self.code.emit(Operation.SCORES, x=q, number=scale, **self._attention_fields)
        return q

    def causal_softmax(self, scores: Value, window: int | None) -> Value:
        self.code.emit(Operation.SOFTMAX, x=scores, **self._attention_fields)
        return scores

    def mix(self, pattern: Value, values: Value) -> Value:
        return self._apply(Operation.WEIGH, pattern, **self._attention_fields)

    @property
    def _attention_fields(self) -> dict[str, int]:
        """All three steps have the window, so that each can skip what lies before it."""
        return {"size": self._layer, "window": self.config.window(self._layer) or 0}

    def linear_by_head(self, name: str, z: Value) -> Value:
        """Each head's part takes whole tiles."""
        config, self._z = self.config, z
        widths = [round_up(config.n_embd, TILE)] * config.n_head
        parts = self.code.value(sum(widths))
        masks = np.repeat(np.eye(config.n_head, dtype=np.float32), config.head_size, axis=1)
        for mask, part in zip(masks, self.split(parts, widths), strict=True):
            y = part._replace(width=config.n_embd)
            self.product(name, self._masked(z, mask), y, biased=False)
        if self._edits_heads:
            self._unedited = self._total(parts)
        return parts

    def sum_heads(self, name: str, parts: Value) -> Value:
        """The plain product, plus what the edits changed: each part alone is rounded otherwise."""
        plain = self.linear(name, self._z)
        if not self._edits_heads:
            return plain
        negated = self._masked(self._unedited, np.full(plain.width, -1, np.float32))
        return self.add(plain, self.add(self._total(parts), negated))

    @property
    def _edits_heads(self) -> bool:
        return activations.in_blocks(self.config, activations.RESULT)[self._layer] in self._edited

    def _total(self, parts: Value) -> Value:
        heads, width = self.config.n_head, self.config.n_embd
        each = [x._replace(width=width) for x in self.split(parts, [parts.width // heads] * heads)]
        copy = self._masked(each[0], np.ones(width, np.float32))  # an edit is made in place
        return reduce(self.add, each[1:], copy)

    def head(self, final: Value) -> None:
        code = self.code
        code.rows = Rows.LOGIT
        states, offset = self._apply(Operation.GATHER, final), code.value(1)
        mean_row = self.tensor.floats(MEAN_ROW, states.width)
        code.emit(Operation.DOT, y=offset, x=states, inputs=states.width, weights=mean_row)
        codes = self._rounded(Operation.ROUND_HALVES, self._mixed(self.affine(HEAD_INPUT, states)))
        for operation in (Operation.HEAD, Operation.SHORTLIST):
            code.emit(operation, x=codes, other=offset, **self._head_fields)
        code.name(HEAD_STATES, states)

    def affine(self, name: str, x: Value, y: Value | None = None) -> Value:
        y = y or self.code.value(x.width)
        scale, bias = (self.tensor.floats(f"{name}.{part}", x.width) for part in ("scale", "bias"))
        self.code.emit(Operation.AFFINE, y=y, x=x, inputs=x.width, scale=scale, bias=bias)
        return y

    def product(self, name: str, x: Value, y: Value, biased: bool = True) -> Value:
        """Round x, and multiply it by a matrix in int8 or int4."""
        inputs, outputs = round_up(x.width, GROUP), round_up(y.width, TILE)
        fields: dict[str, Value | Array | float] = {"y": y, "inputs": x.width, "outputs": y.width}
        if biased:
            fields["bias"] = self.tensor.floats(f"{name}.bias", outputs)
        if f"{name}.nibbles" in self.tensor.names:
            grids = outputs // TILE, inputs // GROUP, TILE
            fields["scale"] = self.tensor.floats(f"{name}.grids", *grids)
            fields["weights"] = self.tensor(
                f"{name}.nibbles", "uint8", *_planes(x.width, y.width, 4)
            )
            self.code.emit(Operation.NIBBLES, x=self._rounded(Operation.ROUND_NIBBLES, x), **fields)
            return y
        fields["weights"] = self.tensor(f"{name}.bytes", "int8", *_planes(x.width, y.width, 8))
        fields["scale"] = self.tensor.floats(f"{name}.scale", outputs)
        fields["extra"] = self.tensor(f"{name}.sums", "int32", outputs)
        x = self._mixed(x) if self.config.linears[name].mixed else x
        self.code.emit(Operation.BYTES, x=self._rounded(Operation.ROUND_BYTES, x), **fields)
        return y

    @cached_property
    def _head_fields(self) -> dict[str, Array | float]:
        vocab, width = self.config.vocab_size, self.config.n_embd
        return {
            "inputs": width,
            "outputs": vocab,
            "weights": self.tensor(f"{HEAD}.high", "uint8", *_planes(width, vocab, 4)),
            "extra": self.tensor(f"{HEAD}.low", "uint8", vocab, round_up(width, 2 * GROUP) // 2),
            "scale": self.tensor.floats(f"{HEAD}.scale", round_up(vocab, TILE)),
            "bias": self.tensor.floats(f"{HEAD}.bias", round_up(vocab, TILE)),
        }

    def _apply(self, operation: Operation, x: Value, **fields: Value | Array | float) -> Value:
        y = self.code.value(x.width)
        self.code.emit(operation, y=y, x=x, inputs=x.width, **fields)
        return y

    def _masked(self, x: Value, mask: Array) -> Value:
        return self._apply(Operation.AFFINE, x, scale=mask, bias=np.zeros_like(mask))

    def _mixed(self, x: Value) -> Value:
        return self._apply(Operation.MIX, x, size=math.gcd(x.width, MIXED_GROUP))

    def _rounded(self, operation: Operation, x: Value) -> Value:
        """A byte for each input, and then two floats for each group: see `c/codes.h`."""
        padded = round_up(x.width, 2 * GROUP)
        codes = self.code.value(padded // 4 + 2 * padded // GROUP)
        self.code.emit(operation, y=codes, x=x, inputs=x.width)
        return codes


def _planes(inputs: int, outputs: int, bits: int) -> tuple[int, ...]:
    """The shape of a packed matrix, in bytes."""
    lines = round_up(inputs, GROUP) * bits // 32
    return PLANES, round_up(outputs, TILE) // TILE, lines // PLANES, 4 * TILE
