"""Every activation, against hooks on transformers."""

import random

import numpy as np
import pytest

import gptkit
from gptkit import GptkitError
from gptkit.graphs.spec import Form
from tests import tiny as tiny_models
from tests.drawn import draw_model
from tests.graphs import FORMS, in_form
from tests.hooks import run_hooked
from tests.tiny import FAMILIES, relative_error

IDS = np.random.default_rng(0).integers(256, size=23).tolist()


def assert_agree(found, expected, limit):
    for name, values in found.items():
        assert (values.shape, values.dtype) == (expected[name].shape, np.float32), name
        masked = np.isneginf(expected[name])
        np.testing.assert_array_equal(np.isneginf(values), masked, name)
        assert relative_error(values[~masked], expected[name][~masked]) < limit, name


def check_drawn(family, seed, folder):
    draw = random.Random(f"{family} {seed}")
    reference = draw_model(draw, family)
    bundle = gptkit.export_model(tiny_models.save(reference, folder / "checkpoint"), folder / "out")
    model = gptkit.load(bundle, provider="cpu", threads=1)
    context, names = model.config.n_positions, model.activation_names
    prompts = [draw.choices(range(256), k=k) for k in (draw.randint(2, context), 1, context)]
    expected = [run_hooked(reference, ids) for ids in prompts]
    assert set(names) == set(expected[0][1])
    # With only a few taps, some blocks keep their fused attention.
    for chosen in (names, draw.sample(names, 3)):
        outs = model.forward_batch(prompts, capture=chosen)
        for out, (logits, found) in zip(outs, expected, strict=True):
            assert set(out.activations) == set(chosen)
            assert_agree(out.activations | {"logits": out.logits}, found | {"logits": logits}, 1e-4)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("family", FAMILIES)
def test_drawn_configurations_in_ragged_batches(family, seed, tmp_path):
    check_drawn(family, seed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2, 20))
@pytest.mark.parametrize("family", FAMILIES)
def test_many_more_configurations(family, seed, tmp_path):
    check_drawn(family, seed, tmp_path)


@pytest.mark.parametrize("form", FORMS)
def test_every_providers_graph_captures_all(each_family, form):
    out = in_form(each_family.bundle, form).forward(IDS, capture="*", logits="none")
    assert_agree(out.activations, run_hooked(each_family.reference, IDS)[1], 1e-5)


@pytest.mark.parametrize(
    ("family", "precision", "limit"),
    [
        *((family, "fp16", 0.01) for family in FAMILIES),
        ("gpt2", "int8", 0.08),
        ("gpt2", "int4", 0.4),
    ],
)
def test_lower_precisions_stay_near(make_tiny, family, precision, limit):
    made = make_tiny(precision, family=family, tie_word_embeddings=True)
    found, expected = made.model.forward(IDS, capture="*"), run_hooked(made.reference, IDS)[1]
    assert_agree(found.activations, expected, limit)


@pytest.mark.parametrize(
    ("family", "precision", "tied"),
    [*((family, "fp16", True) for family in FAMILIES), ("gpt2", "int8", False)],
)
def test_embeddings_that_are_stored_as_floats_are_all_but_exact(make_tiny, family, precision, tied):
    """fp16 stores a tied embedding less its mean, which must not show."""
    made = make_tiny(precision, family=family, tie_word_embeddings=tied)
    expected = run_hooked(made.reference, IDS)[1]
    assert_agree(made.model.forward(IDS, capture="hook_*embed").activations, expected, 1e-3)


@pytest.mark.parametrize(
    ("capture", "names"),
    [
        ((), []),
        ("hook_embed", ["hook_embed"]),
        ("blocks.1.hook_resid_p*", ["blocks.1.hook_resid_pre", "blocks.1.hook_resid_post"]),
        (["*.2.*_z", "blocks.*.attn.hook_z"], [f"blocks.{n}.attn.hook_z" for n in range(3)]),
    ],
)
def test_patterns_give_names_in_the_models_order(tiny, capture, names):
    assert list(tiny.model.forward(IDS, capture=capture).activations) == names


