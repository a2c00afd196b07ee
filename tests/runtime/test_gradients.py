"""`Model.gradients` against torch autograd, and `Model.unembed` against transformers' logits."""

import random
import tracemalloc

import numpy as np
import pytest

import gptkit
from gptkit import GptkitError
from gptkit.architecture.activations import window_of
from gptkit.architecture.mask import visible_from
from gptkit.architecture.tape import tape_size
from tests import tiny as tiny_models
from tests.drawn import draw_model
from tests.gradients import by_autograd
from tests.tiny import FAMILIES, relative_error

IDS = np.random.default_rng(0).integers(256, size=9).tolist()


def assert_agree(model, found, expected):
    for name, gradient in found.items():
        assert (gradient.shape, gradient.dtype) == (expected[name].shape, np.float32), name
        # The reference masks a pattern again after its hook. test_tape.py has the whole of one.
        seen = gradient
        if name.endswith("hook_pattern"):
            seen = gradient * visible_from(0, gradient.shape, window_of(model.config, name))
        error = np.linalg.norm(seen - expected[name])
        assert error < 1e-4 * np.linalg.norm(expected[name]) + 1e-5, name


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 15))]
)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_activation_of_drawn_configurations(family, seed, tmp_path):
    draw = random.Random(f"gradients {family} {seed}")
    reference = draw_model(draw, family)
    checkpoint = tiny_models.save(reference, tmp_path / "checkpoint")
    model = gptkit.load(gptkit.export_model(checkpoint, tmp_path / "out", draft=False), threads=1)
    for length in (1, draw.randint(2, model.config.n_positions)):
        ids, (answer, foil) = draw.choices(range(256), k=length), draw.sample(range(256), 2)
        expected = by_autograd(reference, ids, lambda x, a=answer, f=foil: x[a] - x[f])
        assert set(expected) == set(model.activation_names)
        for wrt in (model.activation_names, draw.sample(model.activation_names, 3)):
            found = model.gradients(ids, wrt=wrt, answer=answer, foil=foil)
            assert set(found) == set(wrt)
            assert_agree(model, found, expected)


def test_one_logit_and_sets_of_tokens(each_family):
    model, reference = each_family.model, each_family.reference
    a, b, c = model.encode("abc")
    alone = by_autograd(reference, IDS, lambda x: x[a])
    assert_agree(model, model.gradients(IDS, wrt="*", answer="a"), alone)
    sets = by_autograd(reference, IDS, lambda x: x.softmax(0)[[a, b]].sum() - x.softmax(0)[c])
    found = model.gradients(IDS, wrt="*resid_pre", answer={"a", b}, foil="c")
    assert all(relative_error(found[name], sets[name]) < 1e-4 for name in found)


def test_names_come_as_capture_gives_them_and_share_no_memory(tiny):
    wrt = ["*.1.hook_*_out", "blocks.1.hook_resid_*", "hook_*"]
    found = tiny.model.gradients("abc", wrt=wrt, answer="d")
    assert list(found) == list(tiny.model.forward("abc", capture=wrt).activations)
    arrays = list(found.values())
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


def test_the_estimate_of_memory_is_near_the_truth(each_family):
    model = each_family.model
    model.gradients([1], wrt="hook_embed", answer=1)  # whose imports are not to be counted
    tracemalloc.start()
    model.gradients([1] * 160, wrt="hook_embed", answer=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0.6 < peak / 4 / tape_size(model.config, 160) < 1.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wrt": "blocks.1.hook_z"}, "nearest: blocks.1.attn.hook_z"),
        ({"answer": "yes"}, "answer must be one token, and it is 3"),
        ({"answer": 257}, "token id must be a whole number from 0 to 256"),
        ({"answer": True}, "token id must be a whole number"),
        ({"answer": ["a", "b"]}, "or a set of those"),
        ({"answer": None}, "not NoneType"),
        ({"foil": set()}, "empty"),
        ({"foil": {"a", "b"}}, "both the answer and the foil"),
    ],
)
def test_bad_input(tiny, options, message):
    with pytest.raises(GptkitError, match=message):
        tiny.model.gradients("abc", **{"wrt": "hook_embed", "answer": "a"} | options)


def test_too_long_a_tape_is_refused(tiny, monkeypatch):
    monkeypatch.setattr("gptkit.runtime.gradients.MAX_TAPE_BYTES", 1 << 20)
    with pytest.raises(GptkitError, match=r"160 tokens would take .* GiB"):
        tiny.model.gradients([1] * 160, wrt="hook_embed", answer=1)


def test_a_quantised_bundle_names_the_one_to_use(make_tiny):
    model = make_tiny("int8").model
    with pytest.raises(GptkitError, match="use its fp32 bundle"):
        model.gradients("abc", wrt="hook_embed", answer="a")
    with pytest.raises(GptkitError, match="use its fp32 bundle"):
        model.unembed(np.ones(32))


def test_unembedding_the_last_states_gives_the_logits(each_family):
    model, (expected, _) = each_family.model, tiny_models.run(each_family.reference, IDS)
    stream = model.forward(IDS).residual_stream
    logits = model.unembed(stream)
    assert (logits.shape, logits.dtype) == ((4, 9, 257), np.float32)
    assert relative_error(logits[-1], expected) < 1e-5
    assert relative_error(model.unembed(stream[-1, -1].tolist()), expected[-1]) < 1e-5
    assert model.unembed(stream[:0]).shape == (0, 9, 257)


@pytest.mark.parametrize(
    ("states", "message"),
    [
        (np.ones((32, 3)), r"last axis of 32.*\[32, 3\]"),
        (1.0, "last axis of 32"),
        ("text", "must be numbers"),
        ([np.nan] * 32, "no NaN"),
        ([1e300] * 32, "no number beyond"),
    ],
)
def test_bad_states(tiny, states, message):
    with pytest.raises(GptkitError, match=message):
        tiny.model.unembed(states)
