"""Gradients against torch autograd, in each family."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

from gptkit.analysis.measure import backward
from gptkit.architecture.block import transformer
from gptkit.architecture.product import pays_off
from gptkit.architecture.tape import Tape
from tests.gradients import blocks_of, mean_jacobians
from tests.tiny import relative_error

IDS = np.random.default_rng(0).integers(256, size=(2, 22))
# In a block: the module that reads the heads' outputs, and the one that reads the neurons.
READERS = {
    "gpt2": ("attn.c_proj", "mlp.c_proj"),
    "gpt_neox": ("attention.dense", "mlp.dense_4h_to_h"),
    "llama": ("self_attn.o_proj", "mlp.down_proj"),
    "gpt_neo": ("attn.attention.out_proj", "mlp.c_proj"),
    "qwen3": ("self_attn.o_proj", "mlp.down_proj"),
}


def test_gradients_at_named_activations_in_a_batch(each_family):
    reference, model = each_family.reference, each_family.model
    heads, neurons = READERS[model.config.model_type]
    read = {}
    with ExitStack() as hooks:
        for layer, block in enumerate(blocks_of(reference)):
            for name, path in {
                "hook_resid_pre": "",
                "attn.hook_z": heads,
                "mlp.hook_post": neurons,
            }.items():
                hook = block.get_submodule(path).register_forward_pre_hook(
                    lambda _, x, name=f"blocks.{layer}.{name}": read.update({name: x[0]})
                )
                hooks.enter_context(hook)
        out = reference.base_model(torch.tensor(IDS), output_attentions=True)
    read |= {f"blocks.{n}.attn.hook_pattern": x for n, x in enumerate(out.attentions)}
    cotangent = torch.randn(2, 22, 32, generator=torch.Generator().manual_seed(0))
    expected = torch.autograd.grad(out.last_hidden_state, list(read.values()), cotangent)

    tape = Tape(model.config, model.bundle.weights(), 22)
    found = dict(tape.pull_back(transformer(tape, IDS), cotangent.numpy()))
    for name, gradient in zip(read, expected, strict=True):
        assert relative_error(found[name], gradient.numpy()) < 1e-4, name


@pytest.mark.parametrize("rows", [3, 32])
def test_few_rows_and_many_give_the_jacobians_rows(each_family, rows, monkeypatch):
    model = each_family.model
    assert pays_off(model.config, rows) == (rows == 32)  # so each way through the MLP is taken
    monkeypatch.setattr("gptkit.architecture.tape.VECTORS_AT_ONCE", 12)
    cotangents = np.random.default_rng(1).normal(size=(rows, 32)).astype(np.float32)
    expected = cotangents @ mean_jacobians(each_family.reference, IDS[:1])[0]
    weights = model.bundle.weights()
    with threadpool_limits(2):
        found = dict(backward.pull_back(model.config, weights, IDS[0, :-1], cotangents, 16))
    for layer, gradient in enumerate(expected):
        assert relative_error(found[layer], gradient) < 1e-4
