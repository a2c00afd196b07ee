"""Tiny models for the native kernels. No size fills a tile, and a context takes two passes."""

from unittest import mock

import gptkit
from tests import tiny

CONTEXT = 300

_ROTARY = {"num_hidden_layers": 2, "max_position_embeddings": CONTEXT}
_GPT2 = {"n_layer": 2, "n_positions": CONTEXT}
# The ridge and the twin are made only for heads that ONNX Runtime's fused attention takes.
_DRAFTING = _GPT2 | {"n_head": 2, "n_embd": 160, "n_inner": 193, "vocab_size": 259}
SETTINGS = {
    "gpt2-int8": _GPT2 | {"n_head": 3, "n_embd": 39, "n_inner": 71, "vocab_size": 263},
    "gpt_neox-int4": _ROTARY
    | {"num_attention_heads": 2, "hidden_size": 72, "intermediate_size": 131, "hidden_act": "gelu"},
    # More queries share its one key head than attend together.
    "llama-int8": _ROTARY
    | {"num_attention_heads": 7, "num_key_value_heads": 1, "head_dim": 18, "hidden_size": 35}
    | {"intermediate_size": 45, "tie_word_embeddings": False, "vocab_size": 300},
    "gpt_neo-int8": {"max_position_embeddings": CONTEXT, "num_layers": 2, "num_heads": 3}
    | {"hidden_size": 39, "attention_types": [[["local"], 2]], "window_size": 37},
    # Its window is shorter than a tree of drafts is deep.
    "qwen3-int8": _ROTARY
    | {"num_attention_heads": 4, "head_dim": 22, "hidden_size": 35, "sliding_window": 3},
    "gpt2-ridge-int4": _DRAFTING | {"activation_function": "relu"},
    "gpt2-twin-fp32": _DRAFTING | {"tie_word_embeddings": False},
}
INTEGERS = [name for name in SETTINGS if not name.endswith("fp32")]


def export(name, folder):
    """The transformers model, its checkpoint and its bundle."""
    family, *_, precision = name.split("-")
    reference = tiny.make_model(family=family, **SETTINGS[name])
    if family == "llama":
        tiny.add_spike(reference)
    checkpoint = tiny.save(reference, folder / "checkpoint")
    with mock.patch("gptkit.export.build.MIN_WEIGHTS_FOR_TWIN", 0):
        bundle = gptkit.export_model(checkpoint, folder / "bundle", precision=precision)
    return reference, checkpoint, bundle
