"""The layers that hold weights, as operators, for each precision."""

import numpy as np
from numpy.typing import DTypeLike

from gptkit.config import Config
from gptkit.export.builder import Builder, Value, onnx_type

# The mean row of the unembedding, [width, 1], which lower precisions keep apart in fp32.
MEAN_ROW = "lm_head.mean"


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


LAYERS: dict[str, type[Layers]] = {"fp32": Layers, "fp16": HalfLayers}
