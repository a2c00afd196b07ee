"""Names, shapes and values on real GPT-2, against TransformerLens itself."""

import numpy as np
import pytest

from benchmarks.environments import ROOT, TRANSFORMER_LENS
from benchmarks.inside import ioi
from gptkit import analysis
from gptkit.architecture.activations import FINAL, matching
from tests.interop.clients import SENTENCE_IDS, output_lines
from tests.tiny import relative_error

pytestmark = pytest.mark.interop

WEIGHTS = [
    "W_E",
    "W_pos",
    "W_U",
    "W_Q",
    "W_K",
    "W_V",
    "W_O",
    "W_in",
    "W_out",
    "b_Q",
    "b_K",
    "b_V",
    "b_O",
    "b_in",
    "b_out",
]
SAVE = f"""
import sys, numpy, torch
from transformer_lens import TransformerBridge
torch.set_grad_enabled(False)
file, *names = sys.argv[1:]
model = TransformerBridge.boot_transformers("openai-community/gpt2", device="cpu").eval()
model.set_use_attn_result(True)
_, cache = model.run_with_cache(torch.tensor([{SENTENCE_IDS}]), names_filter=names)
weights = {{name: getattr(model, name)[9].detach() for name in {WEIGHTS}}}
numpy.savez(file, **weights, **{{name: cache[name][0] for name in names}})
"""


def test_transformer_lens_has_the_same_activations_and_weights(gpt2, tmp_path):
    names = matching(gpt2.config, ["hook_*", "blocks.0.*", "blocks.9.*", FINAL])
    output_lines(TRANSFORMER_LENS.python(), "-c", SAVE, tmp_path / "theirs.npz", *names)
    ours = gpt2.forward(SENTENCE_IDS, capture=names).activations
    ours |= {name: getattr(gpt2.weights, name)[9] for name in WEIGHTS}
    with np.load(tmp_path / "theirs.npz") as theirs:
        assert set(theirs) == set(ours)
        for name, values in ours.items():
            assert values.shape == theirs[name].shape, name
            seen = theirs[name] > -1e30
            np.testing.assert_array_equal(np.isfinite(values), seen, name)
            assert relative_error(values[seen], theirs[name][seen]) < 1e-4, name


def test_head_patching_gives_the_same_logit_differences(gpt2, tmp_path):
    clean, corrupted = ioi.CLEAN[::7], ioi.CORRUPTED[::7]
    tokens = {name: texts[::7] for name, texts in ioi.TOKENS.items()}
    script = f"""
import sys, numpy
sys.path.append({str(ROOT)!r})
from benchmarks.inside.with_transformer_lens import TransformerLensJobs
jobs = TransformerLensJobs("openai-community/gpt2", 1)
numpy.save(sys.argv[1], jobs.heads({clean}, {corrupted}, {tokens}))
"""
    output_lines(TRANSFORMER_LENS.python(), "-c", script, tmp_path / "theirs.npy")
    ours = analysis.patch(clean, corrupted, gpt2, target="heads", **tokens).patched
    np.testing.assert_allclose(ours, np.load(tmp_path / "theirs.npy"), atol=1e-3, rtol=0)
