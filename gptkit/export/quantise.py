"""A model's tensors in int8 and int4, with the steps that keep GPT-2 faithful."""

from dataclasses import dataclass

import numpy as np

from gptkit.architecture.config import Config
from gptkit.base.arrays import Array, Weights
from gptkit.base.parallel import on_each_core
from gptkit.base.progress import track
from gptkit.bundle.integers import mixer
from gptkit.bundle.layout import HEAD, HEAD_INPUT, MEAN_ROW
from gptkit.export.calibration import Inputs, block_inputs
from gptkit.export.floats import Tensors, mean_row
from gptkit.export.rounding import error_feedback, round_int4, round_int8

_HEAD_COLUMNS = 4096  # rounded at a time, to bound memory
_OUTLYING = 1e-5  # the share of a folded norm's outputs that may lie beyond -1 to 1
_LEAST_TIED_CHANNEL = 0.5
_SPIKE, _MOST_SPIKES = 6, 16  # times a usual token's highest neuron; in one layer

# Every later token attends to position 0, so it counts for more than its share of the samples.
_FIRST_IN_BALANCE, _FIRST_IN_FEEDBACK = 0.25, 0.1


@dataclass(frozen=True)
class Recipe:
    samples: tuple[int, int]  # the count and length of the windows that it is tuned on
    block_bits: int = 8
    head_bits: int = 8
    compensate: bool = True  # later weights make up for the rounding of earlier ones: slower


def quantised_tensors(config: Config, weights: Weights, recipe: Recipe, windows: Array) -> Tensors:
    """The blocks and the head, tuned on token ids `windows` [count, tokens]."""

    def quantise(layer: tuple[str, Inputs]) -> list[tuple[str, Array]]:
        return list(_layer(config, weights, recipe, *layer))

    blocks = track(block_inputs(config, weights, windows), "Quantising", total=config.n_layer + 1)
    for tensors in on_each_core(quantise, (layer for block in blocks for layer in block.items())):
        yield from tensors


def _layer(config: Config, weights: Weights, recipe: Recipe, name: str, inputs: Inputs) -> Tensors:
    if name == HEAD:
        return _head(weights[config.unembedding], inputs, recipe, config.tie_word_embeddings)
    if config.gated and name.endswith("mlp.c_proj") and len(spikes := _spikes(inputs)):
        return _around_spikes(config, weights, name, inputs, recipe, spikes)
    return _linear(config, weights, name, weights[f"{name}.weight"], inputs, recipe)


def _spikes(inputs: Inputs) -> Array:
    """The few neurons that stay in fp32, since at position 0 they would drown all the others.

    A gate multiplies two large numbers, so they reach hundreds of times the usual size.
    """
    heights = np.abs(inputs.first).max(0)
    highest = np.argsort(-heights)[:_MOST_SPIKES]
    spikes: Array = highest[heights[highest] > _SPIKE * np.median(np.abs(inputs.later).max(1))]
    return spikes


def _around_spikes(
    config: Config, weights: Weights, name: str, inputs: Inputs, recipe: Recipe, spikes: Array
) -> Tensors:
    matrix, rest = weights[f"{name}.weight"], np.ones_like(inputs.mean)
    rest[spikes] = 0
    yield from (
        (f"{name}.spikes", spikes),
        (f"{name}.exact", matrix[spikes]),
        (f"{name}.rest", rest),
    )
    inputs = Inputs(inputs.mean * rest, inputs.later * rest, inputs.first * rest)
    yield from _linear(config, weights, name, matrix * rest[:, None], inputs, recipe)


def _linear(
    config: Config, weights: Weights, name: str, matrix: Array, inputs: Inputs, recipe: Recipe
) -> Tensors:
    bias = weights.get(f"{name}.bias", 0) + inputs.mean @ matrix
    layer = config.linears[name]
    nibbles = recipe.block_bits == 4 and layer.takes_int4
    rounder = round_int4 if nibbles else round_int8
    change = _InputChange(inputs, mix=not nibbles and layer.mixed)
    if norm := layer.norm:
        # The norm before it now gives (x - mean) / spread, at no cost.
        change.balance(_rms(matrix, 1))
        yield f"{norm}.weight", weights[f"{norm}.weight"] / change.spread
        yield f"{norm}.bias", (weights.get(f"{norm}.bias", 0) - inputs.mean) / change.spread
        yield f"{norm}.mean", inputs.mean  # for those who capture or edit the norm's true output
        yield f"{norm}.spread", change.spread
    rounded = rounder(change.undo_in(matrix), change.feedback() if recipe.compensate else None)
    if not norm:
        bias -= change.apply(inputs.mean) @ rounded.values  # the mean input suffers no rounding
    yield f"{name}.bias", bias
    yield from ((f"{name}.{suffix}", tensor) for suffix, tensor in rounded.tensors.items())


