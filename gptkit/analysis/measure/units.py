"""One number to read from each token: a neuron, a direction, or an SAE's feature."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from numpy.typing import ArrayLike

from gptkit.analysis.measure.recording import Network
from gptkit.analysis.measure.sae import SAE
from gptkit.analysis.weights import read_direction, unembedding
from gptkit.architecture import activations
from gptkit.base.arrays import Array
from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError
from gptkit.runtime.model import Model

_NEURON = re.compile(r"(\d{1,9})\.(\d{1,9})", re.ASCII)
_WRITERS = {"hook_post": "mlp.c_proj", "hook_z": "attn.c_proj"}
_IN_STREAM = ("embed", "resid_pre", "resid_mid", "resid_post", "attn_out", "mlp_out")


@dataclass(frozen=True, eq=False)
class Unit:
    label: str
    activation: str
    read: Callable[[Array], Array]  # that activation [tokens, ...] -> [tokens]
    writes: Array | None  # [width]: its direction in the residual stream, if it has one


def of_neuron(model: Model, neuron: str | tuple[int, int]) -> Unit:
    """From `6.123` or (6, 123): neuron 123 of block 6, after the non-linearity."""
    if isinstance(neuron, str) and (found := _NEURON.fullmatch(neuron)):
        neuron = int(found[1]), int(found[2])
    if not isinstance(neuron, tuple | list) or len(neuron) != 2:
        raise GptkitError(f"Name a neuron by block and number, such as '6.123', not {neuron!r}.")
    layer = check_int("A neuron's block", neuron[0], 0, model.config.n_layer - 1)
    index = check_int("A neuron's number", neuron[1], 0, model.config.n_inner - 1)
    writes = model.bundle.weights()[f"h.{layer}.mlp.c_proj.weight"][index]
    name = f"blocks.{layer}.mlp.hook_post"
    return Unit(f"neuron {layer}.{index}", name, lambda x: x[:, index], writes)


def of_direction(model: Model, direction: ArrayLike | os.PathLike[str], layer: object) -> Unit:
    """The residual stream at `layer`, projected on a vector, which may be in an .npy file."""
    config = model.config
    layer = check_int("A direction's layer", layer, 0, config.n_layer)
    unit = read_direction(model, direction)
    name = activations.residual_stream(config)[layer]
    return Unit(f"a direction at layer {layer}", name, lambda x: x @ unit, unit)


def of_feature(model: Model, sae: SAE, feature: int) -> Unit:
    """`sae` must be fitted to the model."""
    writes, kind = sae.direction(feature), sae.hook.rpartition(".")[2]
    if kind in _WRITERS:
        matrix = model.bundle.weights()[f"h.{sae.hook.split('.')[1]}.{_WRITERS[kind]}.weight"]
        first = (sae.head or 0) * len(writes)
        writes = writes @ matrix[first : first + len(writes)]
    known = kind in _WRITERS or kind.endswith(_IN_STREAM)
    label = f"feature {feature} of {sae.hook}"
    return Unit(label, sae.hook, lambda x: sae.encode(x)[:, feature], writes if known else None)


def logit_effects(model: Model, writes: Array) -> Array:
    """[vocab]: what a direction adds to each logit if nothing comes between, less their mean.

    The last norm's scale differs by token, and is left out.
    """
    network = Network.of(model)
    centred = writes if network.config.rms_norm else writes - writes.mean()
    effects: Array = unembedding(model) @ (centred * network.weights["ln_f.weight"])
    effects -= effects.mean()
    return effects
