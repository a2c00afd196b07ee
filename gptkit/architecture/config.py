"""The sizes and switches of the block, read from and written as transformers' `config.json`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gptkit.architecture.families import FAMILIES
from gptkit.architecture.families.family import Family
from gptkit.architecture.layers import Architecture
from gptkit.architecture.rotary import Rotary
from gptkit.base.checks import check_choice, check_int, check_number
from gptkit.base.errors import GptkitError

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
    "silu": "silu",
    "swish": "silu",
}
_LIMITS = {
    "vocab_size": 1_000_000,
    "n_positions": 131_072,
    "n_embd": 16_384,
    "n_layer": 256,
    "n_head": 256,
    "n_kv_head": 256,
    "head_size": 16_384,
    "n_inner": 65_536,
}
# Each makes transformers build or load another model than the one that gptkit would.
_UNSUPPORTED = (
    "add_cross_attention",
    "pruned_heads",
    "quantization_config",
    "auto_map",
    "transformers_weights",
    "per_layer_config",
)
# With any of these, transformers' cache hides a part of the past. No GPT-2 is trained so.
_WINDOWED = ("sliding_window", "attention_chunk_size", "kv_sharing_modes", "num_kv_shared_layers")


@dataclass(frozen=True, kw_only=True)
class Config(Architecture):
    """Everything about a model's shape and arithmetic that its weights do not say."""

    model_type: str
    activation_function: str
    layer_norm_epsilon: float
    bos_token_id: int | None
    eos_token_ids: tuple[int, ...]
    norms_lost: bool = False  # the blocks' norms were folded into integers, with no record of how

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> "Config":
        """Read the contents of a `config.json`, refusing what gptkit would compute wrongly."""
        model_type = _model_type(settings)
        family = FAMILIES[model_type]
        aliased = {
            key: settings[alias] for alias, key in family.aliases.items() if alias in settings
        }
        settings = {**settings, **aliased}
        fields = {
            name: _checked(name, key, settings.get(key, default), default)
            for name, (key, default) in family.settings.items()
        }
        fields |= family.switches
        _fill_in_sizes(fields, family)
        if family.rotary and settings.get("head_dim") not in (None, fields["head_size"]):
            raise GptkitError(f"gptkit does not support head_dim in a {family.model_class}.")
        starts, ends = (
            _token_ids(fields.pop(key), fields["vocab_size"])
            for key in ("bos_token_id", "eos_token_id")
        )
        return cls(
            model_type=model_type,
            **fields,
            bos_token_id=starts[0] if starts else None,
            eos_token_ids=ends,
            rotary=_rotary(settings, family, fields) if family.rotary else None,
            windows=family.sliding.read(settings, fields["n_layer"]) if family.sliding else (),
        )

    def to_dict(self) -> dict[str, Any]:
        """The contents of a `config.json` that transformers 4 and 5 read as this model."""
        ends = list(self.eos_token_ids)
        fields = vars(self) | {"eos_token_id": ends[0] if len(ends) == 1 else ends or None}
        settings: dict[str, Any] = {"model_type": self.model_type}
        settings["architectures"] = [self.family.model_class]
        settings |= {key: fields[name] for name, (key, _) in self.family.settings.items()}
        if self.rotary:
            rope = self.rotary.parameters()
            older = {key: rope.pop(name) for name, (key, _) in self.family.rotary.items()}
            settings |= {key: value for key, value in older.items() if key}
            settings |= {"rope_scaling": rope} if self.rotary.scaling else {}
        if self.family.sliding:
            settings |= self.family.sliding.write(self.windows)
        return settings

    @property
    def family(self) -> Family:
        return FAMILIES[self.model_type]

    @property
    def activation(self) -> str:
        """`gelu_tanh`, `gelu_erf`, `relu` or `silu`."""
        return ACTIVATIONS[self.activation_function]


def _model_type(settings: Mapping[str, Any]) -> str:
    # The oldest GPT-2 checkpoints have no model_type.
    kind = settings.get("model_type", "gpt2" if "n_embd" in settings else None)
    if not isinstance(kind, str) or kind not in FAMILIES:
        found = (
            "The configuration names no model_type" if kind is None else f"This is a {kind!r} model"
        )
        raise GptkitError(f"{found}, and gptkit reads only {', '.join(map(repr, FAMILIES))}.")
    family = FAMILIES[kind]
    keys = (*_UNSUPPORTED, *family.unsupported, *(_WINDOWED if family.rotary else ()))
    options = [key for key in keys if settings.get(key)]
    layers = settings.get("layer_types") or []
    if not isinstance(layers, list) or any(layer != "full_attention" for layer in layers):
        options.append("layer_types")
    if family.sliding:
        options = [key for key in options if key not in family.sliding.keys]
    if not settings.get("is_causal", True):
        options.append("is_causal to false")
    if options:
        raise GptkitError(
            f"The model's configuration sets {' and '.join(options)}, which gptkit does not "
            "support. It reads plain decoders only."
        )
    return kind


def _checked(name: str, key: str, value: Any, default: Any) -> Any:
    what = f"The model's {key}"
    follows = value is None and (default is None or name == "n_kv_head")  # from other sizes
    if name in _LIMITS and not follows:
        return check_int(what, value, 1, _LIMITS[name])
    if name == "activation_function":
        return check_choice(what, value, ACTIVATIONS)
    if name == "layer_norm_epsilon":
        return check_number(what, value, 0, 1)
    if isinstance(default, bool):
        if value not in (True, False):
            raise GptkitError(f"{what} must be true or false, not {value!r}.")
        return bool(value)
    return value


def _fill_in_sizes(fields: dict[str, Any], family: Family) -> None:
    """Add the sizes that follow from others unless they are set."""
    fields["n_inner"] = fields["n_inner"] or 4 * fields["n_embd"]
    fields["n_kv_head"] = fields.get("n_kv_head") or fields["n_head"]
    divisions = [] if fields.get("head_size") else [("n_embd", "n_head")]
    for whole, part in [*divisions, ("n_head", "n_kv_head")]:
        if fields[whole] % fields[part]:
            raise GptkitError(
                f"The model's {family.settings[whole][0]} ({fields[whole]}) must divide by its "
                f"{family.settings[part][0]} ({fields[part]}). Check its config.json."
            )
    fields["head_size"] = fields.get("head_size") or fields["n_embd"] // fields["n_head"]


def _rotary(settings: Mapping[str, Any], family: Family, fields: dict[str, Any]) -> Rotary:
    given = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
    if not isinstance(given, dict):
        raise GptkitError(f"The model's rope_parameters must be an object, not {given!r}.")
    if any(isinstance(value, dict) for value in given.values()):
        raise GptkitError("gptkit does not support rope_parameters that differ between layers.")
    trained = "original_max_position_embeddings"  # in transformers' order of preference
    parameters = {trained: settings.get(trained, given.get(trained, fields["n_positions"]))}
    for name, (older, default) in family.rotary.items():
        parameters[name] = given.get(name, settings.get(older or name, default))
        if older is None and parameters[name] not in (default, None):
            raise GptkitError(f"gptkit does not support {name} in a {family.model_class}.")
        parameters[name] = parameters[name] if older else default
    return Rotary.read(given | parameters, fields["head_size"])


def _token_ids(value: object, vocab_size: int) -> tuple[int, ...]:
    # Small models often keep GPT-2's default id, for which they have no row: that means none.
    ids = value if isinstance(value, list) else [value]
    return tuple(token for token in ids if type(token) is int and 0 <= token < vocab_size)