def _head(unembedding: Array, inputs: Inputs, recipe: Recipe, tied: bool) -> Tensors:
    """This is where ordinary quantisation breaks GPT-2.

    A few channels after ln_f are huge, and they meet a part that all the unembedding's rows
    share. So that mean row stays in fp32, and the channels are centred and balanced.
    A `tied` embedding is read from these integers too, and needs the channels that ln_f mutes.
    """
    mean = mean_row(unembedding)
    variance = np.einsum("vw,vw->w", unembedding, unembedding) / len(unembedding) - mean * mean
    change = _InputChange(inputs, mix=True)
    change.balance(np.sqrt(np.abs(variance)), _LEAST_TIED_CHANNEL * tied)
    feedback = change.feedback() if recipe.compensate else None
    # The 4-bit layout has the outputs on its first axis, and the 8-bit one on its last.
    rounder, axis = (round_int4, 0) if recipe.head_bits == 4 else (round_int8, -1)
    parts = []
    for start in range(0, len(unembedding), _HEAD_COLUMNS):
        matrix = (unembedding[start : start + _HEAD_COLUMNS] - mean).T
        rounded = rounder(change.undo_in(matrix), feedback)
        parts.append(rounded.tensors | {"bias": inputs.mean @ matrix})
    yield MEAN_ROW, mean[:, None]
    yield f"{HEAD_INPUT}.mean", inputs.mean
    yield f"{HEAD_INPUT}.spread", change.spread
    for suffix in parts[0]:
        yield f"{HEAD}.{suffix}", np.concatenate([part[suffix] for part in parts], axis)


class _InputChange:
    """Makes a layer's inputs easier to round, in a way that its matrix can undo.

    Each channel is divided by a spread, and then, with `mix`, mixed with its neighbours.
    """

    def __init__(self, inputs: Inputs, mix: bool) -> None:
        self._inputs = inputs
        self._mixer = mixer(len(inputs.mean) if mix else 1)
        self.spread = np.ones_like(inputs.mean)

    def balance(self, weight_size: Array, least: float = 0) -> None:
        """Have inputs and weights share the hard channels (SmoothQuant, Xiao et al.).

        The centred inputs then lie from about -1 to 1. No channel's weights end up under the
        share `least` of the mean size.
        """
        later, first = self._inputs.later, self._inputs.first
        input_size = np.maximum(_rms(later, 0), _FIRST_IN_BALANCE * _rms(first, 0))
        weight_size = _above_zero(weight_size)
        spread = np.sqrt(_above_zero(input_size) / weight_size)
        self.spread = np.maximum(spread, least * (spread * weight_size).mean() / weight_size)
        later, first = np.abs(self.apply(later)), np.abs(self.apply(first))
        self.spread *= max(np.quantile(later, 1 - _OUTLYING), first.max()) or 1

    def apply(self, x: Array) -> Array:
        mixed: Array = (x / self.spread).reshape(-1, len(self._mixer)) @ self._mixer
        return mixed.reshape(x.shape)

    def undo_in(self, matrix: Array) -> Array:
        """The matrix [inputs, outputs] that gives the same product from the changed inputs."""
        blocks = (matrix * self.spread[:, None]).reshape(-1, len(self._mixer), matrix.shape[1])
        mixed: Array = self._mixer.T @ blocks
        return mixed.reshape(matrix.shape)

    def feedback(self) -> Array:
        later, first = self._inputs.later, self._inputs.first
        weight = (_FIRST_IN_FEEDBACK * len(later) / len(first)) ** 0.5
        return error_feedback(self.apply(np.concatenate([later, weight * first])))


def _rms(values: Array, axis: int) -> Array:
    rms: Array = np.sqrt(np.square(values).mean(axis))
    return rms


def _above_zero(sizes: Array) -> Array:
    floored: Array = np.maximum(sizes, 1e-3 * sizes.mean() + 1e-12)
    return floored
