"""Guesses from repeats, and from the ridge."""

import numpy as np
import pytest

import gptkit
from gptkit.architecture.activations import FINAL
from gptkit.bundle.layout import Ridge
from gptkit.export import build
from gptkit.export.ridge import ridge_tensors
from gptkit.graphs.spec import Form, Graph, Tensor
from gptkit.runtime.decoding import guesses
from gptkit.runtime.decoding.guesses import Guesses, Repeat
from gptkit.runtime.decoding.options import Options
from gptkit.runtime.decoding.sampling import Sampler

SAMPLED = {"temperature": 0.8, "top_k": 40, "seed": 0}


@pytest.fixture(scope="module")
def int8(make_tiny):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "MIN_WEIGHTS_FOR_TWIN", 0)
        return make_tiny("int8")


def guess_along(model, ids, start=1):
    """What is guessed at each place in a text that was sampled with SAMPLED."""
    guesser = Guesses(
        model.backend.twin if model.bundle.has_twin else model.backend, sampler(model)
    )
    states = model.forward(ids, capture=FINAL, logits="none").activations[FINAL]
    for end in range(start + 1, len(ids)):
        guesser.observe({FINAL: states[: end - 1]}, end - 1)
        yield guesser.after(ids[:end], 1), ids[end]


def sampler(model):
    return Sampler(Options(**SAMPLED), model.tokenizer.size)


def test_repeats_against_a_plain_search():
    random = np.random.default_rng(0)
    for length in range(1, 60):
        ids = random.integers(3, size=length).tolist()
        expected = {}
        for size in range(1, guesses.LONGEST + 2):
            for end in range(size, length):
                if ids[end - size : end] == ids[-size:]:
                    expected[ids[end]] = Repeat(size, end)
        assert guesses.repeats(ids) == expected


def test_an_echo_goes_round_a_short_cycle():
    assert guesses.echo([9, 1, 2, 1, 2, 1, 2], room=9, shortest=3) == [1, 2, 1, 2]
    assert guesses.echo([9, 1, 2, 1, 2], room=9, shortest=3) == []


def test_the_ridge_finds_a_linear_rule(int8, monkeypatch, tiny):
    """Each state is a known mix of the one before and its token's embedding."""
    random, weights = np.random.default_rng(0), tiny.model.bundle.weights()
    ids, table = random.integers(256, size=(40, 50)), weights["wte.weight"]
    mix = random.normal(0, 0.1, (32, 32)).astype(np.float32)
    states = np.zeros((40, 50, 32), np.float32)
    for t in range(1, 50):
        states[:, t] = 3 + states[:, t - 1] @ mix + 4 * table[ids[:, t]][:, ::-1]
    monkeypatch.setattr(
        build, "_ridge", lambda *_: ridge_tensors(tiny.model.config, weights, ids, states)
    )
    monkeypatch.setattr(build, "MIN_WEIGHTS_FOR_TWIN", 0)
    model = gptkit.load(gptkit.export_model(tiny.checkpoint, int8.bundle.with_name("ruled")))
    session = model.backend.session(Graph(Form.FUSED, ridge=True)).ort
    for t in (5, 20, 48):
        given = np.concatenate([states[0, t], table[ids[0, t + 1]]])
        [found] = session.run(None, {Tensor.RIDGE_INPUT: given})
        expected = table[model.bundle.ridge_tokens] @ states[0, t + 1]
        assert np.corrcoef(found, expected)[0, 1] > 0.98


def test_the_ridge_guesses_a_quarter_of_real_sampled_text(gpt2):
    """One text's share is uncertain by four points, and differs from subject to subject."""
    prompts = ["The harbour was quiet, and", "The council voted to", "To install it,", "I never"]
    hits = []
    for done in gpt2.generate_batch(prompts, max_new_tokens=150, **SAMPLED):
        guessed = guess_along(gpt2, [*done.prompt_ids, *done.token_ids], len(done.prompt_ids))
        hits += [guess == [token] for guess, token in guessed]
    assert len(hits) > 400
    assert np.mean(hits) > 0.25


def test_guesses_that_miss_are_given_up_and_tried_again(int8, monkeypatch):
    monkeypatch.setattr(guesses, "_CACHE_COST", 0)
    ids = np.random.default_rng(0).permutation(256)[:160].tolist()
    monkeypatch.setattr(
        Guesses, "_guess", lambda _, so_far, __: ids[len(so_far)] * (len(so_far) > 60)
    )
    made = [bool(guess) for guess, _ in guess_along(int8.model, ids)]
    assert all(made[:10])
    assert not any(made[30:60])
    assert all(made[-10:])


def test_a_long_context_makes_guesses_too_dear(gpt2, monkeypatch):
    monkeypatch.setattr(Guesses, "_guess", lambda *_: 0)
    for length, expected in ((100, [0]), (1000, [])):
        guesser = Guesses(gpt2.backend.twin, sampler(gpt2))
        guesser.observe({FINAL: np.zeros((1, 768))}, length - 1)
        assert guesser.after(list(range(length)), 5) == expected


def test_first_use_and_no_draft_fit_no_ridge(int8, monkeypatch, tmp_path):
    monkeypatch.setattr(build, "MIN_WEIGHTS_FOR_TWIN", 0)
    assert Ridge.TOKENS in int8.model.bundle.manifest.tensors["ridge"]
    assert not gptkit.load(int8.checkpoint).bundle.has_ridge
    bare = gptkit.export_model(int8.checkpoint, tmp_path / "bare", precision="int8", draft=False)
    assert not gptkit.load(bare).bundle.has_ridge
