"""The JSON files through which gptkit and other loaders read a bundle."""

import json
from pathlib import Path
from typing import Any

import tokenizers

from gptkit.architecture.config import Config
from gptkit.bundle import layout
from gptkit.bundle.manifest import write_json
from gptkit.bundle.tokenizer_settings import TEMPLATE, special_tokens
from gptkit.export.checkpoint.model import Checkpoint
from gptkit.files.atomic import write_file
from gptkit.graphs.spec import Form, Tensor


def write_loader_files(checkpoint: Checkpoint, folder: Path, precision: str) -> None:
    """Write the configuration and the tokenizer into `folder`."""
    config = checkpoint.config
    settings = config.to_dict()
    ends = {key: settings[key] for key in ("bos_token_id", "eos_token_id")}
    if precision in layout.FOR_LOADERS:
        # Without this, transformers.js guesses the graph's name, and does not fetch its weights.
        dtype, _ = layout.FOR_LOADERS[precision]
        settings["transformers.js_config"] = {"dtype": dtype, "use_external_data_format": True}
        if config.eos_token_ids:  # onnxruntime-genai refuses a model without one
            write_json(folder / layout.GENAI_CONFIG, _genai_config(config, precision))
    write_json(folder / layout.CONFIG, settings)
    write_json(folder / layout.GENERATION_CONFIG, ends)
    write_json(folder / layout.TOKENIZER_CONFIG, _tokenizer_config(checkpoint))
    write_file(folder / layout.TOKENIZER, _quick_to_load(checkpoint.tokenizer).encode())


def _quick_to_load(definition: str) -> str:
    """With each merge as one string, the older form, a tokenizer loads a third sooner."""
    contents = json.loads(definition)
    merges = [" ".join(pair) for pair in contents["model"].get("merges", ())]
    # That form cannot hold a space, and takes `#version` for a comment.
    if not merges or any(x.count(" ") != 1 or x.startswith("#version") for x in merges):
        return definition
    contents["model"]["merges"] = merges
    return json.dumps(contents, ensure_ascii=False, separators=(",", ":"))


def _tokenizer_config(checkpoint: Checkpoint) -> dict[str, Any]:
    """Settings that every version of transformers reads as `tokenizer.json`, unchanged."""
    config = checkpoint.config
    tokenizer = tokenizers.Tokenizer.from_str(checkpoint.tokenizer)
    ids = {"bos_token": config.bos_token_id, "eos_token": next(iter(config.eos_token_ids), None)}
    tokens = {role: tokenizer.id_to_token(n) for role, n in ids.items() if n is not None}
    tokens |= special_tokens(checkpoint.tokenizer_config)
    tokens.setdefault("pad_token", tokens.get("eos_token"))
    tokens[TEMPLATE] = checkpoint.tokenizer_config.get(TEMPLATE)
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": [Tensor.INPUT_IDS, Tensor.ATTENTION_MASK],
        "model_max_length": config.n_positions,
        "padding_side": "left",
        "clean_up_tokenization_spaces": False,
        **{role: token for role, token in tokens.items() if token},
    }


def _genai_config(config: Config, precision: str) -> dict[str, Any]:
    past, present = (
        [name.replace(".0.", ".%d.") for name in names]
        for names in (Tensor.past(0), Tensor.present(0))
    )
    ends = list(config.eos_token_ids)
    return {
        "model": {
            "type": "decoder",  # its "gpt2" means another layout of the cache
            "vocab_size": config.vocab_size,
            "context_length": config.n_positions,
            "bos_token_id": ends[0] if config.bos_token_id is None else config.bos_token_id,
            "eos_token_id": ends,
            "pad_token_id": ends[0],
            "decoder": {
                "filename": layout.graph_file(Form.STANDARD, precision),
                "session_options": {"provider_options": []},
                "hidden_size": config.n_embd,
                "head_size": config.head_size,
                "num_attention_heads": config.n_head,
                "num_key_value_heads": config.n_kv_head,
                "num_hidden_layers": config.n_layer,
                "inputs": {
                    "input_ids": Tensor.INPUT_IDS,
                    "attention_mask": Tensor.ATTENTION_MASK,
                    "position_ids": Tensor.POSITION_IDS,
                    "past_key_names": past[0],
                    "past_value_names": past[1],
                },
                "outputs": {
                    "logits": Tensor.LOGITS,
                    "present_key_names": present[0],
                    "present_value_names": present[1],
                },
            },
        },
        "search": {"max_length": config.n_positions, "past_present_share_buffer": False},
    }
