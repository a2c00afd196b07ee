"""Top passages, against every window's activations in transformers."""

import json

import numpy as np
import pytest
import torch

from gptkit import GptkitError, analysis
from gptkit.analysis import cost
from gptkit.analysis.labels import token_label
from gptkit.analysis.measure import passages
from tests.hooks import MODULES, run_hooked
from tests.saes import save_sae
from tests.tiny import VOCAB

TEXT = "".join(np.random.default_rng(0).choice(list("abcdefgh ij.<b>"), 300))
VECTOR = np.random.default_rng(1).normal(size=32)


def check_passages(result, tiny, name, read):
    ids = tiny.model.encode(TEXT)
    windows = [[VOCAB - 1, *ids[n : n + 15]] for n in range(0, 300, 15)]
    values = np.array([read(run_hooked(tiny.reference, row)[1][name][1:]) for row in windows])
    best = np.argsort(-values.max(1))[:4]
    assert [one.position for one in result.passages] == list(15 * best + values.argmax(1)[best])
    for one in result.passages:
        span = slice(one.position - one.peak, one.position - one.peak + len(one.ids))
        assert one.ids == ids[span]
        np.testing.assert_allclose(one.activations, values.ravel()[span], atol=1e-4)
    numbers = result.to_dict()
    expected = [300, values.mean(), values.std(), (values > 0).mean()]
    found = [numbers[key] for key in ("n_tokens", "mean", "spread", "share_positive")]
    assert found == pytest.approx(expected, abs=1e-4)
    assert sum(numbers["histogram"]["counts"]) == 300


@pytest.fixture(autouse=True)
def _short_windows(monkeypatch):
    monkeypatch.setattr(passages, "WINDOW", 16)


@torch.no_grad()
def test_a_neurons_passages_and_tokens(each_family, tmp_path):
    model, reference = each_family.model, each_family.reference
    (tmp_path / "book.txt").write_text(TEXT)
    result = analysis.neuron(model=model, neuron="1.20", corpus=tmp_path / "book.txt", top=4)
    check_passages(result, each_family, "blocks.1.mlp.hook_post", lambda x: x[:, 20])

    _, blocks, norm, *_, last = MODULES[model.config.model_type].split()
    layer = getattr(getattr(reference.base_model, blocks)[1].mlp, last)
    norm, head = getattr(reference.base_model, norm), reference.get_output_embeddings()
    alone = torch.zeros(2, model.config.n_inner)
    alone[0, 20] = 1
    written = -layer(alone).diff(dim=0)[0]
    order = (head(norm(written)) - head(norm(0 * written))).argsort().tolist()
    for found, ids in ((result.promoted, order[::-1]), (result.suppressed, order)):
        assert [token for token, _ in found] == [token_label(model.tokenizer, n) for n in ids[:10]]


def test_a_direction_in_the_stream(tiny, tmp_path):
    np.save(tmp_path / "vector.npy", VECTOR)
    for direction in (VECTOR, tmp_path / "vector.npy"):
        result = analysis.neuron(TEXT, tiny.model, direction=direction, layer=3, top=4)
        unit = VECTOR / np.linalg.norm(VECTOR)
        check_passages(result, tiny, "blocks.2.hook_resid_post", lambda x, unit=unit: x @ unit)


def test_a_feature_that_is_one_neuron_is_that_neuron(tiny, tmp_path):
    tensors = {"W_enc": np.eye(128, 50), "W_dec": np.eye(50, 128), "b_enc": np.zeros(50)}
    name = "blocks.1.mlp.hook_post"
    save_sae(tmp_path, name, 128, tensors, apply_b_dec_to_input=False)
    result = analysis.neuron(TEXT, tiny.model, sae=tmp_path, feature=20, top=4)
    check_passages(result, tiny, name, lambda x: x[:, 20].clip(0))
    assert result.promoted == analysis.neuron("a", tiny.model, neuron=(1, 20)).promoted


def test_each_row_of_a_table_is_a_text_of_its_own(tiny, tmp_path):
    texts, path = (
        ["One text.", "", "<|endoftext|>Another, and longer than a window."],
        tmp_path / "t.jsonl",
    )
    path.write_text("".join(json.dumps({"id": 1, "body": text}) + "\n" for text in texts))
    result = analysis.neuron(model=tiny.model, neuron="0.1", corpus=path, column="body")
    assert result.table() == analysis.neuron(texts, tiny.model, neuron="0.1").table()
    assert sorted(one.text for one in result.passages) == [1, 3, 3, 3]
    assert result.tally.tokens == 9 + 34


def test_too_long_a_corpus_is_refused_before_any_work(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(cost, "MAX_FLOPS", 100 * cost.token_flops(tiny.model.config))
    (tmp_path / "book.txt").write_text(TEXT)
    options = {"model": tiny.model, "neuron": "0.1", "corpus": tmp_path / "book.txt"}
    assert analysis.neuron(**options, tokens=40).tally.tokens == 40
    monkeypatch.delattr(passages, "read_prompts")
    with pytest.raises(GptkitError, match=r"300 tokens.*TFLOP.*--tokens, up to 100"):
        analysis.neuron(**options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "one thing to follow"),
        ({"neuron": "0.1", "layer": 1}, "one thing to follow"),
        ({"neuron": 6.12}, "such as '6.123'"),
        ({"neuron": "3.0"}, "from 0 to 2"),
        ({"neuron": "0.128"}, "from 0 to 127"),
        ({"direction": [1, 2], "layer": 1}, "axis of 32"),
        ({"direction": np.zeros(32), "layer": 1}, "no direction"),
        ({"direction": __file__, "layer": 1}, "saved by numpy.save"),
        ({"direction": "absent.npy", "layer": 1}, "Cannot read"),
        ({"neuron": "0.1", "corpus": "book.txt"}, "in one way"),
        ({"neuron": "0.1", "texts": ""}, "empty"),
    ],
)
def test_bad_choices_are_refused(tiny, options, cause):
    with pytest.raises(GptkitError, match=cause):
        analysis.neuron(**{"texts": "abc"} | options, model=tiny.model)
