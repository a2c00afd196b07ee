"""Bundles of format 1 get capture, `Patch` and `weights` without a new export."""

import numpy as np
import onnx
import pytest
import torch
import transformers

import gptkit
from tests.hooks import run_hooked
from tests.released.format_1.program import FILES
from tests.tiny import relative_error

IDS, Z = list(range(40, 60)), "blocks.0.attn.hook_z"
ERROR = {"fp32": 1e-5, "fp16": 0.01, "int8": 0.08, "int4": 0.4}


@pytest.fixture(scope="module")
def reference():
    """transformers, given the weights where the old graphs say that they lie."""
    config = transformers.AutoConfig.from_pretrained(FILES / "fp32")
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    tensors = onnx.load(FILES / "fp32/onnx/model.onnx").graph.initializer
    found = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in tensors}
    assert not model.transformer.load_state_dict(found, strict=False).missing_keys
    return model.eval()


@pytest.mark.parametrize("precision", ERROR)
@pytest.mark.parametrize("provider", ["auto", "cpu"])
def test_capture_and_patch(reference, precision, provider):
    def edit(name, x):
        if name == Z:
            x[-5:, 1] = 3

    model = gptkit.load(FILES / precision, provider=provider, threads=1)
    out = model.forward(IDS, capture="*", edits=[gptkit.Patch(Z, 3, range(-5, 0), heads=1)])
    logits, found = run_hooked(reference, IDS, edit)
    assert relative_error(out.logits, logits) < ERROR[precision]
    lost = {name for name in found if ".ln" in name and precision in ("int8", "int4")}
    assert out.activations.keys() == found.keys() - lost
    for name, values in out.activations.items():
        seen = np.isfinite(found[name])
        assert relative_error(values[seen], found[name][seen]) < ERROR[precision], name


@pytest.mark.parametrize("name", ["blocks.0.ln1.hook_out", "*.ln2.*"])
def test_folded_norms_are_refused_and_never_given_as_they_are(name):
    model = gptkit.load(FILES / "int8", threads=1)
    for options in ({"capture": name}, {"edits": [gptkit.Patch(name, 0)]}):
        with pytest.raises(gptkit.GptkitError, match="Export it again"):
            model.forward(IDS, **options)


def test_weights(reference):
    found = gptkit.load(FILES / "fp32", provider="cpu", threads=1).weights.W_out
    expected = [block.mlp.c_proj.weight.detach() for block in reference.transformer.h]
    np.testing.assert_array_equal(found, torch.stack(expected))
