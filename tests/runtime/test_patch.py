"""`Patch`, against the same assignment made in a hook on transformers."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from gptkit import GptkitError, Patch
from gptkit.graphs.spec import Form
from gptkit.runtime.logits import log_softmax
from tests.graphs import in_form
from tests.hooks import run_hooked
from tests.tiny import relative_error

PROMPT, OTHER = [5, 81, 200, 33, 7, 140, 61], [9, 14, 3, 250, 77, 18, 101]
Z, STREAM = "blocks.1.attn.hook_z", "blocks.1.hook_resid_pre"
SCORES, PATTERN = "blocks.1.attn.hook_attn_scores", "blocks.1.attn.hook_pattern"
POST = "blocks.1.mlp.hook_post"
ALL = np.s_[:]


def noise(*shape):
    return 2 * np.random.default_rng(shape).standard_normal(shape, np.float32)


def assign(name, index, value, add=False):
    def edit(here, x):
        if here == name:
            x[index] = x[index] + value if add else value

    return edit


def together(*edits):
    return lambda name, x: [edit(name, x) for edit in edits]


def test_every_activation_takes_another_prompts_values(each_family):
    model, reference = each_family.model, each_family.reference
    plain, source = run_hooked(reference, PROMPT)[0], run_hooked(reference, OTHER)[1]
    source["hook_pos_embed"] = noise(7, 32)  # the two prompts' own are the same
    for name in model.activation_names:
        if name.startswith(("blocks.0", "blocks.1")):
            continue  # the last block is the one whose rows are chosen
        heads = [1] if ".attn." in name else None
        rows = ([2, 6], 1) if heads else ([2, 6],)
        index = rows[::-1] if name.endswith(("scores", "pattern")) else rows
        logits, found = run_hooked(reference, PROMPT, assign(name, index, source[name][index]))
        patch = Patch(name, source[name], positions=[2, -1], heads=heads)
        out = model.forward(PROMPT, edits=[patch], capture=name)
        assert relative_error(out.logits, logits) < 1e-5 < 1e-3 < relative_error(plain, logits), (
            name
        )
        np.testing.assert_allclose(out.activations[name], found[name], atol=1e-4, err_msg=name)


# The patch, then the index and the value of the same assignment.
SHAPES = {
    "a number": (Patch(Z, 0), ALL, 0),
    "one head": (Patch(Z, 0, heads=2), np.s_[:, 2], 0),
    "the last head": (Patch(Z, 1.5, -1, -1), np.s_[-1, -1], 1.5),
    "a vector for all heads": (Patch(Z, noise(8), range(2, 5)), np.s_[2:5], noise(8)),
    "a mean for each head": (Patch(Z, noise(4, 8)), ALL, noise(4, 8)),
    "one head's mean": (Patch(Z, noise(4, 8), heads=[3]), np.s_[:, 3], noise(4, 8)[3]),
    "two heads' own": (Patch(Z, noise(2, 8), heads=[3, 0]), np.s_[:, [3, 0]], noise(2, 8)),
    "one head at each position": (Patch(Z, noise(7, 8), heads=1), np.s_[:, 1], noise(7, 8)),
    "one head at some": (Patch(Z, noise(2, 8), [5, 1], 1), np.s_[[5, 1], 1], noise(2, 8)),
    "a whole capture": (Patch(Z, noise(7, 4, 8)), ALL, noise(7, 4, 8)),
    "the part itself": (
        Patch(Z, noise(3, 2, 8), np.array([-1, 0, 3]), (2, 1)),
        np.ix_([6, 0, 3], [2, 1]),
        noise(3, 2, 8),
    ),
    "a state for each position": (Patch(STREAM, noise(7, 32)), ALL, noise(7, 32)),
    "states for some": (Patch(STREAM, noise(2, 32), [4, 2]), np.s_[[4, 2]], noise(2, 32)),
    "slices": (
        Patch(Z, noise(7, 4, 8), np.s_[-5:99], np.s_[::2]),
        np.s_[2:, ::2],
        noise(7, 4, 8)[2:, ::2],
    ),
    "one row for all": (Patch(STREAM, noise(1, 32)), ALL, noise(1, 32)),
    "a list": (Patch(STREAM, noise(32).tolist(), -2), -2, noise(32)),
    "one head's map": (Patch(PATTERN, np.eye(7), heads=2), 2, np.eye(7)),
    "a map's row": (Patch(PATTERN, noise(7), -1), np.s_[:, -1], noise(7)),
    "no look ahead": (Patch(PATTERN, 0.5), ALL, 0.5),
    "even scores": (Patch(SCORES, 0, heads=[0, 1]), np.s_[:2], 0),
    "one neuron": (Patch(POST, 5, neurons=-1), np.s_[:, -1], 5),
    "neurons' own": (Patch(POST, [4, -2], 2, neurons=[7, 3]), np.s_[2, [7, 3]], [4, -2]),
    "neurons of a whole capture": (
        Patch(POST, noise(7, 128), np.s_[1:], neurons=np.s_[::3]),
        np.s_[1:, ::3],
        noise(7, 128)[1:, ::3],
    ),
    "channels of a head": (
        Patch(Z, noise(7, 2), heads=1, neurons=[5, 0]),
        np.s_[:, 1, [5, 0]],
        noise(7, 2),
    ),
    "a map's column": (Patch(SCORES, 3, neurons=2), np.s_[..., 2], 3),
}


@pytest.mark.parametrize("add", [False, True])
@pytest.mark.parametrize("case", SHAPES)
def test_values_of_every_shape(tiny, case, add):
    patch, index, value = SHAPES[case]
    logits = run_hooked(tiny.reference, PROMPT, assign(patch.name, index, value, add))[0]
    patch = replace(patch, add=add)
    assert relative_error(tiny.model.forward(PROMPT, edits=[patch]).logits, logits) < 1e-5


def test_minus_infinity_knocks_a_key_out(tiny):
    hidden = np.where(np.arange(7) == 2, -np.inf, 0)
    logits, found = run_hooked(tiny.reference, PROMPT, assign(SCORES, np.s_[..., 2], -np.inf))
    edits = [Patch(SCORES, hidden, add=True)] * 2
    out = tiny.model.forward(PROMPT, edits=edits, capture=[SCORES, PATTERN])
    assert relative_error(out.logits, logits) < 1e-5
    assert not out.activations[PATTERN][..., 2].any()
    np.testing.assert_allclose(out.activations[SCORES], found[SCORES], atol=1e-4)


def test_a_pattern_names_several_activations(tiny):
    def edit(name, x):
        if name.endswith("hook_mlp_out"):
            x[-1] = 0

    out = tiny.model.forward(PROMPT, edits=[Patch("blocks.*.hook_mlp_out", 0, -1)])
    assert relative_error(out.logits, run_hooked(tiny.reference, PROMPT, edit)[0]) < 1e-5


@pytest.mark.parametrize("chosen", [{"positions": []}, {"heads": []}])
def test_choosing_nothing_changes_nothing(tiny, chosen):
    out = tiny.model.forward(PROMPT, edits=[Patch(Z, noise(7, 4, 8), **chosen)])
    assert relative_error(out.logits, tiny.model.forward(PROMPT).logits) < 1e-6


@pytest.mark.parametrize("form", [Form.FUSED, Form.STATIC])
def test_each_row_of_a_batch_counts_from_its_own_end(each_family, form):
    rows = [
        (PROMPT, Patch(Z, 3, -1, 0), assign(Z, np.s_[-1, 0], 3)),
        (OTHER[:3], Patch(PATTERN, np.eye(3)), assign(PATTERN, ALL, np.eye(3))),
        (OTHER[:5], Patch(Z, 3, -2, add=True), assign(Z, -2, 3, add=True)),
    ]
    prompts, patches, edits = zip(*rows, strict=True)
    model = in_form(each_family.bundle, form)
    outs = model.forward_batch(prompts, edits=[[patch] for patch in patches])
    for prompt, edit, out in zip(prompts, edits, outs, strict=True):
        assert relative_error(out.logits, run_hooked(each_family.reference, prompt, edit)[0]) < 1e-5


KEYS = "blocks.1.attn.hook_k"
WHILE_GENERATING = {
    "now and later": (Patch(Z, 2, heads=1), np.s_[:, 1], 2),
    "the prompt's last": (Patch(STREAM, noise(32), -1), 6, noise(32)),
    "from its last on": (Patch(STREAM, noise(32), np.s_[-1:]), np.s_[6:], noise(32)),
    "up to its last": (Patch(Z, 2, np.s_[1:-1]), np.s_[1:6], 2),
    "only the prompt": (Patch(STREAM, noise(7, 32)), np.s_[:7], noise(7, 32)),
    "on into new tokens": (Patch(STREAM, noise(10, 32)), np.s_[:10], noise(10, 32)),
    "new positions": (Patch(STREAM, noise(2, 32), [9, 7]), np.s_[[9, 7]], noise(2, 32)),
    "keys, which the cache keeps": (Patch(KEYS, 4, [1, 8]), np.s_[[1, 8]], 4),
    "whole rows of a map": (Patch(PATTERN, 0.3, heads=0), 0, 0.3),
    "a clamped neuron": (Patch(POST, 9, neurons=3), np.s_[:, 3], 9),
    "a hidden new token": (Patch(SCORES, -np.inf, neurons=8), np.s_[..., 8], -np.inf),
    "the prompt's columns": (Patch(SCORES, noise(7)), np.s_[..., :7], noise(7)),
}


@pytest.mark.parametrize("case", WHILE_GENERATING)
def test_generation(each_family, case):
    patch, index, value = WHILE_GENERATING[case]
    options = {"max_new_tokens": 6, "ignore_eos": True, "edits": [patch]}
    done = each_family.model.generate(PROMPT, hidden_states=True, **options)
    ids = PROMPT + done.token_ids
    logits, found = run_hooked(each_family.reference, ids, assign(patch.name, index, value))
    assert done.token_ids == logits[6:-1].argmax(-1).tolist()
    assert relative_error(done.hidden_states[-1], found["ln_final.hook_out"]) < 1e-5
    assert each_family.model.generate(PROMPT, **options).token_ids == done.token_ids


def states_while_generating(model, prompt, *edits):
    options = {"max_new_tokens": 6, "ignore_eos": True, "hidden_states": True}
    return model.generate(prompt, edits=edits, **options).hidden_states


@pytest.mark.parametrize("positions", [None, -1, np.s_[:], np.s_[-1:], np.s_[:99]])
@pytest.mark.parametrize("prompt", [PROMPT[:1], PROMPT], ids=["one token", "several"])
def test_a_prompts_own_activations_change_nothing(each_family, prompt, positions):
    model, names = each_family.model, ["hook_embed", "blocks.1.*"]
    own = model.forward(prompt, capture=names).activations
    wholes = [Patch(name, value, positions) for name, value in own.items()]
    parts = [
        Patch(Z, own[Z], positions, heads=[0, 2]),
        Patch(Z, own[Z][:, 1], positions, heads=1),
        Patch(PATTERN, own[PATTERN][1], positions, heads=1),
    ]
    found = states_while_generating(model, prompt, *wholes, *parts)
    assert relative_error(found, states_while_generating(model, prompt)) < 1e-5


AFTER_ONE_TOKEN = {
    "a number": (Patch(Z, 2), ALL, 2),
    "a vector": (Patch(STREAM, noise(32)), ALL, noise(32)),
    "a vector for one head": (Patch(Z, noise(8), heads=1), np.s_[:, 1], noise(8)),
    "a mean for each head": (Patch(Z, noise(4, 8)), ALL, noise(4, 8)),
    "a whole capture": (Patch(STREAM, noise(1, 32)), np.s_[:1], noise(1, 32)),
    "a row for a new position": (Patch(STREAM, noise(1, 32), [3]), np.s_[[3]], noise(1, 32)),
    "whole rows of a map": (Patch(PATTERN, 0.3), ALL, 0.3),
    "the prompt's column": (Patch(SCORES, [5]), np.s_[..., :1], 5),
}


@pytest.mark.parametrize("case", AFTER_ONE_TOKEN)
def test_generation_after_one_token(tiny, case):
    patch, index, value = AFTER_ONE_TOKEN[case]
    options = {"max_new_tokens": 6, "ignore_eos": True, "hidden_states": True}
    done = tiny.model.generate([5], edits=[patch], **options)
    found = run_hooked(tiny.reference, [5, *done.token_ids], assign(patch.name, index, value))[1]
    assert relative_error(done.hidden_states[-1], found["ln_final.hook_out"]) < 1e-5


def test_one_tokens_capture_is_not_stretched_over_positions_that_it_lacks(tiny):
    with pytest.raises(GptkitError, match=r"shape \[1, 32\].*\[2, 32\]"):
        tiny.model.generate([5], edits=[Patch(STREAM, noise(1, 32), [0, 2])])


def test_a_long_prompt_is_patched_in_each_of_its_parts(make_tiny):
    made, ids = make_tiny(n_positions=300), (PROMPT * 40)[:270]
    patches = [Patch(STREAM, noise(270, 32), add=True), Patch(SCORES, noise(270, 270), heads=2)]
    edits = [assign(STREAM, np.s_[:270], noise(270, 32), True), assign(SCORES, 2, noise(270, 270))]
    done = made.model.generate(ids, max_new_tokens=0, edits=patches, hidden_states=True)
    found = run_hooked(made.reference, ids, together(*edits))[1]
    assert relative_error(done.hidden_states[-1], found["ln_final.hook_out"]) < 1e-5


def test_positions_count_through_all_the_windows_of_a_score(each_family):
    ids, states, bias = (PROMPT * 43)[:300], noise(300, 32), noise(300)
    patches = [
        Patch(STREAM, states, add=True),
        Patch(SCORES, bias, add=True),
        Patch(Z, 5, [90, -9]),
    ]
    expected = []
    for start in (0, 100, 200):
        window = slice(start, start + 160)
        edits = [
            assign(STREAM, ALL, states[window], add=True),
            assign(SCORES, ALL, bias[window], add=True),
            assign(Z, [at - start for at in (90, 291) if 0 <= at - start < 160], 5),
        ]
        logits, _ = run_hooked(each_family.reference, ids[window], together(*edits))
        scored = log_softmax(logits)[np.arange(len(logits) - 1), ids[window][1:]]
        expected += list(scored[len(expected) - start :])
    found = each_family.model.score(ids, stride=100, edits=patches).log_probs
    np.testing.assert_allclose(found, expected, atol=2e-4)


def test_int8_takes_an_input_that_is_all_zero(make_tiny):
    """Its kernel divides each row by the largest value in it."""
    made, result = make_tiny("int8"), "blocks.1.attn.hook_result"
    out = made.model.forward(PROMPT, edits=[Patch(Z, 0)], capture=result)
    assert not out.activations[result].any()
    assert (
        relative_error(out.logits, run_hooked(made.reference, PROMPT, assign(Z, ALL, 0))[0]) < 0.08
    )


def test_the_value_is_copied_when_the_call_is_made(tiny):
    value = noise(32)
    expected = tiny.model.generate(PROMPT, max_new_tokens=4, edits=[Patch(STREAM, value)])
    stream = tiny.model.stream(PROMPT, max_new_tokens=4, edits=[Patch(STREAM, value)])
    value[:] = 0
    assert list(stream)[-1].completion == expected


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        (Patch("blocks.1.attn.hook_zz", 0), f"nearest: {Z}"),
        (Patch(None, 0), "named by a string"),
        (Patch(Z, None), "finite numbers"),
        (Patch(Z, lambda z: z), "finite numbers"),
        (Patch(Z, 1e39), "finite numbers"),
        (Patch(Z, -np.inf), "finite numbers"),
        (Patch(SCORES, np.inf), "finite numbers"),
        (Patch(Z, noise(32)), r"shape \[32\].*\[7, 4, 8\]"),
        (Patch(Z, noise(7, 8)), r"shape \[7, 8\]"),
        (Patch(Z, noise(1, 7, 4, 8)), r"shape \[1, 7, 4, 8\]"),
        (Patch(Z, noise(5, 4, 8), [1, 2], 3), r"shape \[5, 4, 8\].*\[2, 1, 8\]"),
        (Patch(STREAM, noise(6, 32)), r"shape \[6, 32\].*\[7, 32\]"),
        (Patch(STREAM, []), r"shape \[0\]"),
        (Patch(PATTERN, noise(6, 6), heads=0), r"shape \[6, 6\].*\[1, 7, 7\]"),
        (Patch(STREAM, 0, heads=[0]), "has no heads"),
        (Patch(Z, 0, heads=4), "head"),
        (Patch(Z, 0, heads=[True, False, False, True]), "head"),
        (Patch(POST, 0, neurons=128), "neuron"),
        (Patch(POST, noise(3), neurons=[1, 2]), r"shape \[3\].*\[7, 2\]"),
        (Patch(POST, noise(2), neurons=[1, 1]), "twice"),
        (Patch(Z, 0, 99), "position"),
        (Patch(Z, 0, -8), "position"),
        (Patch(Z, 0, "last"), "position"),
        (Patch(Z, 0, np.s_[::0]), "step"),
        (Patch(Z, 0, np.array(2.5)), "position"),
        (Patch(Z, 0, [[1, 2]]), "position"),
        # These could be read in two ways, with different results.
        (Patch(Z, noise(4, 8), [0, 1, 2, 3], 1), "positions or its heads"),
        (Patch(Z, noise(7, 4, 8), heads=[3, 0, 1, 2]), "heads in order"),
        (Patch(STREAM, noise(7, 32), range(6, -1, -1)), "positions in order"),
        (Patch(STREAM, noise(2, 32), [6, -1]), "twice"),
    ],
)
def test_a_patch_that_does_not_fit_is_refused(tiny, patch, cause):
    model = tiny.model
    for call in (model.forward, model.score, partial(model.stream, max_new_tokens=3)):
        with pytest.raises(GptkitError, match=cause):
            call(PROMPT, edits=[patch])


def test_a_patch_that_overflows_is_an_error_everywhere(tiny):
    for call in (tiny.model.forward, tiny.model.score, tiny.model.generate):
        with pytest.raises(GptkitError, match="finite"):
            call(PROMPT, edits=[Patch(STREAM, 3e38, 3, add=True)] * 2)


# The prompts of TransformerLens's exploratory demo, after Wang et al. (2022).
IOI = {
    "When John and Mary went to the shops,{} gave the bag to": (" John", " Mary"),
    "When Tom and James went to the park,{} gave the ball to": (" James", " Tom"),
    "When Dan and Sid went to the shops,{} gave an apple to": (" Sid", " Dan"),
    "After Martin and Amy went to the park,{} gave a drink to": (" Amy", " Martin"),
}


@pytest.mark.parametrize(
    ("edits", "mean"), [([], 3.552), ([Patch("blocks.9.attn.hook_z", 0, heads=9)], 2.930)]
)
def test_backup_heads_take_over_when_gpt2s_name_mover_is_zeroed(gpt2, edits, mean):
    cases = [(text, *names[::step]) for text, names in IOI.items() for step in (1, -1)]
    prompts = ["<|endoftext|>" + text.format(giver) for text, giver, _ in cases]
    outs = gpt2.forward_batch(prompts, edits=[edits] * 8, logits="last")
    differences = [
        np.subtract(*out.logits[0, gpt2.encode(taker + giver)])
        for out, (_, giver, taker) in zip(outs, cases, strict=True)
    ]
    assert np.mean(differences) == pytest.approx(mean, abs=1e-3)
