"""From the tensors that a checkpoint stores to exactly those that its configuration calls for."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from gptkit.config import Config
from gptkit.errors import GptkitError
from gptkit.export.checkpoint.pickle_file import read_torch
from gptkit.export.checkpoint.safetensors_file import read_safetensors
from gptkit.export.checkpoint.tensors import LazyTensor, Tensors
from gptkit.progress import log

EMBEDDING = "wte.weight"
HEAD = "lm_head.weight"

# What torch.compile, DistributedDataParallel, peft and the model's own class put before a name.
_WRAPPERS = re.compile(r"^(_orig_mod\.|module\.|base_model\.model\.|transformer\.)+")
# Older releases saved the causal mask, which is no weight. `attn.c_attn.bias` is one.
_MASK = re.compile(r"h\.\d+\.attn\.(masked_)?bias")
_NAMES_SHOWN = 3


def read_tensors(path: Path) -> Tensors:
    """The tensors in a safetensors or PyTorch file, under the names that it gives them."""
    return (
        read_safetensors(path)
        if path.suffix == ".safetensors"
        else state_dict(read_torch(path), path)
    )


def state_dict(contents: object, path: Path) -> Tensors:
    """`contents`, which must be tensors by name."""
    if not isinstance(contents, dict):
        raise GptkitError(f"{path} does not hold a state dict. Save it with `save_pretrained`.")
    others = [key for key, value in contents.items() if not isinstance(value, LazyTensor)]
    if others:
        raise GptkitError(
            f"{path} holds more than weights: {listed(others)}. Save it with `save_pretrained`."
        )
    return {str(name): tensor for name, tensor in contents.items()}


def with_plain_names(stored: Tensors) -> Tensors:
    """The weights among `stored`, named as in `Config.weight_shapes`."""
    tensors: Tensors = {}
    for stored_name, tensor in stored.items():
        name = _WRAPPERS.sub("", stored_name)
        if _MASK.fullmatch(name):
            continue
        if name in tensors:
            raise GptkitError(f"The checkpoint holds {name} twice. Save the model again.")
        if not tensor.is_float:
            raise GptkitError(
                f"The weight {stored_name} is stored as {tensor.dtype}, and gptkit reads only "
                "floats of 16 bits or more. Export the model from before it was quantised."
            )
        tensors[name] = tensor
    return tensors


def fit(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """Settle whether the head is tied, and check that `tensors` are the whole model and no more."""
    tensors = dict(tensors)
    if config.tie_word_embeddings and HEAD in tensors:
        head = tensors.pop(HEAD)
        embedding = tensors.setdefault(EMBEDDING, head)
        if embedding is not head and not _equal(embedding, head, config):
            log.warning("The stored head differs from the embedding, so they are left untied.")
            config, tensors[HEAD] = replace(config, tie_word_embeddings=False), head

    shapes = config.weight_shapes()
    if unknown := [name for name in tensors if name not in shapes]:
        raise GptkitError(
            f"The checkpoint holds weights that are no part of a GPT-2 language model with this "
            f"configuration: {listed(unknown)}. gptkit will not leave them out. If you do not need "
            "them, load the model as a GPT2LMHeadModel and save it again."
        )
    if missing := [name for name in shapes if name not in tensors]:
        raise GptkitError(
            f"The checkpoint lacks weights that its configuration calls for: {listed(missing)}. "
            "Check that both come from the same model."
        )
    for name, shape in shapes.items():
        if tensors[name].shape != shape:
            raise GptkitError(
                f"The weight {name} has shape {list(tensors[name].shape)}, but the configuration "
                f"calls for {list(shape)}. Check that both come from the same model."
            )
    return config, {name: tensors[name] for name in shapes}


def listed(names: Collection[object]) -> str:
    """The first few of `names`, for a message."""
    shown = ", ".join(map(str, list(names)[:_NAMES_SHOWN]))
    return shown if len(names) <= _NAMES_SHOWN else f"{shown} and {len(names) - _NAMES_SHOWN} more"


def _equal(embedding: LazyTensor, head: LazyTensor, config: Config) -> bool:
    return embedding.shape == head.shape == (config.vocab_size, config.n_embd) and np.array_equal(
        embedding.read(), head.read()
    )