def test_only_what_is_captured_is_paid_for(tiny):
    model = gptkit.load(tiny.bundle, provider="cpu", threads=1)
    model.forward(IDS, capture=["*hook_resid_pre", "ln_final.hook_out"])
    assert len(model.backend.sessions._open) == 1  # every graph returns those
    model.forward(IDS, capture=["*.hook_z", "*.hook_post", "blocks.1.attn.hook_pattern"])
    graph, [session] = model.backend.sessions._open.popitem()
    counts = session.node_counts()["CPUExecutionProvider"]
    assert (graph.form, counts["GroupQueryAttention"], counts["Softmax"]) == (Form.FUSED, 2, 1)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("blocks.1.attn.hook_patern", "nearest: blocks.1.attn.hook_pattern"),
        ("blocks.1.hook_z", "nearest: blocks.1.attn.hook_z"),
        ("block.2.mlp.post", "nearest: blocks.2.mlp.hook_post"),
        ("blocks.*.attn.z", r"nearest: blocks.\*.attn.hook_z"),
        ("hook_z", r"nearest: blocks.\*.attn.hook_z"),
        ("embed", "nearest: hook_embed"),
        ("blocks.3.attn.hook_z", "blocks are 0 to 2. The nearest: blocks.2.attn.hook_z"),
        ("blocks.-1.hook_mlp_out", "blocks are 0 to 2. The nearest: blocks.2.hook_mlp_out"),
        ("blocks.0.attn.hook_rot_q", "not rotary"),
        ("blocks.0.mlp.hook_pre_linear", "no gate"),
        (("z", 0), "named by a string"),
        ("*" * 5000, "named by a string"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_name_gets_the_nearest_right_ones(tiny, name, hint):
    with pytest.raises(GptkitError, match=hint):
        tiny.model.forward(IDS, capture=[name])


def test_a_capture_too_large_to_hold_is_refused_before_it_runs(tiny):
    with pytest.raises(GptkitError, match="GiB"):
        tiny.model.forward_batch([[0] * 160] * 2000, capture="*")
    with pytest.raises(GptkitError, match="GiB"):
        tiny.model.generate_batch([[0] * 150] * 2000, capture="*")


@pytest.mark.parametrize("form", FORMS)
def test_generation_captures_the_prompt_and_every_new_token(each_family, form):
    model, prompts = in_form(each_family.bundle, form), [IDS, IDS[:1]]
    options = {"max_new_tokens": 5, "ignore_eos": True, "hidden_states": True}
    for done in model.generate_batch(prompts, capture=iter(["*"]), **options):
        expected = run_hooked(each_family.reference, done.prompt_ids + done.token_ids)[1]
        assert list(done.activations) == model.activation_names
        assert_agree(done.activations, expected, 1e-5)
        np.testing.assert_array_equal(done.hidden_states[-1], done.activations["ln_final.hook_out"])


@pytest.mark.parametrize("provider", ["cpu", "native"])
def test_generation_captures_across_chunks_drafts_and_choices(make_tiny, provider):
    model = gptkit.load(make_tiny("int8", n_positions=500).bundle, provider=provider, threads=1)
    for capture in (["*.1.attn.hook_z", "*.2.ln2.*"], "blocks.1.attn.*"):
        for options in ({"max_new_tokens": 25, "ignore_eos": True}, {"choices": ["abc", "de"]}):
            done = model.generate(IDS[:4] * 100, capture=capture, **options)
            whole = model.forward(done.prompt_ids + done.token_ids, capture=capture).activations
            assert list(done.activations) == list(whole)
            assert_agree(done.activations, whole, 0.01)
            assert done.hidden_states is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"capture": "hook_z"}, "nearest"),
        ({"capture": 3}, "string"),
        ({"capture": "*", "beams": 2}, "beams"),
    ],
)
def test_a_capture_that_generation_cannot_give_is_refused(tiny, options, cause):
    with pytest.raises(GptkitError, match=cause):
        tiny.model.stream(IDS, **options)


def test_real_gpt2(gpt2, gpt2_reference):
    out = gpt2.forward("When John and Mary went to the shops, John gave the bag to", capture="*")
    assert_agree(out.activations, run_hooked(gpt2_reference, out.token_ids)[1], 1e-4)
