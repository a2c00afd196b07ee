"""Interventions, against torch hooks on transformers."""

import json

import numpy as np
import pytest

import gptkit
from gptkit import AddVector, GptkitError, ReplaceState, SilenceHead
from gptkit.graphs.spec import Form, Graph
from tests.hooks import generate_edited, run_edited
from tests.tiny import VOCAB, relative_error

PROMPT = [5, 81, 200, 33, 7, 140, 61]
U, V = 2 * np.random.default_rng(0).standard_normal((2, 32), np.float32)
NEW = 10

EDITS = {
    **{f"add at {layer}": [AddVector(layer, U)] for layer in range(4)},
    **{f"replace at {layer}": [ReplaceState(layer, 6, 3 * U)] for layer in range(4)},
    **{f"silence in {layer}": [SilenceHead(layer, layer + 1)] for layer in range(3)},
    "add at some positions": [AddVector(1, U, [0, 4, 6])],
    "add a list": [AddVector(2, U.tolist(), range(3, 7))],
    "add twice": [AddVector(1, U), AddVector(1, V)],
    "replace an earlier position": [ReplaceState(0, 2, 3 * U), ReplaceState(1, 5, 3 * V)],
    "add, then replace": [AddVector(2, U), ReplaceState(2, 6, V)],
    "replace, then add": [ReplaceState(2, 6, V), AddVector(2, U)],
    "all three": [SilenceHead(0, 0), SilenceHead(0, 3), AddVector(3, V), ReplaceState(1, 3, U)],
}
LATER = {
    "add at new positions": [AddVector(1, 2 * U, [8, 9, 12])],
    "replace a new position": [ReplaceState(2, 10, 3 * U)],
    "replace a new final state": [ReplaceState(3, 9, V)],
}


def greedy(model, prompt, edits, **options):
    return model.generate(prompt, max_new_tokens=NEW, ignore_eos=True, edits=edits, **options)


@pytest.mark.parametrize("name", EDITS)
def test_forward_matches_hooks(tiny, name):
    logits, stream, maps = run_edited(tiny.reference, PROMPT, EDITS[name])
    assert relative_error(tiny.model.forward(PROMPT).logits, logits) > 0.01
    out = tiny.model.forward(PROMPT, edits=EDITS[name], attentions=True)
    np.testing.assert_allclose(out.logits, logits, atol=1e-4)
    np.testing.assert_allclose(out.residual_stream, stream, atol=1e-4)
    np.testing.assert_allclose(out.attentions, maps, atol=1e-4)
    last = tiny.model.forward(PROMPT, edits=EDITS[name], logits="last").logits
    np.testing.assert_allclose(last, logits[-1:], atol=1e-4)


@pytest.mark.parametrize("name", EDITS | LATER)
def test_generation_matches_hooks(tiny, name):
    edits = (EDITS | LATER)[name]
    expected = generate_edited(tiny.reference, PROMPT, edits, NEW)
    assert greedy(tiny.model, PROMPT, edits).token_ids == expected

    # Tokens can agree by luck. States cannot.
    done = greedy(tiny.model, PROMPT, edits, hidden_states=True)
    stream = run_edited(tiny.reference, PROMPT + expected, edits)[1]
    assert done.token_ids == expected
    np.testing.assert_allclose(done.hidden_states[:-1], stream[:-1], atol=2e-4)
    assert relative_error(run_edited(tiny.reference, PROMPT + expected)[1], stream) > 0.01


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 0.01), ("int8", 0.1)])
def test_lower_precisions_take_edits(make_tiny, precision, tolerance):
    tiny, edits = make_tiny(precision), EDITS["all three"]
    logits = run_edited(tiny.reference, PROMPT, edits)[0]
    assert relative_error(tiny.model.forward(PROMPT, edits=edits).logits, logits) < tolerance
    assert relative_error(tiny.model.forward(PROMPT).logits, logits) > 3 * tolerance


def test_each_row_of_a_ragged_batch_gets_its_own_edits(tiny):
    prompts = [PROMPT, PROMPT[:3], PROMPT[2:], PROMPT[:1]]
    edits = [EDITS["all three"], [], [ReplaceState(3, 4, V)], [AddVector(3, U)]]
    outs = tiny.model.forward_batch(prompts, edits=edits)
    for prompt, own, out in zip(prompts, edits, outs, strict=True):
        logits = run_edited(tiny.reference, prompt, own)[0]
        np.testing.assert_allclose(out.logits, logits, atol=1e-4)


