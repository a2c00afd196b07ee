"""A model's tensors in fp32 and fp16."""

from collections.abc import Iterator

import numpy as np

from gptkit.arrays import Array, Weights
from gptkit.config import Config
from gptkit.errors import GptkitError
from gptkit.export.layers import MEAN_ROW

Tensors = Iterator[tuple[str, Array]]


def fp32_tensors(config: Config, weights: Weights) -> Tensors:
    for name in config.weight_shapes():
        yield name, weights[name]


def fp16_tensors(config: Config, weights: Weights) -> Tensors:
    """GPT-2's logits lie near -100, where fp16 is coarse, so the head is centred first."""
    mean = mean_row(weights[config.unembedding])
    yield MEAN_ROW, mean[:, None]
    for name, tensor in fp32_tensors(config, weights):
        if name == config.unembedding:
            tensor = tensor - mean
        elif name == "wpe.weight" and config.tie_word_embeddings:
            tensor = tensor + mean  # gives back what the tied embedding lost
        yield name, _to_half(name, tensor)


def unquantised_tensors(weights: Weights) -> Tensors:
    """What int8 and int4 keep as floats. The runtime expects the embedding first."""
    yield "wte.weight", _to_half("wte.weight", weights["wte.weight"])
    for name in ("wpe.weight", "ln_f.weight", "ln_f.bias"):
        yield name, weights[name]


def mean_row(matrix: Array) -> Array:
    mean: Array = matrix.mean(0, dtype=np.float64).astype(np.float32)
    return mean


def _to_half(name: str, tensor: Array) -> Array:
    if max(tensor.max(), -tensor.min()) > np.finfo(np.float16).max:
        raise GptkitError(f"{name} holds values too large for fp16. Export this model in fp32.")
    return tensor.astype(np.float16)
