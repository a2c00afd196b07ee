"""Each study on the other families, against transformers. `test_frequency.py` has that study."""

import numpy as np
import pytest
import torch
from scipy import special
from scipy.spatial.distance import cdist

from gptkit import GptkitError, analysis
from gptkit.analysis.measure.heads import repeated_tokens
from tests.gradients import mean_jacobians
from tests.hooks import MODULES
from tests.tiny import VOCAB, run

TEXT = "Every family, every study, and a few more words."
GROUPS = {"seal": "animal", "Ohio": "state", "ox": "animal", "Oregon": "state"}
# As the real ones differ from GPT-2: a head of its own with spare rows, or no start token.
SETTINGS = {
    "gpt_neox": {"tie_word_embeddings": False, "vocab_size": 320},
    "llama": {"tie_word_embeddings": True, "bos_token_id": None, "max_position_embeddings": 8192},
    "gpt_neo": {},
    "qwen3": {"vocab_size": 320, "max_position_embeddings": 40960},
}


@pytest.fixture(scope="module", params=SETTINGS)
def other(request, make_tiny):
    return make_tiny(family=request.param, **SETTINGS[request.param])


def final_norm(reference):
    body = reference.base_model
    return getattr(body, MODULES[reference.config.model_type].split()[2])


def residual_stream(reference, ids):
    """[layers + 1, tokens, width], all before the final norm."""
    last = []
    with final_norm(reference).register_forward_pre_hook(lambda _, x: last.append(x[0].numpy())):
        return np.concatenate([run(reference, ids)[1][:-1], *last])


@torch.no_grad()
def attention_maps(reference, ids):
    return torch.cat(reference(torch.tensor([ids]), output_attentions=True).attentions).numpy()


def silhouette(vectors):
    """Of `GROUPS`, in which a word's one fellow is two places on."""
    distances = cdist(*[vectors - vectors.mean(0)] * 2, "cosine")
    own = np.roll(distances, 2, axis=1).diagonal()
    others = (distances.sum(1) - own) / 2
    return np.mean((others - own) / np.maximum(own, others))


@pytest.mark.parametrize("space", ["embedding", "unembedding"])
def test_neighbors(other, space):
    reference = other.reference
    read = (
        reference.get_input_embeddings if space == "embedding" else reference.get_output_embeddings
    )
    rows = read().weight.detach().numpy()[:VOCAB]
    cosines = 1 - cdist(rows[other.model.encode("e")], rows, "cosine")[0]
    found = analysis.neighbors("e", other.model, space=space, top=VOCAB).nearest
    assert found.rows.tolist() == np.argsort(-cosines)[1:].tolist()
    np.testing.assert_allclose(found.cosines, cosines[found.rows], atol=1e-5)


def test_pca_at_each_layer(other):
    states = [run(other.reference, other.model.encode(word))[1].mean(1) for word in GROUPS]
    states = np.stack(states, 1)
    table = other.reference.get_input_embeddings().weight.detach().numpy()
    states = [np.stack([table[other.model.encode(word)].mean(0) for word in GROUPS]), *states]
    by_layer = analysis.pca_by_layer(GROUPS, other.model)
    assert by_layer.layers == ["static", 0, 1, 2, 3]
    for layer, vectors, separation in zip(by_layer.layers, states, by_layer.by_group, strict=True):
        result = analysis.pca(GROUPS, other.model, layer=layer)
        np.testing.assert_allclose(result.vectors, vectors, atol=1e-4)
        standard = (vectors - vectors.mean(1, keepdims=True)) / vectors.std(1, keepdims=True)
        eigenvalues = np.linalg.eigvalsh(np.cov(standard))[::-1]
        np.testing.assert_allclose(result.loadings.variances, eigenvalues, atol=1e-4)
        assert separation == pytest.approx(silhouette(standard), abs=1e-4)


def test_a_start_token_is_used_or_its_lack_is_named(other):
    if other.model.config.bos_token_id is None:
        with pytest.raises(GptkitError, match="no start token"):
            analysis.pca(GROUPS, other.model, start_token=True)
    else:
        expected = run(other.reference, [VOCAB - 1, *other.model.encode("seal")])[1][-1, 1:].mean(0)
        found = analysis.pca(GROUPS, other.model, start_token=True).vectors[0]
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["logit", "jacobian"])
def test_lenses(other, kind, tmp_path):
    reference, ids = other.reference, other.model.encode(TEXT)
    stream, lens = residual_stream(reference, ids), kind
    if kind == "jacobian":
        (tmp_path / "text").write_text(TEXT)
        lens = analysis.JacobianLens.fit(
            other.model, tmp_path / "text", windows=2, window_length=24
        )
        jacobians = mean_jacobians(reference, np.reshape(ids, (2, 24))).mean(0)
        stream = np.concatenate([stream[1:-1] @ jacobians.mT, stream[-1:]])
    with torch.no_grad():
        logits = reference.get_output_embeddings()(final_norm(reference)(torch.tensor(stream)))
    expected = special.softmax(logits[..., :VOCAB].numpy(), -1)
    readout = analysis.lens(TEXT, other.model, lens=lens).readout
    np.testing.assert_allclose(readout.top_probabilities, -np.sort(-expected)[..., :5], atol=2e-4)
    np.testing.assert_array_equal(readout.top_ids[..., 0], expected.argmax(-1))


def test_attention(other):
    result = analysis.attention(TEXT, other.model)
    expected = attention_maps(other.reference, result.token_ids)
    np.testing.assert_allclose(result.maps, expected, atol=1e-4)
    maps = np.mean(
        [attention_maps(other.reference, r) for r in repeated_tokens(other.model).tolist()], 0
    )
    previous, induction = maps.diagonal(-1, 2, 3)[..., 1:], maps.diagonal(-39, 2, 3)[..., 2:]
    np.testing.assert_allclose(result.scores.previous_token, previous.mean(-1), atol=1e-5)
    np.testing.assert_allclose(result.scores.induction, induction.mean(-1), atol=1e-5)


def test_surprise(other):
    ids = other.model.encode(TEXT)
    log_probs = special.log_softmax(run(other.reference, ids)[0], -1)
    numbers = analysis.surprise(TEXT, other.model).to_dict()
    expected = log_probs[range(len(ids) - 1), ids[1:]]
    np.testing.assert_allclose(numbers["log_probs"][1:], expected, atol=1e-4)


def test_the_report_has_every_study(other, tmp_path):
    (tmp_path / "text").write_text(TEXT * 8)
    report = analysis.report(other.model, tmp_path / "text")
    assert [one.name for one in report.results] == ["tokens", "pca", "pca-by-layer", "frequency"]
    assert not report.notes
