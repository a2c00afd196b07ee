"""Attention maps, against transformers' eager attention."""

import numpy as np
import pytest
import torch

import gptkit
from gptkit import GptkitError, Patch
from gptkit.runtime.backends.ort import providers
from gptkit.runtime.backends.ort.backend import OrtBackend
from tests.hooks import run_edited
from tests.tiny import make_model, save

IDS = np.random.default_rng(0).integers(256, size=23).tolist()


@pytest.mark.parametrize(
    "settings", [{}, {"scale_attn_by_inverse_layer_idx": True}, {"scale_attn_weights": False}]
)
def test_maps_match_transformers(make_tiny, settings):
    tiny = make_tiny(**settings)
    logits, _, maps = run_edited(tiny.reference, IDS)
    out = tiny.model.forward(IDS, attentions=True)
    assert out.attentions.shape == (3, 4, 23, 23)
    np.testing.assert_allclose(out.attentions, maps, atol=1e-4)
    np.testing.assert_allclose(out.logits, logits, atol=1e-3)
    assert not np.triu(out.attentions, 1).any()


def test_padding_takes_no_attention(tiny):
    prompts = [IDS[:9], IDS[:1], IDS]
    for ids, out in zip(prompts, tiny.model.forward_batch(prompts, attentions=True), strict=True):
        np.testing.assert_allclose(out.attentions, run_edited(tiny.reference, ids)[2], atol=1e-4)


def test_maps_come_only_when_asked_for(tiny):
    assert tiny.model.forward(IDS).attentions is None


def test_fp16_is_refused_where_scores_are_as_large_as_pythias(tmp_path, monkeypatch):
    reference = make_model()
    with torch.no_grad():
        reference.transformer.h[1].attn.c_attn.bias[:64] += 100  # of the queries and the keys
    checkpoint = save(reference, tmp_path / "checkpoint")
    with pytest.raises(GptkitError, match=r"scores reach 2\d,\d{3}.*Use fp32"):
        gptkit.export_model(checkpoint, tmp_path / "half", precision="fp16")

    # Earlier releases wrote such bundles. They open, and give only the maps that are right.
    monkeypatch.setattr("gptkit.export.floats.MAX_FP16_SCORE", np.inf)
    model = gptkit.load(gptkit.export_model(checkpoint, tmp_path / "half", precision="fp16"))
    assert np.isfinite(model.forward(IDS).logits).all()
    [first] = model.forward(IDS, capture="blocks.0.attn.hook_pattern").activations.values()
    np.testing.assert_allclose(first, run_edited(reference, IDS)[2][0], atol=0.01)
    for name in ("blocks.1.attn.hook_pattern", "blocks.1.attn.hook_attn_scores"):
        with pytest.raises(GptkitError, match="too large for fp16"):
            model.forward(IDS, capture=name, logits="none")
        with pytest.raises(GptkitError, match="try fp32"):
            model.forward(IDS, edits=[Patch(name, 0, heads=0)])
    # On CUDA they would attend wrongly, and their logits would be finite.
    with pytest.raises(GptkitError, match="too large for fp16"):
        OrtBackend(model.bundle, providers.table()["cuda"], threads=1)


def test_gpt2s_maps_match_transformers(gpt2, gpt2_reference):
    text = "When John and Mary went to the shops, John gave the bag to"
    out = gpt2.forward(text, attentions=True, logits="none")
    assert out.attentions.shape == (12, 12, 14, 14)
    assert np.abs(out.attentions - run_edited(gpt2_reference, out.token_ids)[2]).max() < 1e-4
