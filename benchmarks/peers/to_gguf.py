"""Usage: to_gguf.py CHECKPOINT FILE F32|Q8_0|Q4_0. It needs no torch, unlike llama.cpp's own."""

import ctypes
import json
import sys
import tempfile
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
from safetensors.numpy import load_file


def write_f32(checkpoint: Path, file: Path) -> None:
    config = json.loads((checkpoint / "config.json").read_bytes())
    writer = gguf.GGUFWriter(file, "gpt2")
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(config.get("n_inner") or 4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])

    bpe = json.loads((checkpoint / "tokenizer.json").read_bytes())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in bpe["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for name, tensor in load_file(checkpoint / "model.safetensors").items():
        if name.endswith((".attn.bias", ".attn.masked_bias")):
            continue  # causal masks
        matrix = tensor.T if ".c_" in name else tensor
        renamed = names.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(renamed, np.ascontiguousarray(matrix, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantise(source: Path, file: Path, kind: str) -> None:
    """With llama.cpp's own quantiser, at its default settings."""
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(file), ctypes.byref(settings)):
        sys.exit(f"llama.cpp could not quantise {source}")


if __name__ == "__main__":
    checkpoint, file, kind = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
    if kind == "F32":
        write_f32(checkpoint, file)
    else:
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            write_f32(checkpoint, Path(folder, "f32.gguf"))
            quantise(Path(folder, "f32.gguf"), file, kind)
