"""A model's tensors in fp32 and fp16."""

from collections.abc import Iterator

import numpy as np

from gptkit.architecture import block
from gptkit.architecture.config import Config
from gptkit.architecture.mask import visible_from
from gptkit.architecture.numpy_ops import NumpyOps
from gptkit.base.arrays import Array, Weights
from gptkit.base.errors import GptkitError
from gptkit.bundle.layout import MEAN_ROW, ROTARY
from gptkit.graphs.onnx_ops import MAX_FP16_SCORE

Tensors = Iterator[tuple[str, Array]]

_TRIAL_TOKENS = 32


def fp32_tensors(config: Config, weights: Weights) -> Tensors:
    for name in config.weight_shapes():
        yield name, weights[name]
    yield from _rotary_tables(config)


def fp16_tensors(config: Config, weights: Weights) -> Tensors:
    """GPT-2's logits lie near -100, where fp16 is coarse, so the head is centred first."""
    _check_attention_fits_fp16(config, weights)
    mean = mean_row(weights[config.unembedding])
    yield MEAN_ROW, mean[:, None]
    for name, tensor in fp32_tensors(config, weights):
        if name == config.unembedding:
            tensor = tensor - mean
        elif name == "wpe.weight" and config.tie_word_embeddings:
            tensor = tensor + mean  # gives back what the tied embedding lost
        yield name, _to_half(name, tensor)


class _LargestScore(NumpyOps):
    """A pass that notes the size of the largest attention score."""

    largest = 0.0

    def causal_softmax(self, scores: Array, window: int | None) -> Array:
        seen = visible_from(0, scores.shape, window)
        self.largest = max(self.largest, float(np.abs(scores[:, seen]).max()))
        return super().causal_softmax(scores, window)


def _check_attention_fits_fp16(config: Config, weights: Weights) -> None:
    """Huge scores come of a part that all queries and keys share, so any tokens show them."""
    length = min(_TRIAL_TOKENS, config.n_positions)
    ops = _LargestScore(config, weights, range(length))
    block.transformer(ops, np.random.default_rng(0).integers(config.vocab_size, size=length))
    if ops.largest > MAX_FP16_SCORE:
        raise GptkitError(
            f"This model's attention scores reach {ops.largest:,.0f}. Past {MAX_FP16_SCORE:,}, "
            "fp16 is too coarse to tell them apart, and would attend to wrong tokens. Use fp32."
        )


def unquantised_tensors(config: Config, weights: Weights) -> Tensors:
    """What int8 and int4 keep as floats. A tied embedding is read from their head."""
    if not config.tie_word_embeddings:
        yield "wte.weight", _to_half("wte.weight", weights["wte.weight"])
    kept = {"wpe", *config.unfolded_norms}
    for name in config.weight_shapes():
        if name.rpartition(".")[0] in kept:
            yield name, weights[name]
    yield from _rotary_tables(config)


def _rotary_tables(config: Config) -> Tensors:
    if config.rotary:
        yield from zip(ROTARY, config.rotary.tables(np.arange(config.n_positions)), strict=True)


def mean_row(matrix: Array) -> Array:
    mean: Array = matrix.mean(0, dtype=np.float64).astype(np.float32)
    return mean


def _to_half(name: str, tensor: Array) -> Array:
    if max(tensor.max(), -tensor.min()) > np.finfo(np.float16).max:
        raise GptkitError(f"{name} holds values too large for fp16. Export this model in fp32.")
    return tensor.astype(np.float16)
