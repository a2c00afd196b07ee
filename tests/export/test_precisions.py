"""fp16, int8 and int4 bundles against the fp32 model."""

import logging
import subprocess
import sys
from functools import cache
from itertools import product
from unittest import mock

import numpy as np
import pytest
import torch

import gptkit
from gptkit.export import build, quantise
from gptkit.graphs.spec import Form
from gptkit.runtime.backends.native.cache import NativeCache
from gptkit.runtime.fidelity import compare
from tests import texts
from tests.graphs import in_form
from tests.tiny import make_model, relative_error, run, save

IDS = np.random.default_rng(0).integers(0, 256, 100).tolist()
ERROR = {"fp16": 0.01, "int8": 0.08, "int4": 0.4}  # random weights are the hardest to round
ODD = {"n_embd": 18, "n_head": 3, "n_inner": 71, "activation_function": "relu"}


@pytest.mark.parametrize("settings", [{}, ODD | {"tie_word_embeddings": False}])
@pytest.mark.parametrize("precision", ERROR)
def test_every_graph_follows_transformers(make_tiny, precision, settings):
    made = make_tiny(precision, **settings)
    logits, states = run(made.reference, IDS)
    outs = [in_form(made.bundle, graph).forward(IDS) for graph in (Form.FUSED, Form.PORTABLE)]
    for out in (*outs, made.model.forward(IDS, attentions=True)):
        assert relative_error(out.logits, logits) < ERROR[precision]
        assert relative_error(out.hidden_states, states) < ERROR[precision]
        assert out.hidden_states.dtype == out.logits.dtype == np.float32
    assert len(made.model.generate(IDS, max_new_tokens=5, ignore_eos=True).token_ids) == 5
    assert 0 < made.model.bundle.manifest.fidelity["kl"] < 10 * ERROR[precision] ** 2
    assert {path.name for path in made.bundle.iterdir() if path.is_dir()} == {"onnx"}


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_row_is_not_touched_by_its_neighbour(make_tiny, precision):
    model = make_tiny(precision).model
    first, second = (model.forward_batch([IDS[:9], other])[0] for other in (IDS[9:18], [0] * 9))
    np.testing.assert_array_equal(first.logits, second.logits)


def test_a_model_that_quantises_badly_gets_a_warning(make_tiny, monkeypatch, caplog):
    monkeypatch.setitem(build._EXPECTED_KL, "int4", 1e-9)
    with caplog.at_level(logging.WARNING, "gptkit"):
        make_tiny("int4")
    assert "loses more than most in int4" in caplog.text


def test_a_spike_at_the_first_token_drowns_no_other_neuron(tmp_path, monkeypatch):
    """Only the start token has channel 0, which one gated neuron reads."""
    reference = make_model(family="llama", tie_word_embeddings=False)
    embedding, mlp = reference.model.embed_tokens.weight.data, reference.model.layers[0].mlp
    embedding[:, 0], embedding[256, 0] = 0, 1
    reference.model.layers[0].self_attn.o_proj.weight.data[0] = 0
    mlp.gate_proj.weight.data[5, 0] = mlp.up_proj.weight.data[5, 0] = 100
    mlp.down_proj.weight.data[:, 5] *= 1e-5
    checkpoint, ids = save(reference, tmp_path / "in"), [256, *IDS[:5]]

    def error(name):
        bundle = gptkit.export_model(checkpoint, tmp_path / name, precision="int8")
        out = gptkit.load(bundle, provider="cpu", threads=1).forward(ids, capture="blocks.0.*")
        post, written = (
            out.activations[f"blocks.0.{x}"] for x in ("mlp.hook_post", "hook_mlp_out")
        )
        return relative_error(written[0], mlp.down_proj.weight.data.numpy() @ post[0])

    assert error("apart") < ERROR["int8"]
    monkeypatch.setattr(quantise, "_MOST_SPIKES", 0)
    assert error("rounded") > 3 * ERROR["int8"]


