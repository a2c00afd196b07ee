"""The configurations of the other families, as old and new releases of transformers write them."""

from copy import deepcopy

import pytest
import transformers

from gptkit import GptkitError
from gptkit.architecture.config import Config
from tests.drawn import LLAMA3

SCALING = LLAMA3 | {"original_max_position_embeddings": 1024}
SLIDING = {"num_hidden_layers": 2, "use_sliding_window": True}


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt_neox", {}),
        ("gpt_neox", {"rotary_pct": 0.5, "rotary_emb_base": 500, "use_parallel_residual": False}),
        ("gpt_neox", {"rope_scaling": {"type": "linear", "factor": 2.0}}),
        ("llama", {}),
        ("llama", {"rope_theta": 1e5, "rope_scaling": None, "num_key_value_heads": 8}),
        ("llama", {"rope_theta": 5e5, "rope_scaling": SCALING, "eos_token_id": [2, 7]}),
        ("gpt_neo", {}),
        ("gpt_neo", {"num_layers": 3, "attention_types": [[["local"], 2], [["global"], 1]]}),
        ("gpt_neo", {"num_layers": 2, "attention_types": [[["global"], 2]], "window_size": 9}),
        ("qwen2", {}),
        ("qwen2", {"sliding_window": 512, "max_window_layers": 3, "num_key_value_heads": None}),
        ("qwen2", {"use_sliding_window": True, "rope_theta": 1e6}),
        ("qwen3", {}),
        ("qwen3", {"hidden_size": 100, "attention_bias": True, "sliding_window": None}),
        ("qwen3", SLIDING | {"layer_types": ["sliding_attention", "full_attention"]}),
    ],
)
def test_defaults_and_older_keys_mean_what_they_do_to_transformers(family, settings):
    def through_transformers(given):
        return Config.from_dict(transformers.AutoConfig.for_model(**deepcopy(given)).to_dict())

    settings = settings | {"model_type": family}
    config = Config.from_dict(settings)
    assert config == through_transformers(settings) == through_transformers(config.to_dict())


@pytest.mark.parametrize(
    ("family", "settings", "named"),
    [
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "rope_type.*'dynamic'"),
        ("gpt_neox", {"rope_parameters": {"rope_type": "yarn"}}, "rope_type.*'yarn'"),
        ("llama", {"rope_scaling": {"rope_type": "llama3", "factor": 8.0}}, "low_freq_factor"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved"),
        ("llama", {"sliding_window": 128}, "sliding_window"),
        ("llama", {"num_key_value_heads": 5}, "num_key_value_heads"),
        ("llama", {"hidden_act": "relu2"}, "hidden_act.*'relu2'"),
        ("gpt_neox", {"rotary_pct": 0.1}, "rotary_pct"),
        ("gpt_neo", {"num_layers": 3}, "attention_types.*3 layers"),
        ("gpt_neo", {"attention_types": [[["local"], 10**12]]}, "attention_types"),
        ("gpt_neo", {"attention_types": ["local"]}, "attention_types"),
        ("gpt_neo", {"attention_layers": ["sparse"] * 24}, "attention_layers"),
        ("gpt_neo", {"window_size": 0}, "window_size"),
        ("qwen2", {"layer_types": ["sliding_attention"] * 32}, "sliding_window"),
        ("qwen3", SLIDING | {"layer_types": ["linear_attention"] * 2}, "layer_types"),
        ("qwen3", {"attention_chunk_size": 8}, "attention_chunk_size"),
        ("qwen3", {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}, "'yarn'"),
        ("qwen3_moe", {}, "'qwen3_moe'"),
        ("mistral", {}, "'mistral'"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(family, settings, named):
    with pytest.raises(GptkitError, match=named):
        Config.from_dict(settings | {"model_type": family})
