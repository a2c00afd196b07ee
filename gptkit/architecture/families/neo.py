"""GPT-Neo, as in TinyStories: GPT-2 with unscaled scores, and a sliding window in some blocks."""

from collections.abc import Mapping
from typing import Any

from gptkit.architecture.families.family import Family, Sliding, Windows, which_slide, windows_of
from gptkit.architecture.families.gpt2 import GPT2
from gptkit.base.errors import GptkitError

_GLOBAL, _LOCAL = "global", "local"
_WINDOW, _PATTERNS = 256, [([_GLOBAL, _LOCAL], 12)]  # transformers' defaults


def _read_windows(settings: Mapping[str, Any], layers: int) -> Windows:
    key, kinds = "attention_layers", settings.get("attention_layers")
    if kinds is None:
        key, kinds = "attention_types", _expand(settings.get("attention_types"), layers)
    slides = which_slide(key, kinds, layers, _GLOBAL, _LOCAL)
    return windows_of("window_size", settings.get("window_size", _WINDOW), slides)


def _expand(patterns: Any, layers: int) -> list[str]:
    """Each block's kind of attention, from patterns that each come with their number of repeats."""
    try:
        runs = (kinds * min(repeats, layers + 1) for kinds, repeats in patterns or _PATTERNS)
        return [kind for run in runs for kind in run]
    except (TypeError, ValueError):
        raise GptkitError(
            'The model\'s attention_types must look like [[["global", "local"], 6]].'
        ) from None


def _write_windows(windows: Windows) -> dict[str, Any]:
    return {
        "attention_types": [[[_LOCAL if window else _GLOBAL for window in windows], 1]],
        "window_size": next(filter(None, windows), _WINDOW),
    }


NEO = Family(
    model_class="GPTNeoForCausalLM",
    settings={
        "vocab_size": ("vocab_size", 50257),
        "n_positions": ("max_position_embeddings", 2048),
        "n_embd": ("hidden_size", 2048),
        "n_layer": ("num_layers", 24),
        "n_head": ("num_heads", 16),
        "n_inner": ("intermediate_size", None),
        "activation_function": ("activation_function", "gelu_new"),
        "layer_norm_epsilon": ("layer_norm_epsilon", 1e-5),
        "tie_word_embeddings": ("tie_word_embeddings", True),
        "bos_token_id": ("bos_token_id", 50256),
        "eos_token_id": ("eos_token_id", 50256),
    },
    aliases={"num_attention_heads": "num_heads", "num_hidden_layers": "num_layers"},
    switches={"scale_attn_weights": False, "qkv_bias": False},
    sliding=Sliding(
        ("attention_types", "attention_layers", "window_size"), _read_windows, _write_windows
    ),
    modules={
        **GPT2.modules,
        "h.{}.attn.c_attn": tuple(f"h.{{}}.attn.attention.{part}_proj" for part in "qkv"),
        "h.{}.attn.c_proj": ("h.{}.attn.attention.out_proj",),
    },
    body="transformer",
    buffers=r"h\.\d+\.attn\.attention\.(masked_)?bias",
)
