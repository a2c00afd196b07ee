"""Llama, as in SmolLM2: RMSNorm, rotary positions, shared key heads and a gated MLP."""

from gptkit.architecture.families.family import Family

LLAMA = Family(
    model_class="LlamaForCausalLM",
    settings={
        "vocab_size": ("vocab_size", 32000),
        "n_positions": ("max_position_embeddings", 2048),
        "n_embd": ("hidden_size", 4096),
        "n_layer": ("num_hidden_layers", 32),
        "n_head": ("num_attention_heads", 32),
        "n_kv_head": ("num_key_value_heads", None),
        "head_size": ("head_dim", None),
        "n_inner": ("intermediate_size", 11008),
        "activation_function": ("hidden_act", "silu"),
        "layer_norm_epsilon": ("rms_norm_eps", 1e-6),
        "qkv_bias": ("attention_bias", False),
        "attention_output_bias": ("attention_bias", False),
        "mlp_bias": ("mlp_bias", False),
        "tie_word_embeddings": ("tie_word_embeddings", False),
        "bos_token_id": ("bos_token_id", 1),
        "eos_token_id": ("eos_token_id", 2),
    },
    switches={"rms_norm": True, "gated": True},
    rotary={"rope_theta": ("rope_theta", 1e4), "partial_rotary_factor": (None, 1.0)},
    unsupported=("rope_interleaved",),
    modules={
        "wte": ("embed_tokens",),
        "h.{}.ln_1": ("layers.{}.input_layernorm",),
        "h.{}.attn.c_attn": tuple(f"layers.{{}}.self_attn.{part}_proj" for part in "qkv"),
        "h.{}.attn.c_proj": ("layers.{}.self_attn.o_proj",),
        "h.{}.ln_2": ("layers.{}.post_attention_layernorm",),
        "h.{}.mlp.c_fc": ("layers.{}.mlp.gate_proj", "layers.{}.mlp.up_proj"),
        "h.{}.mlp.c_proj": ("layers.{}.mlp.down_proj",),
        "ln_f": ("norm",),
        "lm_head": ("lm_head",),
    },
    body="model",
    buffers=r"(layers\.\d+\.self_attn\.)?rotary_emb\.inv_freq",
)
