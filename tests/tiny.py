"""Tiny random models, and what transformers computes with them."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

END = "<|endoftext|>"
VOCAB = 257  # a token a byte, then END


def byte_tokenizer():
    symbols = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: n for n, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=END, eos_token=END
    )


SIZES = {"hidden_size": 32, "num_hidden_layers": 3, "max_position_embeddings": 160}
# Heads of 16 channels, all of which turn, are the smallest that the fused attention rotates.
FAMILIES = {
    "gpt2": {"n_positions": 160, "n_embd": 32, "n_layer": 3, "n_head": 4},
    "gpt_neox": SIZES | {"num_attention_heads": 4, "intermediate_size": 80, "rotary_pct": 0.5},
    "llama": SIZES
    | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "intermediate_size": 48},
    "gpt_neo": {"max_position_embeddings": 160, "hidden_size": 32, "num_layers": 3, "num_heads": 4}
    | {"attention_types": [[["local", "global", "local"], 1]], "window_size": 5},
    "qwen2": SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 48},
}
# Its last two blocks have a window.
FAMILIES["qwen3"] = FAMILIES["llama"] | {
    "use_sliding_window": True,
    "sliding_window": 6,
    "max_window_layers": 1,
}


def make_model(seed=0, family="gpt2", **settings):
    """Weights are large, and gains and biases far from 1 and 0, so that mistakes show."""
    tokens = {"vocab_size": VOCAB, "bos_token_id": VOCAB - 1, "eos_token_id": VOCAB - 1}
    config = transformers.AutoConfig.for_model(family, **(tokens | FAMILIES[family] | settings))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    random = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            is_gain = parameter.ndim == 1 and name.endswith("weight")
            is_linear = parameter.ndim == 2 and any(map(str.isdigit, name))
            spread = 1.5 / config.hidden_size**0.5 if is_linear else 0.4
            if family == "gpt_neo" and "q_proj" in name:  # training makes up for unscaled scores
                spread /= (config.hidden_size / config.num_heads) ** 0.5
            parameter.normal_(1.0 if is_gain else 0.0, spread, generator=random)
    return model.eval()


def add_spike(llama):
    """Only the start token has channel 0, which one gated neuron reads."""
    embedding, block = llama.model.embed_tokens.weight.data, llama.model.layers[0]
    embedding[:, 0], embedding[VOCAB - 1, 0] = 0, 1
    block.self_attn.o_proj.weight.data[0] = 0
    block.mlp.gate_proj.weight.data[5, 0] = block.mlp.up_proj.weight.data[5, 0] = 100
    block.mlp.down_proj.weight.data[:, 5] *= 1e-5


def save(model, folder, **options):
    """Write a checkpoint folder, as `save_pretrained` does."""
    model.save_pretrained(folder, **options)
    byte_tokenizer().save_pretrained(folder)
    return folder


@torch.no_grad()
def run(model, ids):
    """transformers' logits [tokens, vocab] and hidden states [layers + 1, tokens, width]."""
    out = model(torch.tensor([list(ids)]), output_hidden_states=True)
    return out.logits[0].numpy(), torch.cat(out.hidden_states).numpy()


def relative_error(actual, expected):
    return float(np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected))
