"""A sparse autoencoder (SAE), which writes an activation as a sum of a few of many features."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gptkit.architecture import activations
from gptkit.architecture.config import Config
from gptkit.base.arrays import Array, Weights
from gptkit.base.checks import check_int, check_number
from gptkit.base.errors import GptkitError
from gptkit.runtime.edits import Patch
from gptkit.runtime.model import Model

_LAYER_NORM_EPSILON = 1e-5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SAE:
    """What `load_sae` returns. Its methods take activations as `forward` captures them."""

    source: str
    hook: str  # the activation that it reads
    head: int | None  # if it reads only one of the hook's heads
    architecture: str  # standard, topk, jumprelu or gated
    tensors: Weights = field(repr=False)  # by SAELens's names
    k: int  # for topk
    subtracts_bias: bool
    normalisation: str
    centre: bool  # whether it was trained on states less their mean over the width
    centre_given: bool  # Internal: by the user, and not by the file
    folds_value_bias: bool  # Internal: whether it was trained on values less their bias
    folds_norm: bool  # Internal: whether that bias included the norm's
    value_bias: Array | float | None  # Internal: None until the model is known
    start_token: bool  # whether its training texts began with one
    context: int | None  # their length
    model_name: str | None
    files: tuple[Path, ...]

    def __repr__(self) -> str:
        return f"<SAE {self.source!r}: {self.size:,} features of {self.hook}>"

    @property
    def size(self) -> int:
        return len(self.tensors["W_dec"])

    @property
    def width(self) -> int:
        return len(self.tensors["b_dec"])

    @property
    def options(self) -> dict[str, object]:
        """Internal: those that give it in a command."""
        flag = "centre" if self.centre else "no_centre"
        return {"sae": self.source, flag: self.centre_given}

    def fitted_to(self, model: Model) -> "SAE":
        """Internal: with what depends on the model. Refuses one that it cannot belong to."""
        self._check_fit(model.config)
        # TransformerLens never centres a model whose norms would feel it.
        centre = self.centre and (self.centre_given or not model.config.rms_norm)
        value_bias = self._value_bias(model) if self.folds_value_bias else 0.0
        return replace(self, centre=centre, value_bias=value_bias)

    def _value_bias(self, model: Model) -> Array:
        """[width]: what TransformerLens moved out of the values, and so out of their mixtures."""
        config, weights = model.config, model.bundle.weights()
        block = f"h.{self.hook.split('.')[1]}"
        matrix = weights[f"{block}.attn.c_attn.weight"]
        bias = weights.get(f"{block}.attn.c_attn.bias", np.zeros_like(matrix[0]))
        if self.folds_norm and f"{block}.ln_1.bias" in weights:
            bias = bias + weights[f"{block}.ln_1.bias"] @ matrix
        by_head = bias.reshape(-1, config.head_size)[-config.n_kv_head :]  # values come last
        heads, _ = activations.features(config)[self.hook]
        own: Array = self.inputs(np.repeat(by_head, heads // config.n_kv_head, axis=0)[None])[0]
        return own

    def _check_fit(self, config: Config) -> None:
        exists = self.hook in activations.matching(config, self.hook)
        if not exists or activations.is_map(self.hook):
            raise GptkitError(f"An SAE cannot read {self.hook}.")
        shape = activations.features(config)[self.hook]
        if self.head is not None:
            if len(shape) == 1:
                raise GptkitError(f"The SAE is for one head of {self.hook}, which has no heads.")
            check_int("The SAE's head", self.head, 0, shape[0] - 1)
        width = int(np.prod(shape if self.head is None else shape[1:]))
        if width != self.width:
            made_for = f" It was made for {self.model_name!r:.80}." if self.model_name else ""
            raise GptkitError(
                f"The SAE reads {self.width:,} numbers a token, and this model's {self.hook} has "
                f"{width:,}.{made_for} Choose its model with -m."
            )

    def encode(self, x: Array) -> Array:
        """[tokens, ...] -> [tokens, features]"""
        return self._features(self._standardise(x)[0])

    def decode(self, features: Array, x: Array) -> Array:
        """[tokens, features] -> [tokens, width]. The scale and shift of `x` are restored."""
        _, scale, shift = self._standardise(x)
        decoded: Array = features @ self.tensors["W_dec"] + self.tensors["b_dec"]
        return decoded * scale + shift

    def inputs(self, x: Array) -> Array:
        """[tokens, ...] -> [tokens, width]: the part of the activation that it reads."""
        return (x if self.head is None else x[:, self.head]).reshape(len(x), -1)

    def direction(self, feature: int) -> Array:
        """[width]: what the feature writes."""
        row: Array = self.tensors["W_dec"][check_int("The feature", feature, 0, self.size - 1)]
        return row

    def steer(self, model: Model, feature: int, strength: float) -> Patch:
        """An edit that adds `strength` times the feature's direction, at every position."""
        vector = check_number("strength", strength, -1e6, 1e6) * self.direction(feature)
        self._check_fit(model.config)
        if self.head is None:
            vector = vector.reshape(activations.features(model.config)[self.hook])
        return Patch(self.hook, vector, heads=self.head, add=True)

    def patch(self, model: Model, values: Array, positions: list[int] | None = None) -> Patch:
        """An edit that puts `values` [positions, width] in place of what it reads."""
        shape = activations.features(model.config)[self.hook]
        shaped = values.reshape(len(values), -1, shape[-1]) if len(shape) > 1 else values
        return Patch(self.hook, shaped, positions, self.head)

    def as_trained(self, x: Array) -> Array:
        """Internal: its `inputs` as the model that it was trained on had them."""
        if self.value_bias is None:
            raise GptkitError(
                f"This SAE was trained on {self.hook} less the model's value biases, so it needs "
                "them. Load it with load_sae(source, model=model)."
            )
        x = self.inputs(x) - self.value_bias
        return x - x.mean(-1, keepdims=True) if self.centre else x

    def _standardise(self, captured: Array) -> tuple[Array, Array | float, Array]:
        """What the encoder reads, and the scale and the shift that lead back from there."""
        x = self.as_trained(captured)
        shift = self.inputs(captured) - x
        if self.normalisation == "layer_norm":
            mean, deviation = x.mean(-1, keepdims=True), x.std(-1, ddof=1, keepdims=True)
            return (x - mean) / (deviation + _LAYER_NORM_EPSILON), deviation, shift + mean
        if self.normalisation == "constant_norm_rescale":
            scale = np.sqrt(np.square(x).mean(-1, keepdims=True))
            scale[scale == 0] = 1
            return x / scale, scale, shift
        return x, 1.0, shift

    def _features(self, x: Array) -> Array:
        tensors = self.tensors
        read = (x - tensors["b_dec"] if self.subtracts_bias else x) @ tensors["W_enc"]
        active: Array
        if self.architecture == "gated":
            active = read + tensors["b_gate"] > 0
            read = read * np.exp(tensors["r_mag"]) + tensors["b_mag"]
        else:
            read += tensors["b_enc"]
            active = read > tensors.get("threshold", 0)
        if self.architecture == "topk":
            np.put_along_axis(active, np.argpartition(read, -self.k)[:, : -self.k], False, -1)
        return np.where(active, read.clip(0), 0)
