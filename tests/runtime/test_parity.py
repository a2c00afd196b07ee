"""Every graph against transformers."""

import numpy as np
import pytest
import torch

from gptkit.graphs.spec import Form
from gptkit.runtime.backends.ort.static_pass import CHUNK
from gptkit.runtime.backends.protocol import Feed
from gptkit.runtime.logits import log_softmax
from tests import texts
from tests.graphs import FORMS, in_form
from tests.tiny import relative_error, run

IDS = np.random.default_rng(0).integers(0, 256, 160).tolist()


@pytest.fixture(params=FORMS)
def model(request, tiny):
    return in_form(tiny.bundle, request.param)


@pytest.mark.parametrize("length", [1, 2, CHUNK, CHUNK + 1, 2 * CHUNK + 2, 160])
def test_logits_and_states(model, tiny, length):
    logits, states = run(tiny.reference, IDS[:length])
    out = model.forward(IDS[:length])
    assert relative_error(out.logits, logits) < 1e-5
    assert out.hidden_states.shape == states.shape
    assert max(map(relative_error, out.hidden_states, states)) < 1e-5


def test_the_residual_stream_ends_before_the_last_norm(model, tiny):
    out = model.forward(IDS[:9])
    np.testing.assert_array_equal(out.residual_stream[:-1], out.hidden_states[:-1])
    with torch.no_grad():
        normed = tiny.reference.transformer.ln_f(torch.tensor(out.residual_stream[-1]))
    assert relative_error(normed, out.hidden_states[-1]) < 1e-5


@pytest.mark.parametrize("sizes", [[9], [4, 5], [1] * 9])
def test_tokens_at_once_in_parts_or_one_by_one(model, tiny, sizes):
    cache = model.backend.cache()
    slot = cache.join(9)
    for part in np.split(IDS[:9], np.cumsum(sizes)[:-1]):
        logits = cache.feed([Feed(slot, part.tolist(), 1)])[0].logits
    assert relative_error(logits[0], run(tiny.reference, IDS[:9])[0][-1]) < 1e-5


@pytest.mark.parametrize(("logits", "rows"), [("last", 1), ("none", 0)])
def test_fewer_logits(model, tiny, logits, rows):
    expected, states = run(tiny.reference, IDS[:70])
    out = model.forward(IDS[:70], logits=logits)
    np.testing.assert_allclose(out.logits, expected[70 - rows :], atol=1e-3)
    assert relative_error(out.hidden_states, states) < 1e-5


def test_a_ragged_batch(model, tiny):
    prompts = [IDS[:30], IDS[5:6], IDS[10:80]]
    for prompt, out in zip(prompts, model.forward_batch(prompts), strict=True):
        logits, states = run(tiny.reference, prompt)
        assert relative_error(out.logits, logits) < 1e-5
        assert relative_error(out.hidden_states, states) < 1e-5


@pytest.mark.parametrize("length", [1, CHUNK - 1, CHUNK + 1, 150])
def test_greedy_tokens(model, tiny, length):
    done = model.generate(IDS[:length], max_new_tokens=10, ignore_eos=True)
    logits, _ = run(tiny.reference, IDS[:length] + done.token_ids[:-1])
    assert done.token_ids == logits[length - 1 :].argmax(-1).tolist()


@pytest.mark.parametrize("options", [{}, {"layer": 0}, {"layer": 2, "start_token": False}])
@pytest.mark.parametrize(("pooling", "rows"), [("mean", slice(None)), ("last", slice(-1, None))])
def test_embed(tiny, options, pooling, rows):
    words = ["a longer text", "b", "naïve"]
    start = [256] if options.get("start_token", True) else []
    vectors = tiny.model.embed(words, pooling=pooling, **options)
    for word, vector in zip(words, vectors, strict=True):
        _, states = run(tiny.reference, start + tiny.model.encode(word))
        expected = states[options.get("layer", -1), len(start) :][rows].mean(0)
        assert relative_error(vector, expected) < 1e-5


@pytest.fixture(scope="module")
def full_context(gpt2, gpt2_reference):
    ids = gpt2.encode(texts.prose())[:1024]
    return ids, *run(gpt2_reference, ids)


@pytest.mark.parametrize("graph", [Form.FUSED, Form.PORTABLE])
def test_real_gpt2_over_its_whole_context(gpt2_bundle, full_context, graph):
    ids, logits, states = full_context
    out = in_form(gpt2_bundle, graph, threads=None).forward(ids)
    assert len(ids) == 1024
    assert np.abs(log_softmax(out.logits) - log_softmax(logits)).max() < 2e-3
    assert relative_error(out.logits, logits) < 1e-4
    assert max(map(relative_error, out.hidden_states, states)) < 1e-4
    np.testing.assert_array_equal(out.logits.argmax(-1), logits.argmax(-1))


@pytest.mark.parametrize("graph", FORMS)
def test_real_gpt2_completes_the_reference_sentence(gpt2_bundle, graph):
    done = in_form(gpt2_bundle, graph, None).generate("The T in GPT stands for", max_new_tokens=6)
    assert done.prompt_ids == [464, 309, 287, 402, 11571, 6296, 329]
    assert done.token_ids == [366, 51, 34715, 3878, 4333, 1911]
    assert done.text == ' "Truly Great Power".'


def test_real_gpt2_stores_its_embedding_once(gpt2_bundle):
    assert (gpt2_bundle / "onnx/model.onnx_data").stat().st_size < 500e6
