"""SAEs, against their formulas and hooked runs of transformers. See also tests/interop."""

import huggingface_hub
import numpy as np
import pytest
import torch

from gptkit import GptkitError, analysis
from tests.hooks import run_hooked
from tests.saes import HOOK, save_sae
from tests.server.support import make_llama
from tests.tiny import VOCAB

TEXTS = ["Some text.", "More"]
X = np.random.default_rng(1).normal(1, 2, (7, 32)).astype(np.float32)


def loss(logits, ids):
    return torch.nn.functional.cross_entropy(
        torch.tensor(logits[:-1]), torch.tensor(ids[1:])
    ).item()


@pytest.mark.parametrize(
    ("hook", "head"), [(HOOK, None), ("blocks.0.attn.hook_z", None), ("blocks.1.attn.hook_z", 2)]
)
def test_features_error_and_losses_match_transformers(each_family, tmp_path, hook, head):
    model, reference = each_family.model, each_family.reference
    part = np.s_[1:] if head is None else np.s_[1:, head]
    width = run_hooked(reference, [0, 1])[1][hook][part].size
    t = save_sae(tmp_path, hook, width, metadata={"hook_head_index": head})
    result = analysis.features(TEXTS, model, sae=tmp_path, top=3)
    for text, found in zip(TEXTS, result.texts, strict=True):
        ids = [VOCAB - 1, *model.encode(text)]
        logits, states = run_hooked(reference, ids)
        x = states[hook][part].reshape(len(text), -1)
        features = np.maximum((x - t["b_dec"]) @ t["W_enc"] + t["b_enc"], 0)
        decoded = features @ t["W_dec"] + t["b_dec"]
        assert (found.features == np.argsort(-features)[:, :3]).all()
        assert (found.active == (features > 0).sum(-1)).all()
        np.testing.assert_allclose(found.activations, -np.sort(-features)[:, :3], atol=1e-4)
        error = np.linalg.norm(decoded - x, axis=1) / np.linalg.norm(x, axis=1)
        np.testing.assert_allclose(found.error, error, rtol=1e-4)

        expected = [loss(logits, ids)]
        for value in (decoded, 0 * decoded):

            def edit(name, x, value=value):
                if name == hook:
                    x[part] = value.reshape(x[part].shape)

            expected.append(loss(run_hooked(reference, ids, edit)[0], ids))
        np.testing.assert_allclose(found.losses, expected, atol=1e-4)
    spliced = np.average([text.losses[1] for text in result.texts], weights=[10, 4])
    assert result.losses["spliced"] == pytest.approx(spliced)


@pytest.mark.parametrize("oldest", [False, True])
def test_a_perfect_sae_loses_nothing(tiny, tmp_path, oldest):
    signs = np.hstack([np.eye(32), -np.eye(32)])
    tensors = {"W_enc": signs, "W_dec": signs.T, "b_enc": np.zeros(64)}
    save_sae(tmp_path, tensors=tensors, oldest=oldest)
    result = analysis.features("Some text.", tiny.model, sae=tmp_path)
    assert result.error < 1e-6 and result.active == 32
    assert result.losses["spliced"] == pytest.approx(result.losses["original"], abs=1e-5)


def test_a_llama_gets_its_start_token_only_if_the_sae_was_trained_with_one(tmp_path):
    llama, text = make_llama(tmp_path), "Ines buys ten pens"
    for start in (True, False):
        save_sae(tmp_path / "sae", metadata={"prepend_bos": start})
        [found] = analysis.features(text, llama.model, sae=tmp_path / "sae").texts
        ids = llama.tokenizer(text, add_special_tokens=start).input_ids
        assert (found.ids, len(found.error)) == (ids, 4)
        expected = loss(run_hooked(llama.reference, ids)[0], ids)
        assert found.losses[0] == pytest.approx(expected, abs=1e-4)


def trained_with(version):
    return {"sae_lens_training_version": version}


CENTRED = {"model_from_pretrained_kwargs": {"center_writing_weights": True}}
RAW = {"model_from_pretrained_kwargs": {"center_writing_weights": False}}


