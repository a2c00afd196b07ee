"""Tiny models whose sizes and switches are drawn at random."""

from tests import tiny

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
WINDOWS = [2, 3, 7, 16, 17, 33]  # around the size of a block of the cache


def family_for(seed):
    return list(tiny.FAMILIES)[seed % len(tiny.FAMILIES)]


def draw_model(draw, family):
    """`draw` is a `random.Random`."""
    settings = _DRAWS[family](draw) | {
        "vocab_size": draw.choice([257, 258, 320]),
        "tie_word_embeddings": draw.random() < 0.5,
    }
    print(family, settings)  # shown on failure
    return tiny.make_model(draw.randrange(1000), family, **settings)


def _gpt2(draw):
    heads = draw.choice([1, 2, 3, 5])
    return {
        "n_head": heads,
        # The fused attention takes only multiples of 8.
        "n_embd": heads * draw.choice([3, 5, 8, 8, 12, 16, 24]),
        "n_layer": draw.randint(1, 3),
        "n_positions": draw.choice([2, 17, 64, 65, 150]),
        "n_inner": draw.choice([None, 7, 40, 130]),
        "activation_function": draw.choice(["gelu_new", "gelu", "relu", "gelu_pytorch_tanh"]),
        "layer_norm_epsilon": draw.choice([1e-5, 1e-12, 0.05]),
        "scale_attn_weights": draw.random() < 0.7,
        "scale_attn_by_inverse_layer_idx": draw.random() < 0.5,
    }


def _neox(draw):
    heads = draw.choice([1, 2, 3])
    # It rotates only multiples of 16.
    size, share = draw.choice([(8, 0.25), (12, 0.5), (6, 1.0), (16, 1.0), (32, 0.5), (64, 0.25)])
    return _rotary_model(draw, partial_rotary_factor=share) | {
        "num_attention_heads": heads,
        "hidden_size": heads * size,
        "hidden_act": draw.choice(["gelu", "gelu_fast", "relu"]),
        "layer_norm_eps": draw.choice([1e-5, 0.05]),
        "use_parallel_residual": draw.random() < 0.5,
    }


def _llama(draw):
    key_heads, group = draw.choice([1, 2, 3]), draw.choice([1, 2, 3])
    return _rotary_model(draw) | {
        "num_attention_heads": key_heads * group,
        "num_key_value_heads": key_heads,
        "hidden_size": key_heads * group * draw.choice([5, 8, 16]),
        "head_dim": draw.choice([6, 8, 16, 16, 32]),
        "hidden_act": draw.choice(["silu", "silu", "gelu"]),
        "rms_norm_eps": draw.choice([1e-6, 0.05]),
        "mlp_bias": draw.random() < 0.5,
    }


def _neo(draw):
    heads, layers = draw.choice([1, 2, 3]), draw.randint(1, 3)
    kinds = ["local", *draw.choices(["local", "global"], k=layers - 1)]
    return {
        "num_heads": heads,
        "hidden_size": heads * draw.choice([5, 8, 8, 16, 24]),
        "num_layers": layers,
        "attention_types": [[draw.sample(kinds, layers), 1]],
        "window_size": draw.choice(WINDOWS),
        "max_position_embeddings": draw.choice([40, 64, 65, 150]),
        "intermediate_size": draw.choice([None, 7, 40, 130]),
        "activation_function": draw.choice(["gelu_new", "gelu", "relu"]),
        "layer_norm_epsilon": draw.choice([1e-5, 0.05]),
    }


def _qwen3(draw):
    settings = _llama(draw)
    del settings["mlp_bias"]
    return settings | {
        "use_sliding_window": draw.random() < 0.7,
        "sliding_window": draw.choice(WINDOWS),
        "max_window_layers": draw.randrange(settings["num_hidden_layers"]),
    }


def _qwen2(draw):
    settings = _qwen3(draw)
    del settings["attention_bias"]
    settings["hidden_size"] = settings["num_attention_heads"] * settings.pop("head_dim")
    return settings


def _rotary_model(draw, **rope):
    context = draw.choice([17, 64, 65, 150])
    scalings = [
        {"rope_type": "default"},
        {"rope_type": "linear", "factor": 3.0},
        LLAMA3 | {"original_max_position_embeddings": context - 1},
    ]
    return {
        "rope_parameters": rope | draw.choice(scalings) | {"rope_theta": draw.choice([50.0, 1e5])},
        "max_position_embeddings": context,
        "num_hidden_layers": draw.randint(1, 3),
        "intermediate_size": draw.choice([7, 40, 130]),
        "attention_bias": draw.random() < 0.5,
    }


_DRAWS = {
    "gpt2": _gpt2,
    "gpt_neox": _neox,
    "llama": _llama,
    "gpt_neo": _neo,
    "qwen2": _qwen2,
    "qwen3": _qwen3,
}
