"""Qwen2 and 2.5, which are Llama with biases on the queries, keys and values, and Qwen3.

Qwen3 drops those biases, and norms each head's queries and keys.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gptkit.architecture.families.family import Sliding, Windows, which_slide, windows_of
from gptkit.architecture.families.llama import LLAMA
from gptkit.base.checks import check_int

_FULL, _SLIDING = "full_attention", "sliding_attention"


def _read_windows(settings: Mapping[str, Any], layers: int) -> Windows:
    size = settings.get("sliding_window", 4096) if settings.get("use_sliding_window") else None
    if (kinds := settings.get("layer_types")) is not None:
        slides = which_slide("layer_types", kinds, layers, _FULL, _SLIDING)
    elif size is None:
        slides = [False] * layers
    else:
        first = check_int("The model's max_window_layers", settings.get("max_window_layers", 28), 0)
        slides = [layer >= first for layer in range(layers)]
    return windows_of("sliding_window", size, slides)


def _write_windows(windows: Windows) -> dict[str, Any]:
    return {
        "use_sliding_window": any(windows),
        "sliding_window": next(filter(None, windows), None),
        "layer_types": [_SLIDING if window else _FULL for window in windows],
    }


_SETTINGS = {
    **{name: setting for name, setting in LLAMA.settings.items() if not name.endswith("_bias")},
    "vocab_size": ("vocab_size", 151936),
    "n_positions": ("max_position_embeddings", 32768),
    "n_kv_head": ("num_key_value_heads", 32),
    "n_inner": ("intermediate_size", 22016),
    "bos_token_id": ("bos_token_id", None),
    "eos_token_id": ("eos_token_id", None),
}
_SWITCHES = {**LLAMA.switches, "mlp_bias": False}

QWEN2 = replace(
    LLAMA,
    model_class="Qwen2ForCausalLM",
    tokenizer_class="Qwen2Tokenizer",
    settings=_SETTINGS,
    switches=_SWITCHES | {"qkv_bias": True, "attention_output_bias": False},
    sliding=Sliding(
        ("use_sliding_window", "sliding_window", "max_window_layers", "layer_types"),
        _read_windows,
        _write_windows,
    ),
)

QWEN3 = replace(
    QWEN2,
    model_class="Qwen3ForCausalLM",
    settings={
        **_SETTINGS,
        "head_size": ("head_dim", 128),
        "qkv_bias": ("attention_bias", False),
        "attention_output_bias": ("attention_bias", False),
    },
    switches=_SWITCHES | {"qk_norm": True},
    modules={
        **LLAMA.modules,
        "h.{}.attn.q_norm": ("layers.{}.self_attn.q_norm",),
        "h.{}.attn.k_norm": ("layers.{}.self_attn.k_norm",),
    },
)
