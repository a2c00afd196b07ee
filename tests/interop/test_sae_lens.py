"""SAEs that SAELens itself makes, saves and runs."""

import json

import numpy as np
import pytest

from benchmarks.environments import Environment
from gptkit import analysis
from gptkit.base.defaults import DEFAULT_MODEL
from tests.interop.clients import output_lines
from tests.saes import save_sae

pytestmark = pytest.mark.interop

SAE_LENS = Environment("sae-lens", ("sae-lens==6.57.2", "torch==2.13.0"), layered=True)
TEXT = "When John and Mary went to the shops, John gave the bag to Mary."

MADE = {
    "standard": {"architecture": "standard"},
    "unshifted": {"architecture": "standard", "apply_b_dec_to_input": False},
    "rescaled": {"architecture": "standard", "normalize_activations": "constant_norm_rescale"},
    "topk": {"architecture": "topk", "k": 5},
    "topk-normed": {"architecture": "topk", "k": 5, "normalize_activations": "layer_norm"},
    "topk-by-decoder": {"architecture": "topk", "k": 5, "rescale_acts_by_decoder_norm": True},
    "jumprelu": {"architecture": "jumprelu"},
    "gated": {"architecture": "gated"},
    "half": {"architecture": "standard", "dtype": "bfloat16"},
}
OLDER = {
    "oldest": {"oldest": True},
    "older-topk": {
        "hook_name": "blocks.1.hook_resid_pre",
        "activation_fn_str": "topk",
        "activation_fn_kwargs": {"k": 5},
        "apply_b_dec_to_input": False,
    },
}
# Those that are spliced into GPT-2, with what SAELens is to do to its weights first.
SPLICED = {
    "raw": ("blocks.6.hook_resid_pre", []),
    "centred": ("blocks.6.hook_resid_pre", ["center_writing_weights"]),
    "heads": ("blocks.5.attn.hook_z", []),
    "folded": ("blocks.5.attn.hook_z", ["fold_ln", "center_writing_weights", "fold_value_biases"]),
}

CLIENT = """
import json, sys
from pathlib import Path
import numpy as np, torch
from sae_lens import SAE, SAETransformerBridge

folder, text, checkpoint = Path(sys.argv[1]), *sys.argv[2:4]
made, older, spliced = json.loads(sys.argv[4])
torch.manual_seed(0)
torch.set_grad_enabled(False)

def make(name, width, spread, hook="blocks.1.hook_resid_pre", metadata={}, **settings):
    metadata = {"hook_name": hook, "sae_lens_version": "6.0.0", **metadata}
    sae = SAE.from_dict({"d_in": width, "d_sae": 64, "metadata": metadata, **settings})
    for parameter in sae.parameters():
        parameter.normal_(0, spread)
    sae.save_model(folder / name)

def run(sae, x):
    features = sae.encode(x)
    return {"x": x, "features": features, "decoded": sae.decode(features)}

for name, settings in made.items():
    make(name, 32, 0.3, **settings)
for name in [*made, *older]:
    sae = SAE.load_from_disk(folder / name, dtype="float32")
    np.savez(folder / f"{name}.npz", **run(sae, 1 + torch.randn(9, 32)))

for name, (hook, options) in spliced.items():
    processing = dict.fromkeys(options, True)
    reshape = "hook_z" if "hook_z" in hook else "none"
    make(name, 768, 0.05, hook, {"model_from_pretrained_kwargs": processing},
         architecture="standard", reshape_activations=reshape)
    sae = SAE.load_from_disk(folder / name)
    model = SAETransformerBridge.boot_transformers(checkpoint, device="cpu", **processing).eval()
    tokens = model.to_tokens(text, prepend_bos=True)
    found = {}

    def splice(x, hook):
        found.update(run(sae, x[0, 1:]))
        return torch.cat([x[:, :1], found["decoded"][None]], 1)

    losses = [model.run_with_hooks(tokens, return_type="loss", fwd_hooks=hooks).item()
              for hooks in ([], [(hook, splice)])]
    np.savez(folder / f"{name}.npz", losses=losses, **found)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saes")
    for name, settings in OLDER.items():
        save_sae(folder / name, **settings)
    cases = json.dumps([MADE, list(OLDER), SPLICED])
    output_lines(SAE_LENS.python(), "-c", CLIENT, folder, TEXT, DEFAULT_MODEL, cases)
    return folder


@pytest.mark.parametrize("name", MADE | OLDER)
def test_features_and_reconstructions_are_the_same(folder, name):
    sae, expected = analysis.load_sae(folder / name, centre=False), np.load(folder / f"{name}.npz")
    features = sae.encode(expected["x"])
    assert 0 < (features > 0).mean() < 1
    np.testing.assert_allclose(features, expected["features"], atol=1e-4)
    np.testing.assert_allclose(sae.decode(features, expected["x"]), expected["decoded"], atol=1e-4)


@pytest.mark.parametrize("name", SPLICED)
def test_spliced_into_gpt2_it_gives_the_same_features_and_loss(folder, gpt2, name):
    [found] = analysis.features(TEXT, gpt2, sae=folder / name).texts
    expected = np.load(folder / f"{name}.npz")
    assert (found.features == np.argsort(-expected["features"])[:, :5]).all()
    np.testing.assert_allclose(found.activations, -np.sort(-expected["features"])[:, :5], atol=1e-3)
    np.testing.assert_allclose(found.losses[:2], expected["losses"], atol=1e-3)