def offset_error(out, unembedding):
    """How far the logits' mean is, at worst, from what the exact head gives for the same state.

    Softmax ignores that offset, so no KL sees it, but the repetition penalty does. The head's mean
    row stays in fp32, and the rest of it is centred, so its rounding averages out.
    """
    offsets = out.hidden_states[-1] @ unembedding.mean(1, np.float64)
    return np.abs(out.logits.mean(1, np.float64) - offsets).max()


@pytest.mark.parametrize("precision", ERROR)
def test_the_logits_keep_their_offset(tmp_path, precision):
    reference = make_model(tie_word_embeddings=False)
    reference.lm_head.weight.data += torch.linspace(-20, 20, 32)  # as large an offset as GPT-2's
    gptkit.export_model(save(reference, tmp_path / "in"), tmp_path / "out", precision=precision)
    out = gptkit.load(tmp_path / "out", provider="cpu", threads=1).forward(IDS)
    assert np.abs(out.logits.mean(1)).max() > 50
    assert offset_error(out, reference.lm_head.weight.data.numpy().T) < 0.02


@pytest.fixture(scope="module")
def rounded_gpt2(gpt2, tmp_path_factory):
    """Real GPT-2 in a lower precision. Each would draw the same samples, so they are drawn once."""
    samples, draw = {}, build._draw

    def draw_once(backend, size, seed, **options):
        if (size, seed) not in samples:
            samples[size, seed] = draw(backend, size, seed, **options)
        return samples[size, seed]

    @cache
    def export(precision):
        folder = tmp_path_factory.mktemp(precision) / "bundle"
        with mock.patch.object(build, "_draw", draw_once):
            options = {"precision": precision, "draft": precision == "int8"}
            return gptkit.export_model(gpt2.bundle.folder, folder, **options)

    return export


def test_real_gpt2_in_int8_gives_the_same_text_in_fewer_passes(rounded_gpt2, monkeypatch):
    fast, plain = (gptkit.load(rounded_gpt2("int8"), speculate=x) for x in (True, False))
    prompts = ["The harbour was quiet, and", "The council voted to", "To install it,", "I never"]
    options = {"temperature": 0.8, "top_k": 40, "seed": 0, "max_new_tokens": 64, "ignore_eos": True}
    # With log-probabilities it reads the whole head, and here in a batch.
    expected = plain.generate_batch(prompts, logprobs=0, **options)
    passes, feed = [], NativeCache.feed
    monkeypatch.setattr(NativeCache, "feed", lambda *both: passes.append(1) or feed(*both))
    assert [fast.generate(prompt, **options) for prompt in prompts] == expected
    assert len(passes) < 4 * 64 / 1.25


@pytest.mark.parametrize(
    ("precision", "kl", "top1", "drift"),
    [
        ("int8", 0.004, 0.96, 0.2),
        ("int4", 0.06, 0.85, 0.5),
        pytest.param("fp16", 0.001, 0.98, 0.02, marks=pytest.mark.slow),
    ],
)
def test_real_gpt2_stays_faithful_on_prose_and_code(gpt2, rounded_gpt2, precision, kl, top1, drift):
    models = [gptkit.load(rounded_gpt2(precision), provider=name) for name in ("auto", "cpu")]
    windows = [gpt2.encode(text)[:1024] for text in (texts.prose(), texts.code())]
    truths = [(ids, gpt2.forward(ids).logits) for ids in windows]
    for (ids, exact), model in product(truths, models):
        out = model.forward(ids)
        found = compare(exact, out.logits)
        assert found.kl <= kl
        assert found.top1 >= top1
        assert offset_error(out, gpt2.weights.W_U) < 0.02
        # The blocks' rounding does move the offset. Losing it altogether would score 1.
        assert relative_error(out.logits.mean(1), exact.mean(1)) < drift


def test_forked_workers_read_the_right_embedding_rows(make_tiny):
    code = """
import multiprocessing, sys, gptkit
model = gptkit.load(sys.argv[1], threads=1)
def vector(n): return model.embed([[n] * 100], layer=0).tolist()
expected = [vector(n) for n in range(200)]
sys.exit(multiprocessing.get_context("fork").Pool(4).map(vector, range(200)) != expected)
"""
    subprocess.run([sys.executable, "-c", code, make_tiny("int8").bundle], check=True)
