"""`model.weights`: from transformers' own inputs, its matrices must give transformers' outputs."""

from functools import partial

import numpy as np
import pytest
import torch

from gptkit import GptkitError
from tests.hooks import MODULES, run_hooked

IDS = [5, 81, 200, 33, 7]
assert_close = partial(np.testing.assert_allclose, atol=1e-4)


def test_the_ends(each_family):
    weights = each_family.model.weights
    logits, found = run_hooked(each_family.reference, IDS)
    assert_close(weights.W_E[IDS], found["hook_embed"])
    assert_close(found["ln_final.hook_out"] @ weights.W_U, logits)
    if "hook_pos_embed" in found:
        assert_close(weights.W_pos[: len(IDS)], found["hook_pos_embed"])
    else:
        with pytest.raises(GptkitError, match="rotary"):
            _ = weights.W_pos


@pytest.mark.parametrize("layer", [0, 2])
def test_a_block(each_family, layer):
    weights, reference = each_family.model.weights, each_family.reference
    found = run_hooked(reference, IDS)[1]
    here = {name.split("hook_")[1]: x for name, x in found.items() if f".{layer}." in name}
    block = getattr(reference.base_model, MODULES[reference.config.model_type].split()[1])[layer]
    norms = [module for module in block.children() if "Norm" in type(module).__name__]
    states = here["resid_pre"], here.get("resid_mid", here["resid_pre"])
    x, y = (norm(torch.tensor(s)).detach().numpy() for norm, s in zip(norms, states, strict=True))

    for part in "QKV":
        matrix, bias = (getattr(weights, f"{kind}_{part}")[layer] for kind in "Wb")
        own = here[part.lower()]
        assert_close(np.einsum("tw,hwd->thd", x, matrix) + bias, own.repeat(4 // own.shape[1], 1))
    assert_close(np.einsum("thd,hdw->thw", here["z"], weights.W_O[layer]), here["result"])
    assert_close(here["result"].sum(1) + weights.b_O[layer], here["attn_out"])
    assert_close(y @ weights.W_in[layer] + weights.b_in[layer], here.get("pre_linear", here["pre"]))
    assert_close(here["post"] @ weights.W_out[layer] + weights.b_out[layer], here["mlp_out"])
    if "pre_linear" in here:
        assert_close(y @ weights.W_gate[layer], here["pre"])
    else:
        with pytest.raises(GptkitError, match="no gate"):
            _ = weights.W_gate


def test_the_norms(each_family):
    weights, config = each_family.model.weights, each_family.model.config
    found = run_hooked(each_family.reference, IDS)[1]
    first = found["blocks.1.hook_resid_pre"]
    second = found.get("blocks.1.hook_resid_mid", first)
    for name, x, gain, bias in [
        ("blocks.1.ln1", first, weights.ln1_w[1], weights.ln1_b[1]),
        ("blocks.1.ln2", second, weights.ln2_w[1], weights.ln2_b[1]),
        ("ln_final", found["blocks.2.hook_resid_post"], weights.ln_final_w, weights.ln_final_b),
    ]:
        centred = x if config.rms_norm else x - x.mean(1, keepdims=True)
        unit = centred / np.sqrt((centred**2).mean(1, keepdims=True) + config.layer_norm_epsilon)
        assert_close(unit * gain + bias, found[f"{name}.hook_out"])


@pytest.mark.parametrize(
    "name", ["ln1_w", "ln_final_b", "W_E", "W_U", "W_pos", "W_Q", "W_O", "W_in", "b_V", "b_out"]
)
def test_writing_fails_since_it_would_not_reach_the_model(tiny, name):
    with pytest.raises(ValueError, match="read-only"):
        getattr(tiny.model.weights, name)[0] = 0


def test_a_rounded_bundle_points_to_fp32(make_tiny):
    with pytest.raises(GptkitError, match="fp32 bundle"):
        _ = make_tiny("fp16").model.weights
