"""The sizes and switches of a GPT-2, in the terms of transformers' `config.json`."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from gptkit.checks import check_choice, check_int, check_number
from gptkit.errors import GptkitError

# transformers' names, each with the function that it stands for.
ACTIVATIONS = {
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_python_tanh": "gelu_tanh",
    "gelu_accurate": "gelu_tanh",
    "gelu": "gelu_erf",
    "gelu_python": "gelu_erf",
    "relu": "relu",
}

# name: (transformers' default, our limit)
_SIZES = {
    "vocab_size": (50257, 1_000_000),
    "n_positions": (1024, 65_536),
    "n_embd": (768, 16_384),
    "n_layer": (12, 256),
    "n_head": (12, 256),
}
_MAX_INNER = 65_536

# transformers reads these generic names in place of GPT-2's own.
_ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}

_SWITCHES = {
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}
# Each makes transformers build or load another model than the one that gptkit would.
_UNSUPPORTED = (
    "add_cross_attention",
    "pruned_heads",
    "quantization_config",
    "auto_map",
    "transformers_weights",
)


@dataclass(frozen=True)
class Config:
    """Everything about a model's shape and arithmetic that its weights do not say."""

    vocab_size: int
    n_positions: int
    n_embd: int
    n_layer: int
    n_head: int
    n_inner: int
    activation_function: str
    layer_norm_epsilon: float
    scale_attn_weights: bool
    scale_attn_by_inverse_layer_idx: bool
    tie_word_embeddings: bool
    bos_token_id: int | None
    eos_token_ids: tuple[int, ...]

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> "Config":
        """Read the contents of a `config.json`, refusing what gptkit would compute wrongly."""
        _check_architecture(settings)
        settings = {
            **settings,
            **{_ALIASES[key]: settings[key] for key in _ALIASES if key in settings},
        }
        sizes: dict[str, Any] = {
            name: check_int(f"The model's {name}", settings.get(name, default), 1, limit)
            for name, (default, limit) in _SIZES.items()
        }
        if sizes["n_embd"] % sizes["n_head"]:
            raise GptkitError(
                f"The model's n_embd ({sizes['n_embd']}) must divide by its n_head "
                f"({sizes['n_head']}). Check its config.json."
            )
        inner = 4 * sizes["n_embd"] if settings.get("n_inner") is None else settings["n_inner"]
        activation = settings.get("activation_function", "gelu_new")
        epsilon = settings.get("layer_norm_epsilon", 1e-5)
        starts = _token_ids(settings, "bos_token_id", sizes["vocab_size"])
        return cls(
            **sizes,
            **{name: _switch(settings, name) for name in _SWITCHES},
            n_inner=check_int("The model's n_inner", inner, 1, _MAX_INNER),
            activation_function=check_choice("The model's activation", activation, ACTIVATIONS),
            layer_norm_epsilon=check_number("The model's layer_norm_epsilon", epsilon, 0, 1),
            bos_token_id=starts[0] if starts else None,
            eos_token_ids=_token_ids(settings, "eos_token_id", sizes["vocab_size"]),
        )

    def to_dict(self) -> dict[str, Any]:
        """The contents of a `config.json` that transformers reads as this model."""
        settings = asdict(self)
        ends = list(settings.pop("eos_token_ids"))
        return {
            "model_type": "gpt2",
            "architectures": ["GPT2LMHeadModel"],
            **settings,
            "eos_token_id": ends[0] if len(ends) == 1 else ends or None,
        }

    @property
    def head_size(self) -> int:
        return self.n_embd // self.n_head

    @property
    def activation(self) -> str:
        """`gelu_tanh`, `gelu_erf` or `relu`."""
        return ACTIVATIONS[self.activation_function]

    @property
    def unembedding(self) -> str:
        """The name of the [vocab, width] matrix that turns the last state into logits."""
        return "wte.weight" if self.tie_word_embeddings else "lm_head.weight"

    def attention_scale(self, layer: int) -> float:
        """What the products of queries and keys are multiplied by."""
        scale = 1 / math.sqrt(self.head_size) if self.scale_attn_weights else 1.0
        return scale / (layer + 1) if self.scale_attn_by_inverse_layer_idx else scale

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor of the model. Linear layers are [inputs, outputs], as GPT-2 stores them."""
        width = self.n_embd
        block = {
            "ln_1": (width,),
            "attn.c_attn": (width, 3 * width),
            "attn.c_proj": (width, width),
            "ln_2": (width,),
            "mlp.c_fc": (width, self.n_inner),
            "mlp.c_proj": (self.n_inner, width),
        }
        modules = {f"h.{n}.{name}": block[name] for n in range(self.n_layer) for name in block}
        shapes = {"wte.weight": (self.vocab_size, width), "wpe.weight": (self.n_positions, width)}
        biased: dict[str, tuple[int, ...]] = {}
        for name, shape in {**modules, "ln_f": (width,)}.items():
            biased |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
        return {**shapes, **biased, self.unembedding: (self.vocab_size, width)}


def _check_architecture(settings: Mapping[str, Any]) -> None:
    # The oldest GPT-2 checkpoints have no model_type.
    kind = settings.get("model_type", "gpt2" if "n_embd" in settings else None)
    if kind != "gpt2":
        found = (
            "The configuration names no model_type" if kind is None else f"This is a {kind!r} model"
        )
        raise GptkitError(f"{found}, and gptkit reads only the GPT-2 architecture.")
    options = [option for option in _UNSUPPORTED if settings.get(option)]
    if not settings.get("is_causal", True):
        options.append("is_causal to false")
    if options:
        raise GptkitError(
            f"The model's configuration sets {' and '.join(options)}, which gptkit does not "
            "support. It reads plain GPT-2 decoders only."
        )


def _switch(settings: Mapping[str, Any], name: str) -> bool:
    value = settings.get(name, _SWITCHES[name])
    if value not in (True, False):
        raise GptkitError(f"The model's {name} must be true or false, not {value!r}.")
    return bool(value)


def _token_ids(settings: Mapping[str, Any], key: str, vocab_size: int) -> tuple[int, ...]:
    # Small models often keep GPT-2's default id, for which they have no row: that means none.
    value = settings.get(key, 50256)
    ids = value if isinstance(value, list) else [value]
    return tuple(token for token in ids if type(token) is int and 0 <= token < vocab_size)