def test_positions_count_from_each_rows_own_start(tiny):
    prompts = [PROMPT, PROMPT[:2], PROMPT[3:]]
    edits = [AddVector(1, 2 * U, [1, 5, 8]), ReplaceState(3, 6, V), SilenceHead(1, 1)]
    batch = tiny.model.generate_batch(prompts, max_new_tokens=NEW, ignore_eos=True, edits=edits)
    expected = [generate_edited(tiny.reference, prompt, edits, NEW) for prompt in prompts]
    assert [done.token_ids for done in batch] == expected


def test_a_stream_is_edited_and_leaves_the_next_call_alone(tiny):
    plain = greedy(tiny.model, PROMPT, []).token_ids
    edits = EDITS["add twice"]
    *_, last = tiny.model.stream(PROMPT, max_new_tokens=NEW, ignore_eos=True, edits=edits)
    assert last.completion.token_ids == generate_edited(tiny.reference, PROMPT, edits, NEW) != plain
    assert greedy(tiny.model, PROMPT, []).token_ids == plain


def test_plain_use_opens_no_graph_with_a_tap(tiny):
    model = gptkit.load(tiny.bundle, provider="cpu", threads=1)
    greedy(model, PROMPT, [], hidden_states=True)
    model.forward(PROMPT)
    assert list(model.backend.sessions._open) == [Graph(Form.FUSED)]
    model.forward(PROMPT, edits=[SilenceHead(0, 0)])
    tapped = [graph.tapped for graph in model.backend.sessions._open]
    assert tapped == [
        set(),
        {"blocks.0.attn.hook_z"},
    ]


@pytest.mark.parametrize("layer", [0, 2, 3])
def test_a_steering_vector_is_the_difference_of_two_means(tiny, layer):
    toward, away = (
        run_edited(tiny.reference, [VOCAB - 1, *ids])[1][layer, 1:].mean(0)
        for ids in (PROMPT, PROMPT[4:])
    )
    vector = tiny.model.steering_vector(PROMPT, PROMPT[4:], layer)
    np.testing.assert_allclose(vector, toward - away, atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "layer", "strength"),
    [((), 1, 1), (("--steer-layer", 2, "--steer-strength", -3), 2, -3)],
)
def test_the_command_steers(tiny, cli, flags, layer, strength):
    model = tiny.model
    edits = [AddVector(layer, strength * model.steering_vector("up", "down", layer))]
    expected = generate_edited(tiny.reference, model.encode("Hello"), edits, 6)
    assert expected != generate_edited(tiny.reference, model.encode("Hello"), [], 6)
    steer = ("--steer", "up", "down", *flags)
    result = cli("generate", "Hello", "-m", tiny.bundle, "-n", 6, "--json", *steer)
    assert json.loads(result.stdout)["token_ids"] == expected


def test_steering_turns_gpt2s_opinion(gpt2):
    bad, good = gpt2.encode(" bad good")

    def preference(strength):
        vector = strength * gpt2.steering_vector(" terrible", " wonderful", 6)
        out = gpt2.forward("The food was very", edits=[AddVector(6, vector)], logits="last")
        return out.logits[0, bad] - out.logits[0, good]

    assert preference(-1) < preference(0) < 0 < preference(1)


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        (AddVector(1, U), "list"),
        (["head"], "list"),
        ([AddVector(4, U)], "layer"),
        ([AddVector(-1, U)], "layer"),
        ([AddVector(1, U[:5])], "32 finite"),
        ([AddVector(1, U * np.nan)], "finite"),
        ([AddVector(1, "love")], "32 finite"),
        ([AddVector(1, U, 1.5)], "position"),
        ([AddVector(1, U, [-8])], "position"),
        ([ReplaceState(1, 99, U)], "position"),
        ([ReplaceState(1, 0, np.stack([U, V]))], "shape"),
        ([SilenceHead(3, 0)], "layer"),
        ([SilenceHead(0, 4)], "head"),
    ],
)
def test_a_bad_edit_is_refused(tiny, edits, cause):
    with pytest.raises(GptkitError, match=cause):
        tiny.model.forward(PROMPT, edits=edits)
    with pytest.raises(GptkitError, match=cause):
        tiny.model.stream(PROMPT, max_new_tokens=NEW, edits=edits)