@pytest.mark.parametrize(
    ("settings", "given", "centred"),
    [
        ({}, None, False),
        ({"metadata": CENTRED}, None, True),
        ({"metadata": CENTRED, "hook": "blocks.0.attn.hook_z"}, None, False),
        ({"oldest": True}, None, True),
        ({"oldest": True, **RAW}, None, False),
        ({"oldest": True}, False, False),
        (trained_with("3.19.1"), None, True),
        (trained_with("3.2.0"), None, True),
        ({"metadata": trained_with("3.19.1")}, None, True),
        (trained_with("3.19.1") | RAW, None, False),
        (trained_with("3.19.2"), None, False),
        (trained_with("6.0.0-rc.1"), None, False),
        (trained_with(None), None, False),
        ({}, True, True),
    ],
)
def test_states_are_centred_if_the_sae_was_trained_so(tmp_path, settings, given, centred):
    t = save_sae(tmp_path, apply_b_dec_to_input=False, **settings)
    x = X - centred * X.mean(-1, keepdims=True)
    expected = np.maximum(x @ t["W_enc"] + t["b_enc"], 0)
    np.testing.assert_allclose(analysis.load_sae(tmp_path, given).encode(X), expected, atol=1e-5)


@pytest.mark.parametrize(("kind", "head"), [("z", None), ("z", 1), ("v", None)])
def test_an_old_sae_reads_values_without_their_biases(each_family, tmp_path, kind, head):
    """TransformerLens folds the norm's bias into the values', and that into the output's."""
    hook, ids = f"blocks.1.attn.hook_{kind}", [VOCAB - 1, 5, 81, 200]

    def blank(name, x):  # the norm then gives its bias alone
        if name == "blocks.1.hook_resid_pre":
            x[:] = 0

    raw, bias = (run_hooked(each_family.reference, ids, e)[1][hook] for e in (lambda *_: 0, blank))
    x = (raw - bias if head is None else (raw - bias)[:, head]).reshape(len(ids), -1)
    metadata = trained_with("3.19.1") | {"hook_head_index": head}
    t = save_sae(tmp_path, hook, x.shape[1], metadata=metadata)
    features = np.maximum((x - t["b_dec"]) @ t["W_enc"] + t["b_enc"], 0)

    sae = analysis.load_sae(tmp_path, model=each_family.model)
    np.testing.assert_allclose(sae.encode(raw), features, atol=1e-4)
    decoded = features @ t["W_dec"] + t["b_dec"] + sae.inputs(bias)
    np.testing.assert_allclose(sae.decode(features, raw), decoded, atol=1e-4)
    [found] = analysis.features(
        each_family.model.decode(ids[1:2]), each_family.model, sae=tmp_path
    ).texts
    np.testing.assert_allclose(found.activations[0], -np.sort(-features[1])[:5], atol=1e-4)
    with pytest.raises(GptkitError, match="model=model"):
        analysis.load_sae(tmp_path).encode(raw)


def test_a_scaling_factor_that_is_kept_apart_is_applied(tmp_path):
    t = save_sae(tmp_path, normalize_activations="expected_average_only_in")
    (tmp_path / "activation_scaler.json").write_text('{"scaling_factor": 2.5}')
    sae = analysis.load_sae(tmp_path)
    features = np.maximum((2.5 * X - t["b_dec"]) @ t["W_enc"] + t["b_enc"], 0)
    np.testing.assert_allclose(sae.encode(X), features, atol=1e-4)
    decoded = (features @ t["W_dec"] + t["b_dec"]) / 2.5
    np.testing.assert_allclose(sae.decode(features, X), decoded, atol=1e-4)


@pytest.mark.parametrize("head", [None, 2])
def test_steering_heads_goes_on_after_a_prompt_of_one_token(tiny, tmp_path, head):
    hook, part = "blocks.1.attn.hook_z", np.s_[:] if head is None else np.s_[:, head]
    t = save_sae(tmp_path, hook, 32 if head is None else 8, metadata={"hook_head_index": head})

    def edit(name, x):
        if name == hook:
            x[part] += 9 * t["W_dec"][7].reshape(x[part].shape[1:])

    edits = [analysis.load_sae(tmp_path).steer(tiny.model, 7, 9)]
    done = tiny.model.generate([5], max_new_tokens=3, edits=edits, hidden_states=True)
    expected = run_hooked(tiny.reference, [5, *done.token_ids], edit)[1]["ln_final.hook_out"]
    np.testing.assert_allclose(done.hidden_states[-1], expected, atol=1e-4)


