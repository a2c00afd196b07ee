"""The layers that hold weights, as operators, for each precision."""

import math

import numpy as np
from numpy.typing import DTypeLike

from gptkit.arrays import Array
from gptkit.bundle import Tensor
from gptkit.config import Config
from gptkit.export.builder import MICROSOFT, Builder, Value, onnx_type
from gptkit.export.rounding import INT4_BLOCK

HEAD, HEAD_INPUT = "head", "head.input"  # not lm_head: a twin reads that tensor too
MEAN_ROW = "head.mean"  # of the unembedding, which lower precisions keep apart in fp32
NORM_BEFORE = {"attn.c_attn": "ln_1", "mlp.c_fc": "ln_2"}
MIXED = (*NORM_BEFORE, "mlp.c_proj")  # in int8, the layers whose inputs have outliers
NEVER_INT4 = "attn.c_attn"  # in 4 bits it can nearly double the KL on a long context
_SHORTLIST = 64  # tokens that the twin's head scores exactly


def mixer(width: int) -> Array:
    """An orthogonal Hadamard matrix, which spreads an outlier over a group of up to 32 channels."""
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < math.gcd(width, 32):
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix / math.sqrt(len(matrix))


class Layers:
    """fp32: the checkpoint's own tensors, under their own names."""

    dtype: DTypeLike = np.float32  # of the residual stream and the cache

    def __init__(self, g: Builder, config: Config) -> None:
        self.g, self.config = g, config

    def embed(self, ids: Value, positions: Value) -> Value:
        return self.g.op("Add", self._look_up("wte", ids), self._look_up("wpe", positions))

    def norm(self, name: str, x: Value) -> Value:
        # stash_type keeps the statistics in fp32: GPT-2's squares overflow fp16.
        return self.g.op(
            "LayerNormalization",
            *(x, self.g.weight(f"{name}.weight"), self.g.weight(f"{name}.bias")),
            epsilon=self.config.layer_norm_epsilon,
            stash_type=onnx_type(np.float32),
        )

    def linear(self, name: str, x: Value) -> Value:
        product = self.g.op("MatMul", x, self.g.weight(f"{name}.weight"))
        return self.g.op("Add", product, self.g.weight(f"{name}.bias"))

    def activate(self, x: Value) -> Value:
        if self.config.activation == "relu":
            return self.g.op("Relu", x)
        exact = self.config.activation == "gelu_erf"
        return self.g.op("Gelu", x, approximate="none" if exact else "tanh")

    def head(self, x: Value, flat: bool) -> Value:
        """Float32 logits from the state after ln_f, which is a matrix if `flat`."""
        unembedding = self.g.weight(self.config.unembedding)
        if flat:
            return self.g.op("Gemm", x, unembedding, transB=1)
        return self.g.op("MatMul", x, self.g.op("Transpose", unembedding, perm=[1, 0]))

    def _look_up(self, table: str, indices: Value) -> Value:
        rows = self.g.op("Gather", self.g.weight(f"{table}.weight"), indices)
        if self.g.stored[f"{table}.weight"].dtype == self.dtype:
            return rows
        return self.g.op("Cast", rows, to=onnx_type(self.dtype))

    def _add_mean_logit(self, logits: Value, x: Value) -> Value:
        """Restore what centring the head took out. The repetition penalty depends on it."""
        return self.g.op("Add", logits, self.g.op("MatMul", x, self.g.weight(MEAN_ROW)))


class HalfLayers(Layers):
    """fp16, with a head that is centred over the vocabulary."""

    dtype = np.float16

    def head(self, x: Value, flat: bool) -> Value:
        logits, x = (
            self.g.op("Cast", value, to=onnx_type(np.float32))
            for value in (super().head(x, flat), x)
        )
        return self._add_mean_logit(logits, x)


