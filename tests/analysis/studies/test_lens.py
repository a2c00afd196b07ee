"""The lens, against transformers' own final norm and head, and SciPy's statistics."""

import numpy as np
import pytest
import torch
from scipy import special, stats

from gptkit import GptkitError, analysis
from gptkit.analysis import JacobianLens
from gptkit.analysis.measure import corpus as corpora
from tests.hooks import run_edited
from tests.tiny import VOCAB

TEXT = "A lens, tested."
CORPUS = "It was the best of tests, and the rest of it was better yet. " * 20


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_text(CORPUS)
    return path


@pytest.fixture(scope="module")
def jacobian(tiny, corpus):
    return JacobianLens.fit(tiny.model, corpus)


@torch.no_grad()
def reference_logits(tiny, text=TEXT, jacobian=None):
    """[layers, tokens, vocab]"""
    stream = run_edited(tiny.reference, tiny.model.encode(text))[1]
    if jacobian:
        carried = np.einsum("lij,ltj->lti", jacobian.matrices, stream[1:-1])
        stream = np.concatenate([carried, stream[-1:]])
    normed = tiny.reference.transformer.ln_f(torch.tensor(stream))
    return tiny.reference.lm_head(normed).double().numpy()[..., :VOCAB]


def check(result, logits):
    out, p = result.readout, special.softmax(logits, -1)
    np.testing.assert_allclose(out.top_probabilities, -np.sort(-p)[..., :5], atol=1e-4)
    np.testing.assert_allclose(
        np.take_along_axis(p, out.top_ids, -1), out.top_probabilities, atol=1e-4
    )
    np.testing.assert_allclose(out.probability, p[..., result.token_id], atol=1e-4)
    np.testing.assert_allclose(out.entropy, stats.entropy(p, axis=-1), atol=1e-3)
    np.testing.assert_allclose(out.kl, stats.entropy(p[-1:], p, axis=-1), atol=1e-3)
    ranks = stats.rankdata(-logits, axis=-1)[..., result.token_id]
    assert np.mean(out.rank == ranks) > 0.98  # rounding may swap a near tie


def test_the_logit_lens_matches_transformers(tiny):
    text = TEXT * 10  # more than one batch of positions
    result = analysis.lens(text, tiny.model, token="e")
    assert result.layers == [0, 1, 2, 3]
    assert [result.token_id] == tiny.model.encode("e")
    check(result, reference_logits(tiny, text))


def test_it_reads_an_untied_head_and_no_spare_row(make_tiny):
    tiny = make_tiny(tie_word_embeddings=False, vocab_size=320)
    check(analysis.lens(TEXT, tiny.model), reference_logits(tiny))


def test_the_jacobian_lens_is_the_same_however_it_is_given(tiny, jacobian, corpus, tmp_path):
    jacobian.save(tmp_path / "lens.npz")
    ways = [
        {"lens": jacobian},
        {"lens": tmp_path / "lens.npz"},
        {"lens": "jacobian", "corpus": corpus},
    ]
    for options in ways:
        result = analysis.lens(TEXT, tiny.model, **options)
        assert result.layers == [1, 2, 3]
        check(result, reference_logits(tiny, jacobian=jacobian))


def frequency(tiny):
    return np.log1p(np.bincount(tiny.model.encode(CORPUS), minlength=VOCAB))


def test_frequency_is_regressed_out_of_the_logits(tiny, corpus):
    logits, f = reference_logits(tiny), frequency(tiny)
    for cell in np.ndindex(logits[:-1].shape[:2]):
        logits[cell] -= np.polyval(np.polyfit(f, logits[cell], 1), f)
    check(analysis.lens(TEXT, tiny.model, regress_frequency="logits", corpus=corpus), logits)


@pytest.mark.parametrize("kind", ["logit", "jacobian"])
def test_frequency_is_regressed_out_of_the_lengths(tiny, jacobian, corpus, kind):
    lens = jacobian if kind == "jacobian" else None
    logits, f = reference_logits(tiny, jacobian=lens), frequency(tiny)
    head = tiny.reference.lm_head.weight.detach().numpy()
    for layer, rows in enumerate(logits[:-1]):
        lengths = np.linalg.norm(head @ lens.matrices[layer] if lens else head, axis=1)
        scale = np.exp(-stats.linregress(f, np.log(lengths)).slope * (f - f.mean()))
        assert abs(stats.pearsonr(f, np.log(lengths * scale)).statistic) < 1e-5
        rows[:] = (rows - rows.mean(-1, keepdims=True)) * scale
    result = analysis.lens(TEXT, tiny.model, lens=kind, regress_frequency="lengths", corpus=corpus)
    check(result, logits)
    assert "corpus.txt" in result.notes[-1]


def test_gpt2s_last_layer_is_its_own_prediction(gpt2, gpt2_reference):
    result = analysis.lens("The Eiffel Tower is in the city of", gpt2)
    logits = run_edited(gpt2_reference, result.token_ids)[0]
    out, expected = result.readout, special.softmax(logits, -1)
    assert out.top_ids[-1, :, 0].tolist() == logits.argmax(-1).tolist()
    np.testing.assert_allclose(out.top_probabilities[-1, :, 0], expected.max(-1), atol=1e-4)
    assert not out.kl[-1].any()
    assert (result.token_id, result.to_dict()["token"]) == (6342, "␣Paris")
    assert out.rank[1, -1] > 1000 and out.rank[-1, -1] == 1


def test_a_word_that_needs_its_space_is_told_so(gpt2):
    with pytest.raises(GptkitError, match="With a space before it, it is one"):
        analysis.lens("A", gpt2, token="whale")


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", {}, "empty"),
        ("a" * 161, {}, "161 tokens, and the lens takes 160"),
        ([1, 2], {}, "Expected text"),
        (TEXT, {"token": "ab"}, "one token"),
        (TEXT, {"lens": "tuned"}, "logit, jacobian or"),
        (TEXT, {"lens": __file__}, "not a gptkit lens"),
        (TEXT, {"regress_frequency": True}, "lengths, logits"),
        (TEXT, {"corpus": __file__}, "serves only"),
    ],
)
def test_bad_input_is_refused(tiny, text, options, cause):
    with pytest.raises(GptkitError, match=cause):
        analysis.lens(text, tiny.model, **options)


def test_a_lens_of_other_weights_is_refused(make_tiny, jacobian):
    with pytest.raises(GptkitError, match="other weights"):
        analysis.lens(TEXT, make_tiny(seed=1).model, lens=jacobian)


def test_a_misspelt_lens_is_refused_before_any_sampling(tiny, monkeypatch):
    monkeypatch.delattr(corpora, "check_sampling")
    with pytest.raises(GptkitError, match="logit, jacobian or"):
        analysis.lens(TEXT, tiny.model, lens="jacobain", regress_frequency="logits")


def test_a_fit_reads_only_the_start_of_its_corpus(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(corpora, "OPENING_TOKENS", 1024)
    path = tmp_path / "long.txt"
    path.write_bytes(CORPUS.encode() * 300 + b"\xff")  # reading to the end would fail
    assert analysis.lens(TEXT, tiny.model, lens="jacobian", corpus=path).kind == "jacobian"


def test_a_lens_is_saved_and_found_under_a_tilde(tiny, jacobian, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    jacobian.save("~/lens.npz")
    assert (tmp_path / "home" / "lens.npz").is_file()
    assert analysis.lens(TEXT, tiny.model, lens="~/lens.npz").kind == "jacobian"
