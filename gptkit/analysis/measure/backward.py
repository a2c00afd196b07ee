"""The backward pass through GPT-2's blocks, for many cotangents at once.

A gradient here is [positions, rows, width]: one row for each cotangent, over the last positions of
one window. Attention is causal, so gradients flow only to earlier positions, and those before the
first that is wanted need never be computed.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr

from gptkit.arrays import Array, Weights
from gptkit.config import Config
from gptkit.numpy_block import BlockTrace, Norm, embed, run_block

# Attention takes this many rows at a time, which keeps its large temporaries in the cache.
_ROWS_AT_ONCE = 64


def pull_back(
    config: Config, weights: Weights, ids: Array, cotangents: Array, first: int
) -> Iterator[tuple[int, Array]]:
    """Carry cotangents [rows, width], placed at each position of `ids` from `first` on, down.

    They start at the last block's output. For each block before it, from the top, this yields the
    block's number and the gradient at its output, averaged over those positions: [rows, width].
    """
    states, traces = embed(weights, ids[None]), []
    for layer in range(config.n_layer):
        traces.append(run_block(config, weights, layer, states))
        states = traces[-1].output

    gradient = np.tile(cotangents, (len(ids) - first, 1, 1))
    for layer in range(config.n_layer - 1, 0, -1):
        trace = traces.pop()
        _add_mlp(config, weights, layer, trace, gradient)
        _add_attention(config, weights, layer, trace, gradient)
        yield layer - 1, gradient.mean(0)


def _add_mlp(
    config: Config, weights: Weights, layer: int, trace: BlockTrace, gradient: Array
) -> None:
    """Add what flows back through the MLP, in place."""
    down = weights[f"h.{layer}.mlp.c_proj.weight"].T
    up = _fold_norm(weights, f"h.{layer}.ln_2", f"h.{layer}.mlp.c_fc")
    slopes = _slope(config, trace.before_activation[0])
    for position in range(-len(gradient), 0):
        # With as many rows as the width, multiplying the two layers first saves 3/8 of the work.
        back = np.linalg.multi_dot([gradient[position], down * slopes[position], up])
        gradient[position] += _through_norm(trace.ln_2, position, back)


def _add_attention(
    config: Config, weights: Weights, layer: int, trace: BlockTrace, gradient: Array
) -> None:
    """Add what flows back through attention, in place.

    Shapes: h heads of size k, r rows, t positions that have a gradient, s all positions.
    """
    t, rows, width = gradient.shape
    h, k = config.n_head, config.head_size
    out = weights[f"h.{layer}.attn.c_proj.weight"].T
    qkv = _fold_norm(weights, f"h.{layer}.ln_1", f"h.{layer}.attn.c_attn")
    query, key, value = trace.query[0, :, -t:], trace.key[0], trace.value[0]
    pattern = trace.pattern[0, :, -t:]  # [h, t, s]
    # How a head's output moves with each score. It is the same for all rows, softmax included.
    lever = value[:, None] - (pattern @ value)[:, :, None]  # [h, t, s, k]
    lever *= pattern[..., None] * config.attention_scale(layer)
    weighting = np.ascontiguousarray(pattern[:, :, -t:].swapaxes(1, 2))

    for start in range(0, rows, _ROWS_AT_ONCE):
        part = gradient[:, start : start + _ROWS_AT_ONCE]
        d_heads = (part.reshape(-1, width) @ out).reshape(t, -1, h, k)
        d_scores = d_heads.transpose(2, 0, 1, 3) @ lever.swapaxes(2, 3)  # [h, t, r, s]

        d_packed = np.empty((*part.shape[:2], 3, h, k), gradient.dtype)
        d_query, d_key, d_value = d_packed.transpose(2, 3, 1, 0, 4)  # each [h, r, t, k]
        np.matmul(d_scores, key[:, None], out=d_query.swapaxes(1, 2))
        np.matmul(d_scores[..., -t:].transpose(0, 2, 3, 1), query[:, None], out=d_key)
        np.matmul(weighting[:, None], d_heads.transpose(2, 1, 0, 3), out=d_value)

        back = (d_packed.reshape(-1, 3 * width) @ qkv).reshape(part.shape)
        for position in range(-t, 0):
            part[position] += _through_norm(trace.ln_1, position, back[position])


def _fold_norm(weights: Weights, norm: str, linear: str) -> Array:
    """Back through a linear layer, then its LayerNorm's gain and centring: [outputs, width]."""
    folded: Array = weights[f"{linear}.weight"].T * weights[f"{norm}.weight"]
    folded -= folded.mean(1, keepdims=True)
    return folded


def _through_norm(norm: Norm, position: int, back: Array) -> Array:
    """The rest of a LayerNorm, its division by the deviation, in place on back: [rows, width]."""
    unit = norm.unit[0, position]
    back -= np.einsum("rw,w->r", back, unit / len(unit))[:, None] * unit
    back /= norm.deviation[0, position]
    return back


def _slope(config: Config, x: Array) -> Array:
    """The derivative of the MLP's non-linearity."""
    slope: Array
    if config.activation == "relu":
        slope = (x > 0).astype(x.dtype)
    elif config.activation == "gelu_tanh":
        scale, cubic = math.sqrt(2 / math.pi), 0.044715
        tanh = np.tanh(scale * (x + cubic * x * x * x))
        slope = 0.5 * (1 + tanh + x * (1 - tanh * tanh) * scale * (1 + 3 * cubic * x * x))
    else:
        slope = ndtr(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    return slope
