"""The layers that hold weights, as operators, for each precision."""

import math

import numpy as np
from numpy.typing import DTypeLike

from gptkit.arrays import Array
from gptkit.config import Config
from gptkit.export.builder import MICROSOFT, Builder, Value, onnx_type
from gptkit.export.rounding import INT4_BLOCK

HEAD, HEAD_INPUT = "lm_head", "lm_head.input"
MEAN_ROW = "lm_head.mean"  # of the unembedding, which lower precisions keep apart in fp32
NORM_BEFORE = {"attn.c_attn": "ln_1", "mlp.c_fc": "ln_2"}

# An activation's output is at least -0.17, so it gets few codes below zero. They still reach
# that far when a row's highest value counts as at least 1.3.
_ACTIVATED_ZERO, _ACTIVATED_REACH = 30, 1.3


def mixer(width: int) -> Array:
    """An orthogonal Hadamard matrix, for mixing each group of up to 32 channels."""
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

    def linear(self, name: str, x: Value) -> Value:
        if name.endswith(tuple(NORM_BEFORE)):
            return self._with_fixed_scale(name, x)
        return self._with_row_scales(name, x)

    def head(self, x: Value, flat: bool) -> Value:
        g = self.g
        centred = g.op("Sub", x, g.weight(f"{HEAD_INPUT}.mean"))
        balanced = g.op("Div", centred, g.weight(f"{HEAD_INPUT}.spread"))
        return self._add_mean_logit(self._with_fixed_scale(HEAD, balanced), x)

    def _with_fixed_scale(self, name: str, x: Value) -> Value:
        """After a LayerNorm and the mixer, every row lies from about -1 to 1, whatever the text."""
        g, matrix = self.g, mixer(self.config.n_embd)
        blocks = g.op("Reshape", x, g.constant([-1, len(matrix)]))
        mixed = g.op("MatMul", blocks, g.constant(matrix, np.float32))
        x = g.op("Reshape", mixed, g.op("Shape", x))
        return self._product(name, x, 128, g.weight(f"{name}.bias"))

    def _with_row_scales(self, name: str, x: Value) -> Value:
        g, last_axis = self.g, self.g.constant([-1])
        if name.endswith("mlp.c_proj"):
            highest = g.op("ReduceMax", x, last_axis)
            reach = g.op("Max", highest, g.constant(_ACTIVATED_REACH, np.float32))
            zero = _ACTIVATED_ZERO
        else:
            reach, zero = g.op("ReduceMax", g.op("Abs", x), last_axis), 128
        product = self._product(name, g.op("Div", x, reach), zero)
        return g.op("Add", g.op("Mul", product, reach), g.weight(f"{name}.bias"))

    def _product(self, name: str, x: Value, zero: int, bias: Value = "") -> Value:
        """Round x, which is at most 1, to bytes in which `zero` stands for 0, and multiply."""
        g = self.g
        step, zero_code = g.constant(1 / (255 - zero), np.float32), g.constant(zero, np.uint8)
        codes = g.op("QuantizeLinear", x, step, zero_code)
        weight, scale = g.weight(f"{name}.weight"), g.weight(f"{name}.scale")
        inputs = (codes, weight, step, scale, zero_code, "", bias)
        return g.op("MatMulIntegerToFloat", *inputs, domain=MICROSOFT)


class Int4Layers(Int8Layers):
    """Blocks of 4-bit weights. The head stays in int8."""

    def linear(self, name: str, x: Value) -> Value:
        inputs, outputs = self.config.weight_shapes()[f"{name}.weight"]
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


LAYERS: dict[str, type[Layers]] = {
    "fp32": Layers,
    "fp16": HalfLayers,
    "int8": Int8Layers,
    "int4": Int4Layers,
}
