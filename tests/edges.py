"""A transformers model in which each head has its own inputs for queries, keys and values."""

import copy
from contextlib import ExitStack
from functools import cache

import numpy as np
import torch

from tests.gradients import blocks_of
from tests.hooks import MODULES, first_norm

# Of different lengths, and differing first in the middle, at the start and at the end.
CLEAN, CORRUPTED = ["abcde", "fgh", "ijklmn"], ["abXdY", "Zgh", "ijklmW"]
ANSWERS, FOILS = ["y", "p", "r"], ["n", "q", "s"]
TOKENS = {"answer": ANSWERS, "foil": FOILS}


def encoded(model):
    """Each pair's clean ids, corrupted ids, and a function from logits to their difference."""
    for clean, corrupted, *tokens in zip(CLEAN, CORRUPTED, ANSWERS, FOILS, strict=True):
        answer, foil = model.encode("".join(tokens))
        yield (
            model.encode(clean),
            model.encode(corrupted),
            lambda logits, a=answer, f=foil: logits[-1, a] - logits[-1, f],
        )


# Scores are divided by the mean effect, so the pairs' effects must not cancel in any tiny model.
SETS = {"answer": [{"y", "e", "s"}, "3..7", '["s", "t"]'], "foil": [["n", "o"], "0..2", "r"]}


def encoded_with_sets(model):
    """As `encoded`, with the probability difference of SETS."""
    sets = [("yes", "no"), ("34567", "012"), ("st", "r")]
    for (clean, corrupted, _), tokens in zip(encoded(model), sets, strict=True):

        def difference(logits, tokens=tokens):
            probabilities = torch.as_tensor(logits)[-1].softmax(-1)
            answers, foils = (probabilities[model.encode(text)].sum() for text in tokens)
            return answers - foils

        yield clean, corrupted, difference


@cache
def ungrouped(reference):
    """The same function, with a key and a value head for each head."""
    if not hasattr(reference.config, "num_key_value_heads"):
        return reference
    config = copy.deepcopy(reference.config)
    group = config.num_attention_heads // config.num_key_value_heads
    config.num_key_value_heads = config.num_attention_heads
    tensors = reference.state_dict()
    for name, tensor in tensors.items():
        if "k_proj" in name or "v_proj" in name:
            by_head = tensor.unflatten(0, (reference.config.num_key_value_heads, -1))
            tensors[name] = by_head.repeat_interleave(group, 0).flatten(0, 1)
    model = type(reference)(config).eval()
    model.load_state_dict(tensors)
    return model


def run_by_edges(reference, ids, read=lambda receiver, x, senders: x, embeddings=None):
    """The logits, each sender's output [tokens, width], and each receiver's input.

    `read` is given the residual stream and the outputs that are in it, and returns the input.
    """
    model = ungrouped(reference)
    family, heads = model.config.model_type, model.config.num_attention_heads
    _, _, last_norm, attention_name, project, second_norm, *_ = MODULES[family].split()
    outputs, inputs, before_block = {}, {}, {}

    def receive(receiver, x, senders):
        inputs[receiver] = read(receiver, x[0], dict(senders))
        return inputs[receiver][None]

    def embed(_, x):
        outputs["embeddings"] = x[0][0] if embeddings is None else embeddings
        return outputs["embeddings"][None], *x[1:]

    def install(hooks, n, block):
        attention, stream = block.get_submodule(attention_name), []
        norm = first_norm(block)

        def enter(_, x):
            stream.append(x[0])
            before_block.update(outputs)

        def by_head(kinds):
            def hook(layer, _, packed):
                columns = np.arange(packed.shape[-1]).reshape(len(kinds), heads, -1)
                if family == "gpt_neox":
                    columns = columns.reshape(heads, 3, -1).swapaxes(0, 1)
                packed = packed.clone()
                for kind, head in np.ndindex(columns.shape[:2]):
                    x = receive((f"head {n}.{head}", kinds[kind]), stream[0], outputs)
                    own = columns[kind, head]
                    packed[..., own] = layer.forward(norm(x))[..., own]
                return packed

            return hook

        def write(layer, x):
            matrix = layer.weight if family == "gpt2" else layer.weight.T
            for head, both in enumerate(zip(x[0][0].chunk(heads, 1), matrix.chunk(heads))):  # noqa: B905
                outputs[f"head {n}.{head}"] = both[0] @ both[1]

        seen = before_block if getattr(model.config, "use_parallel_residual", False) else outputs
        packing = {"gpt2": {"c_attn": "qkv"}, "gpt_neox": {"query_key_value": "qkv"}}
        for name, kinds in packing.get(family, {f"{c}_proj": c for c in "qkv"}).items():
            hooks.enter_context(getattr(attention, name).register_forward_hook(by_head(kinds)))
        for handle in (
            block.register_forward_pre_hook(enter),
            getattr(attention, project).register_forward_pre_hook(write),
            getattr(block, second_norm).register_forward_pre_hook(
                lambda _, x: receive((f"MLP {n}", ""), x[0], seen)
            ),
            block.mlp.register_forward_hook(lambda _, __, x: outputs.update({f"MLP {n}": x[0]})),
        ):
            hooks.enter_context(handle)

    with ExitStack() as hooks:
        hooks.enter_context(blocks_of(model)[0].register_forward_pre_hook(embed))
        for n, block in enumerate(blocks_of(model)):
            install(hooks, n, block)
        hooks.enter_context(
            getattr(model.base_model, last_norm).register_forward_pre_hook(
                lambda _, x: receive(("logits", ""), x[0], outputs)
            )
        )
        logits = model(torch.tensor([ids]), use_cache=False).logits[0]
    return logits, outputs, inputs
