"""GPT-NeoX, as in Pythia: rotary positions on a part of each head, and the MLP beside attention."""

from gptkit.architecture.families.family import Family

NEOX = Family(
    model_class="GPTNeoXForCausalLM",
    settings={
        "vocab_size": ("vocab_size", 50432),
        "n_positions": ("max_position_embeddings", 2048),
        "n_embd": ("hidden_size", 6144),
        "n_layer": ("num_hidden_layers", 44),
        "n_head": ("num_attention_heads", 64),
        "n_inner": ("intermediate_size", 24576),
        "activation_function": ("hidden_act", "gelu"),
        "layer_norm_epsilon": ("layer_norm_eps", 1e-5),
        "parallel": ("use_parallel_residual", True),
        "qkv_bias": ("attention_bias", True),
        "attention_output_bias": ("attention_bias", True),
        "tie_word_embeddings": ("tie_word_embeddings", False),
        "bos_token_id": ("bos_token_id", 0),
        "eos_token_id": ("eos_token_id", 2),
    },
    rotary={"rope_theta": ("rotary_emb_base", 1e4), "partial_rotary_factor": ("rotary_pct", 0.25)},
    modules={
        "wte": ("embed_in",),
        "h.{}.ln_1": ("layers.{}.input_layernorm",),
        "h.{}.attn.c_attn": ("layers.{}.attention.query_key_value",),
        "h.{}.attn.c_proj": ("layers.{}.attention.dense",),
        "h.{}.ln_2": ("layers.{}.post_attention_layernorm",),
        "h.{}.mlp.c_fc": ("layers.{}.mlp.dense_h_to_4h",),
        "h.{}.mlp.c_proj": ("layers.{}.mlp.dense_4h_to_h",),
        "ln_f": ("final_layer_norm",),
        "lm_head": ("lm_head",),
    },
    body="gpt_neox",
    buffers=r"layers\.\d+\.attention\.((masked_)?bias|rotary_emb\.inv_freq)",
    interleaved=True,
)
