"""One GPT-2 block in NumPy, keeping the values in between.

The graphs expose only the residual stream. Calibration needs each linear layer's inputs, and the
Jacobian lens needs them all for its backward pass.
"""

import math
from dataclasses import dataclass

import numpy as np

from gptkit.arrays import Array, Weights
from gptkit.config import Config


@dataclass(frozen=True)
class Norm:
    """A LayerNorm's values."""

    unit: Array  # [..., width], with mean 0 and deviation 1
    deviation: Array  # [..., 1]
    output: Array  # [..., width]


@dataclass(frozen=True)
class BlockTrace:
    """A block's values, in the order in which they arise."""

    ln_1: Norm
    query: Array  # [batch, heads, tokens, head size]
    key: Array
    value: Array
    pattern: Array  # [batch, heads, tokens, tokens]
    attended: Array  # [batch, tokens, width]
    ln_2: Norm
    before_activation: Array  # [batch, tokens, inner]
    activated: Array
    output: Array  # [batch, tokens, width]


def embed(weights: Weights, ids: Array) -> Array:
    """[batch, tokens] -> [batch, tokens, width]"""
    states: Array = weights["wte.weight"][ids] + weights["wpe.weight"][: ids.shape[-1]]
    return states


def layer_norm(config: Config, weights: Weights, name: str, x: Array) -> Norm:
    """Apply the LayerNorm called `name`, such as `ln_f`, to x: [..., width]."""
    centred = x - x.mean(-1, keepdims=True)
    deviation = np.sqrt((centred * centred).mean(-1, keepdims=True) + config.layer_norm_epsilon)
    unit = centred / deviation
    return Norm(unit, deviation, unit * weights[f"{name}.weight"] + weights[f"{name}.bias"])


def linear(weights: Weights, name: str, x: Array) -> Array:
    """Apply the linear layer called `name` to x: [..., inputs], as one matrix product."""
    flat = x.reshape(-1, x.shape[-1]) @ weights[f"{name}.weight"]
    flat += weights[f"{name}.bias"]
    outputs: Array = flat.reshape(*x.shape[:-1], flat.shape[1])
    return outputs


def activate(config: Config, x: Array) -> Array:
    """The MLP's non-linearity."""
    gate: Array
    if config.activation == "relu":
        gate = x > 0
    elif config.activation == "gelu_tanh":
        gate = 0.5 + 0.5 * np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    else:
        from scipy.special import ndtr

        gate = ndtr(x)
    activated: Array = x * gate
    return activated


def run_block(config: Config, weights: Weights, layer: int, x: Array) -> BlockTrace:
    """Run block `layer` on x: [batch, tokens, width]."""
    batch, tokens, _ = x.shape
    block = f"h.{layer}"

    ln_1 = layer_norm(config, weights, f"{block}.ln_1", x)
    packed = linear(weights, f"{block}.attn.c_attn", ln_1.output).reshape(
        batch, tokens, 3, config.n_head, -1
    )
    query, key, value = packed.transpose(2, 0, 3, 1, 4)
    scores = (query * config.attention_scale(layer)) @ key.swapaxes(-1, -2)
    scores += np.triu(np.full((tokens, tokens), -np.inf, scores.dtype), 1)
    scores -= scores.max(-1, keepdims=True)
    pattern = np.exp(scores, out=scores)
    pattern /= pattern.sum(-1, keepdims=True)
    attended = (pattern @ value).transpose(0, 2, 1, 3).reshape(x.shape)
    x = x + linear(weights, f"{block}.attn.c_proj", attended)

    ln_2 = layer_norm(config, weights, f"{block}.ln_2", x)
    inner = linear(weights, f"{block}.mlp.c_fc", ln_2.output)
    activated = activate(config, inner)
    output = x + linear(weights, f"{block}.mlp.c_proj", activated)
    return BlockTrace(ln_1, query, key, value, pattern, attended, ln_2, inner, activated, output)
