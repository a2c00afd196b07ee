"""Tiny random GPT-2s, and what transformers computes with them."""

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


def make_model(seed=0, **settings):
    """Weights are large, and gains and biases far from 1 and 0, so that mistakes show."""
    defaults = {
        "vocab_size": VOCAB,
        "n_positions": 160,
        "n_embd": 32,
        "n_layer": 3,
        "n_head": 4,
        "bos_token_id": VOCAB - 1,
        "eos_token_id": VOCAB - 1,
    }
    config = transformers.GPT2Config(**(defaults | settings), attn_implementation="eager")
    model = transformers.GPT2LMHeadModel(config).eval()
    random = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            is_gain = "ln_" in name and name.endswith("weight")
            spread = 1.5 / config.n_embd**0.5 if ".c_" in name and parameter.ndim == 2 else 0.4
            parameter.normal_(1.0 if is_gain else 0.0, spread, generator=random)
    return model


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
