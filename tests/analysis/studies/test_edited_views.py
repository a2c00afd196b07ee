"""The views of one prompt under edits, against torch hooks on transformers."""

import numpy as np
import pytest
import torch
from scipy import special

from gptkit import Hook, SilenceHead, analysis
from tests.hooks import run_hooked

TEXT, STREAM, FINAL = "An edited view.", "blocks.1.hook_resid_pre", "ln_final.hook_out"
EDITS = [SilenceHead(0, 1), Hook(STREAM, lambda x, _: x.clip(0)), Hook(FINAL, lambda x, _: -x)]


@pytest.fixture(scope="module")
def expected(tiny):
    def edit(name, x):
        if name == "blocks.0.attn.hook_z":
            x[:, 1] = 0
        x[:] = {STREAM: x.clip(0), FINAL: -x}.get(name, x)

    logits, found = run_hooked(tiny.reference, tiny.model.encode(TEXT), edit)
    return special.softmax(logits, -1), found


@torch.no_grad()
def test_the_lens_ends_in_the_edited_models_own_prediction(tiny, expected):
    last, found = expected
    normed = tiny.reference.transformer.ln_f(torch.tensor(found["blocks.2.hook_resid_pre"]))
    inner = tiny.reference.lm_head(normed).softmax(-1).numpy()
    top = analysis.lens(TEXT, tiny.model, edits=EDITS).readout.top_probabilities[2:, :, 0]
    np.testing.assert_allclose(top, [inner.max(-1), last.max(-1)], atol=1e-4)


def test_attention(tiny, expected):
    maps = analysis.attention(TEXT, tiny.model, edits=EDITS).maps
    np.testing.assert_allclose(maps[2], expected[1]["blocks.2.attn.hook_pattern"], atol=1e-4)


def test_surprise(tiny, expected):
    score = analysis.surprise(TEXT, tiny.model, edits=EDITS).score
    own = expected[0][range(score.n_tokens), score.token_ids[1:]]
    np.testing.assert_allclose(score.log_probs, np.log(own), atol=1e-4)


@pytest.mark.parametrize("view", [analysis.lens, analysis.attention, analysis.surprise])
def test_a_result_says_that_its_command_lacks_the_edits(tiny, view):
    notes = " ".join(view(TEXT, tiny.model, edits=EDITS).notes)
    assert f"SilenceHead at layer 0, Hook at {STREAM}" in notes
    assert "edits" not in " ".join(view(TEXT, tiny.model).notes)
