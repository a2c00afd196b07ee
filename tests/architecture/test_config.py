import copy
import math
import re

import numpy as np
import pytest
import torch
from transformers import AutoConfig, GPT2Config, GPT2LMHeadModel, PreTrainedConfig
from transformers.activations import ACT2FN

from gptkit import GptkitError
from gptkit.architecture.config import ACTIVATIONS, Config
from gptkit.architecture.families import FAMILIES
from gptkit.architecture.numpy_ops import NumpyOps

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SMALL = {"vocab_size": 11, "n_positions": 7, "n_embd": 6, "n_layer": 2, "n_head": 2}


def read(**settings):
    return Config.from_dict({"model_type": "gpt2", **settings})


def test_the_defaults_are_those_of_transformers():
    assert read() == Config.from_dict(GPT2Config().to_dict())


@pytest.mark.parametrize("settings", [{}, {"n_inner": 5, "tie_word_embeddings": False}])
def test_weight_shapes_are_those_of_transformers(settings):
    config = read(**SMALL, **settings)
    model = GPT2LMHeadModel(GPT2Config(**config.to_dict()))
    shapes = {n.removeprefix("transformer."): tuple(p.shape) for n, p in model.named_parameters()}
    assert config.weight_shapes() == shapes


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_is_the_function_that_transformers_means(name):
    x = np.linspace(-5, 5, 101)
    expected = ACT2FN[name](torch.tensor(x)).numpy()
    np.testing.assert_allclose(
        NumpyOps(read(activation_function=name), {}).activate(x), expected, atol=1e-8
    )


@pytest.mark.parametrize("ends", [None, 3, [3, 4]])
def test_a_configuration_survives_being_written(ends):
    config = read(**SMALL, eos_token_id=ends, scale_attn_weights=False)
    assert Config.from_dict(config.to_dict()) == config
    assert config.to_dict()["eos_token_id"] == ends


def test_generic_names_are_read_as_transformers_reads_them():
    settings = {"n_embd": 768, "hidden_size": 24, "num_hidden_layers": 2}
    assert read(**settings).n_embd == GPT2Config(**settings).n_embd == 24
    assert read(**settings).n_layer == 2


def test_a_default_token_without_a_row_means_none():
    config = read(**SMALL, bos_token_id=50256)
    assert (config.bos_token_id, config.eos_token_ids) == (None, ())


def test_only_a_gpt2_may_lack_a_model_type():
    assert Config.from_dict(SMALL).n_embd == 6
    with pytest.raises(GptkitError, match="no model_type"):
        Config.from_dict({"hidden_size": 768, "intermediate_size": 3072})


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"model_type": "bert"}, "'bert'"),
        ({"activation_function": "mish"}, "'mish'"),
        ({"add_cross_attention": True}, "add_cross_attention"),
        ({"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"auto_map": {"AutoModel": "custom.Model"}}, "auto_map"),
        ({"is_causal": False}, "is_causal"),
        ({"scale_attn_weights": "false"}, "scale_attn_weights"),
        ({"n_head": 5}, "must divide"),
        ({"n_layer": 0}, "n_layer"),
        ({"n_layer": 10**9}, "n_layer"),
        ({"n_inner": 0}, "n_inner"),
        ({"vocab_size": "50257"}, "vocab_size"),
        ({"layer_norm_epsilon": math.nan}, "layer_norm_epsilon"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused_by_name(settings, named):
    with pytest.raises(GptkitError, match=named):
        read(**settings)


@pytest.mark.parametrize("family", ["gpt_neox", "llama"])
@pytest.mark.parametrize(
    ("settings", "named"),
    [
        *(
            ({"rope_scaling": {"type": kind, "factor": 2}}, f"rope_type.*'{kind}'")
            for kind in ("dynamic", "yarn", "longrope")
        ),
        ({"rope_parameters": {"rope_type": "yarn"}}, "'yarn'"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5}}}, "differ between layers"),
        ({"rope_parameters": {"rope_theta": 1e-320}}, "rope_theta"),
        ({"rope_scaling": {"type": "linear", "factor": 1e-320}}, "factor"),
        ({"rope_scaling": LLAMA3 | {"original_max_position_embeddings": 5.5}}, "original_max"),
        ({"sliding_window": 8}, "sliding_window"),
        ({"attention_chunk_size": 8}, "attention_chunk_size"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ({"per_layer_config": {"0": {"intermediate_size": 8}}}, "per_layer_config"),
        ({"kv_sharing_modes": ["x"]}, "kv_sharing_modes"),
        ({"hidden_act": "relu2"}, "hidden_act.*'relu2'"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"auto_map": {"AutoModel": "custom.Model"}}, "auto_map"),
        ({"is_causal": False}, "is_causal"),
    ],
)
def test_so_it_is_in_the_rotary_families(family, settings, named):
    with pytest.raises(GptkitError, match=named):
        read(model_type=family, **settings)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"partial_rotary_factor": 0.5}),
        ("llama", {"rope_interleaved": True}),
        ("llama", {"num_key_value_heads": 5}),
        ("gpt_neox", {"head_dim": 32}),
        ("gpt_neox", {"rotary_pct": 0.01}),
    ],
)
def test_and_for_what_one_of_them_lacks(family, settings):
    with pytest.raises(GptkitError, match=next(iter(settings))):
        read(model_type=family, **settings)


@pytest.mark.parametrize("family", ["gpt_neox", "llama"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"rope_theta": 5e5, "rotary_emb_base": 300, "rotary_pct": 0.5},
        {"rope_scaling": LLAMA3},
        {"rope_scaling": LLAMA3 | {"original_max_position_embeddings": 64}},
    ],
    ids=str,
)
def test_their_settings_are_read_as_transformers_reads_them(family, settings):
    theirs = AutoConfig.for_model(family, **copy.deepcopy(settings)).to_dict()
    assert read(model_type=family, **settings) == Config.from_dict(theirs)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_setting_that_transformers_has_is_read_or_changes_no_logit(family):
    """A new release may add one, which must then be read or refused."""
    own = AutoConfig.for_model(family).to_dict().keys() - PreTrainedConfig().to_dict().keys()
    known = {key for key, _ in FAMILIES[family].settings.values()}
    known |= {"rope_parameters", "add_cross_attention"}
    known.update(FAMILIES[family].sliding.keys if FAMILIES[family].sliding else ())
    idle = r".*(dropout|pdrop)|summary_.*|initializer_range|use_cache|pad_token_id|is_decoder"
    same_sums = ("pretraining_tp", "reorder_and_upcast_attn")
    assert not [key for key in own - known if not (re.fullmatch(idle, key) or key in same_sums)]