class Int8Layers(Layers):
    """Integer matrix products. No scale is shared by rows, so rows cannot affect each other."""

    def embed(self, ids: Value, positions: Value) -> Value:
        # A weight that is also an input has a default, which the caller may replace.
        dtype = self.g.stored[Tensor.EMBEDDING].dtype
        self.g.input(Tensor.EMBEDDING, dtype, ["embedding_rows", self.config.n_embd])
        return super().embed(ids, positions)

    def linear(self, name: str, x: Value) -> Value:
        g, bias = self.g, self.g.weight(f"{name}.bias")
        if name.endswith(MIXED):
            x = self._mix(x, width=g.stored[f"{name}.weight"].shape[0])
        if name.endswith(tuple(NORM_BEFORE)):
            return self._product(name, x, bias)  # every row already lies from about -1 to 1
        reach = g.op("ReduceMax", g.op("Abs", x), g.constant([-1]))
        product = self._product(name, g.op("Div", x, reach))
        return g.op("Add", g.op("Mul", product, reach), bias)

    def head(self, x: Value, flat: bool) -> Value:
        logits = self._product(HEAD, self._head_input(x), self.g.weight(f"{HEAD}.bias"))
        return self._add_mean_logit(logits, x)

    def _head_input(self, x: Value) -> Value:
        g = self.g
        centred = g.op("Sub", x, g.weight(f"{HEAD_INPUT}.mean"))
        return self._mix(g.op("Div", centred, g.weight(f"{HEAD_INPUT}.spread")), self.config.n_embd)

    def _mix(self, x: Value, width: int) -> Value:
        g, matrix = self.g, mixer(width)
        groups = g.op("Reshape", x, g.constant([-1, len(matrix)]))
        mixed = g.op("MatMul", groups, g.constant(matrix, np.float32))
        return g.op("Reshape", mixed, g.op("Shape", x), allowzero=1)

    def _product(self, name: str, x: Value, bias: Value = "") -> Value:
        """Round x, which lies from -1 to 1, to bytes, and multiply."""
        g = self.g
        step, zero = g.constant(1 / 127, np.float32), g.constant(128, np.uint8)
        codes = g.op("QuantizeLinear", x, step, zero)
        weight, scale = g.weight(f"{name}.weight"), g.weight(f"{name}.scale")
        inputs = (codes, weight, step, scale, zero, "", bias)
        return g.op("MatMulIntegerToFloat", *inputs, domain=MICROSOFT)

    def _nibble_product(self, name: str, x: Value, inputs: int, outputs: int) -> Value:
        weight, scale, zero, bias = (
            self.g.weight(f"{name}.{suffix}") for suffix in ("weight", "scale", "zero", "bias")
        )
        return self.g.op(
            "MatMulNBits",
            *(x, weight, scale, zero, "", bias),
            domain=MICROSOFT,
            K=inputs,
            N=outputs,
            bits=4,
            block_size=INT4_BLOCK,
            accuracy_level=4,  # multiply in int8
        )


class Int4Layers(Int8Layers):
    """Blocks of 4-bit weights. The head, and the queries, keys and values, stay in int8."""

    def linear(self, name: str, x: Value) -> Value:
        if name.endswith(NEVER_INT4):
            return super().linear(name, x)
        return self._nibble_product(name, x, *self.config.weight_shapes()[f"{name}.weight"])


class DraftLayers(Int8Layers):
    """The twin of an fp32 model. A 4-bit head makes a shortlist, which the fp32 one scores."""

    def embed(self, ids: Value, positions: Value) -> Value:
        return Layers.embed(self, ids, positions)  # the fp32 model's table, which is not replaced

    def head(self, x: Value, flat: bool) -> Value:
        g, config = self.g, self.config
        rough = self._nibble_product(HEAD, self._head_input(x), config.n_embd, config.vocab_size)
        rough = self._add_mean_logit(rough, x)
        count = g.constant([min(_SHORTLIST, config.vocab_size)])
        _, shortlist = g.ops(2, "TopK", rough, count, sorted=0)
        rows = g.op("Gather", g.weight(config.unembedding), shortlist)
        exact = g.op("MatMul", rows, g.op("Unsqueeze", x, g.constant([2])))
        return g.op("ScatterElements", rough, shortlist, g.op("Flatten", exact), axis=1)


LAYERS: dict[str, type[Layers]] = {
    "fp32": Layers,
    "fp16": HalfLayers,
    "int8": Int8Layers,
    "int4": Int4Layers,
    "draft": DraftLayers,
}