def test_top_k_and_thresholds(tmp_path):
    t = save_sae(tmp_path / "jump", tensors={"threshold": np.full(50, 2)}, architecture="jumprelu")
    read = (X - t["b_dec"]) @ t["W_enc"] + t["b_enc"]
    found = analysis.load_sae(tmp_path / "jump").encode(X)
    np.testing.assert_allclose(found, read * (read > 2), atol=1e-5)
    older = {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 4}}
    for settings in ({"architecture": "topk", "k": 4}, older):
        save_sae(tmp_path / "top", **settings)
        found = analysis.load_sae(tmp_path / "top").encode(X)
        np.testing.assert_allclose(found, read * (read >= np.sort(read)[:, [-4]]), atol=1e-5)


def test_steering_adds_the_features_direction_at_every_position(each_family, tmp_path):
    model, direction = each_family.model, save_sae(tmp_path)["W_dec"][7]
    result = analysis.features("abc", model, sae=tmp_path, steer=7, strength=60, max_new_tokens=5)

    def edit(name, x):
        if name == HOOK:
            x += 60 * direction

    ids = [VOCAB - 1, *model.encode("abc")]
    for _ in range(5):
        ids.append(int(run_hooked(each_family.reference, ids, edit)[0][-1].argmax()))
    edits = [analysis.load_sae(tmp_path).steer(model, 7, 60)]
    plain, steered = (model.generate(ids[:4], max_new_tokens=5, edits=e) for e in ([], edits))
    assert plain.token_ids != steered.token_ids == ids[4:]
    assert result.steered == [(7, 60, "abc", plain.text, steered.text)]


@pytest.mark.parametrize("folder", [HOOK, f"group/gpt2_{HOOK}_24576:v1", "layer 3+/", ""])
def test_a_folder_of_a_hub_repository(tmp_path, monkeypatch, folder):
    save_sae(tmp_path)

    def download(repository, file, subfolder):
        if repository != "someone/saes":
            raise OSError("404 Client Error.")
        assert subfolder == (folder.rstrip("/") or None)
        return str(tmp_path / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert analysis.load_sae(f"someone/saes/{folder}").hook == HOOK
    with pytest.raises(GptkitError, match=r"cannot be downloaded.*404"):
        analysis.load_sae(f"someone/else/{HOOK}")


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ({"width": 48, "model_name": "other"}, {}, "48 numbers.*has 32.*'other'"),
        ({"hook": "blocks.7.hook_resid_pre"}, {}, "blocks are 0 to 2"),
        ({"hook": "blocks.*.hook_resid_pre"}, {}, "cannot read"),
        ({"hook": None}, {}, "no hook_name"),
        ({"metadata": {"hook_head_index": 0}}, {}, "no heads"),
        ({"architecture": "transcoder"}, {}, "architecture must be"),
        ({"architecture": "jumprelu"}, {}, "no threshold"),
        ({"architecture": "topk"}, {}, "k must be"),
        ({"activation_fn_str": "tanh-relu"}, {}, "activation must be"),
        ({"architecture": "topk", "activation_fn_kwargs": {"k": 4, "signed": True}}, {}, "signed"),
        ({"normalize_activations": "expected_average_only_in"}, {}, "scaling factor is missing"),
        ({"normalize_activations": True}, {}, "scaling factor is missing"),
        ({"normalize_activations": "covariance_whitening"}, {}, "normalize_activations must be"),
        ({"hook": "blocks.0.attn.hook_result", "oldest": True}, {}, "trained with fold_value"),
        ({"d_sae": 51}, {}, "no W_enc"),
        ({"d_sae": 10**9}, {}, "limit is 8 GiB"),
        ({"tensors": {"b_dec": np.full(32, np.nan)}}, {}, "NaN"),
        ({}, {"steer": 50}, "from 0 to 49"),
        ({}, {"strength": 2}, "need --steer"),
        ({}, {"texts": ["a" * 100] * 2000}, "limit is 100,000.*TFLOP"),
        ({}, {"texts": ["a", ""]}, "Prompt 2: The text is empty"),
        ({}, {"sae": "/no/such/folder"}, "no folder"),
    ],
)
def test_what_does_not_fit_is_refused(tiny, tmp_path, settings, options, cause):
    save_sae(tmp_path, **settings)
    with pytest.raises(GptkitError, match=cause):
        analysis.features(**{"texts": "abc", "sae": tmp_path} | options, model=tiny.model)
