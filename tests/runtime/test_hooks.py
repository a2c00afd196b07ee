"""`Hook`, against the same function in a torch hook on transformers."""

import random
from collections import Counter
from functools import partial

import numpy as np
import pytest

import gptkit
from gptkit import GptkitError, Hook, Patch
from gptkit.runtime.decoding.options import Options
from gptkit.runtime.logits import log_softmax
from tests import tiny as tiny_models
from tests.drawn import draw_model
from tests.graphs import FORMS, in_form
from tests.hooks import run_hooked
from tests.tiny import FAMILIES, relative_error

PROMPT, OTHER = [5, 81, 200, 33, 7, 140, 61], [9, 14, 3]
Z, STREAM = "blocks.1.attn.hook_z", "blocks.1.hook_resid_pre"
SCORES, PATTERN = "blocks.1.attn.hook_attn_scores", "blocks.1.attn.hook_pattern"
SIX = {"max_new_tokens": 6, "ignore_eos": True}


def bend(name):
    """A hook that no patch could stand for: it depends on the values, and on their positions."""

    def bent(x, positions):
        is_map = name.endswith(("scores", "pattern"))
        shape = (-1, 1) if is_map else (-1, *[1] * (x.ndim - 1))
        return x + 0.5 * np.tanh(x) * np.cos(positions).reshape(shape)

    return Hook(name, bent)


def in_torch(hooks, start=0):
    def edit(name, x):
        for hook in hooks:
            if hook.name == name:
                tokens = x.shape[name.endswith(("scores", "pattern"))]
                x[:] = hook.fn(x.copy(), start + np.arange(tokens))

    return edit


class Watcher:
    """Notes the positions of each call."""

    def __init__(self):
        self.calls = []

    def __call__(self, x, positions):
        assert len(x) == len(positions)
        self.calls.append(positions.tolist())

    @property
    def positions(self):
        return [position for call in self.calls for position in call]


@pytest.fixture(scope="module")
def integers(make_tiny):
    return make_tiny("int8", n_positions=700)


@pytest.fixture(scope="module", params=["cpu", "native"])
def model(request, integers):
    """One model on each back end."""
    return gptkit.load(integers.bundle, provider=request.param, threads=1)


def check_drawn(family, seed, folder):
    draw = random.Random(f"hooks {family} {seed}")
    reference = draw_model(draw, family)
    bundle = gptkit.export_model(tiny_models.save(reference, folder / "checkpoint"), folder / "out")
    model = gptkit.load(bundle, provider="cpu", threads=1)
    context, names = model.config.n_positions, model.activation_names
    prompts = [draw.choices(range(256), k=k) for k in (draw.randint(1, context - 1), 1)]
    for chosen in (names, draw.sample(names, 2)):
        hooks = [bend(name) for name in chosen]
        for ids, out in zip(prompts, model.forward_batch(prompts, edits=hooks), strict=True):
            assert relative_error(out.logits, run_hooked(reference, ids, in_torch(hooks))[0]) < 2e-4
        for done in model.generate_batch(prompts, edits=hooks, logprobs=0, **SIX):
            ids, new = done.prompt_ids + done.token_ids, done.token_ids
            logits = run_hooked(reference, ids, in_torch(hooks))[0][-len(new) - 1 : -1]
            assert new == logits[:, :257].argmax(-1).tolist()
            expected = log_softmax(logits)[range(len(new)), new]
            np.testing.assert_allclose(done.log_probs, expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("family", FAMILIES)
def test_drawn_configurations_in_a_pass_and_while_generating(family, seed, tmp_path):
    check_drawn(family, seed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2, 20))
@pytest.mark.parametrize("family", FAMILIES)
def test_many_more_configurations(family, seed, tmp_path):
    check_drawn(family, seed, tmp_path)


@pytest.mark.parametrize("form", FORMS)
def test_every_providers_graph_takes_hooks(each_family, form):
    hooks = [bend(name) for name in (STREAM, PATTERN, "blocks.2.mlp.hook_post")]
    model = in_form(each_family.bundle, form)
    done = model.generate(PROMPT, edits=hooks, hidden_states=True, **SIX)
    found = run_hooked(each_family.reference, PROMPT + done.token_ids, in_torch(hooks))[1]
    assert relative_error(done.hidden_states[-1], found["ln_final.hook_out"]) < 1e-5


@pytest.mark.parametrize(
    ("family", "precision", "providers", "limit"),
    [
        ("gpt_neox", "fp16", ["cpu"], 0.01),
        ("llama", "int8", ["cpu", "native"], 0.08),
        ("gpt2", "int4", ["cpu", "native"], 0.4),
    ],
)
def test_lower_precisions_stay_near(make_tiny, family, precision, providers, limit):
    made = make_tiny(precision, family=family, tie_word_embeddings=True)
    hooks = [bend(name) for name in made.model.activation_names if "blocks.1" in name]
    expected = run_hooked(made.reference, PROMPT, in_torch(hooks))[0]
    unhooked = relative_error(run_hooked(made.reference, PROMPT)[0], expected)
    for provider in providers:
        model = gptkit.load(made.bundle, provider=provider, threads=1)
        error = relative_error(model.forward(PROMPT, edits=hooks).logits, expected)
        assert error < min(limit, unhooked / 2), provider


@pytest.mark.parametrize("fn", [lambda x, _: x, lambda *_: None], ids=["x", "None"])
def test_a_hook_that_changes_nothing_leaves_the_text(tiny, model, fn):
    options = {"max_new_tokens": 30, "ignore_eos": True, "temperature": 1, "seed": 3}
    for each in (tiny.model, model):
        hooked = each.generate(PROMPT, edits=[Hook("blocks.1.*", fn)], **options)
        assert hooked.token_ids == each.generate(PROMPT, **options).token_ids


@pytest.mark.parametrize(
    "name", ["blocks.1.ln1.hook_out", "blocks.2.ln2.hook_out", "ln_final.hook_out"]
)
def test_a_folded_norm_gives_and_takes_its_true_output_however_large(integers, model, name):
    hooks = [Hook(name, lambda x, _: x + 3 * np.sign(np.cos(np.arange(32))))]
    logits, found = run_hooked(integers.reference, PROMPT, in_torch(hooks))
    out = model.forward(PROMPT, edits=hooks, capture=name)
    assert relative_error(out.logits, logits) < 0.08
    assert relative_error(out.activations[name], found[name]) < 0.04
    patched = model.forward(PROMPT, edits=[Patch(name, found[name])])
    assert relative_error(patched.logits, logits) < 0.08
    plain = model.forward(PROMPT, capture=[name, Z])
    expected = run_hooked(integers.reference, PROMPT)[1]
    assert relative_error(plain.activations[name], expected[name]) < 0.08
    np.testing.assert_array_equal(plain.logits, model.forward(PROMPT, capture=Z).logits)


def test_it_is_given_what_capture_gives_and_may_keep_it(model):
    kept = {}
    names = [name for name in model.activation_names if not name.startswith("blocks.0")]
    hooks = [Hook(name, lambda x, _, name=name: kept.update({name: x})) for name in names]
    out = model.forward(PROMPT, edits=hooks, capture=names)
    model.forward(OTHER)
    for name in names:
        assert kept[name].dtype == np.float32
        np.testing.assert_allclose(kept[name], out.activations[name], atol=1e-5, err_msg=name)


def test_it_may_work_in_place_and_edits_apply_in_order(model):
    def double(x, _):
        x *= 2

    edits = [Patch(Z, 1), Hook(Z, double), Patch(Z, 3, add=True), Hook(Z, lambda x, _: -x)]
    assert (model.forward(PROMPT, edits=edits, capture=Z).activations[Z] == -5).all()


def test_no_hook_lets_a_token_see_a_later_one(model):
    for name, value in ((PATTERN, 0.5), (SCORES, 0.0)):
        hook = Hook(name, lambda x, _, value=value: np.full_like(x, value))
        long, short = (model.forward(ids, edits=[hook]).logits for ids in (PROMPT, PROMPT[:3]))
        assert relative_error(long[:3], short) < 0.02


def test_each_prompt_of_a_batch_has_its_own_edits(tiny):
    edits = [[bend(Z)], [], [Patch(Z, 2)], [bend(PATTERN), Patch(STREAM, 1, 0)]]
    prompts, model = [PROMPT, OTHER, OTHER, PROMPT[:5]], tiny.model
    outs = model.forward_batch(prompts, edits=edits)
    texts = model.generate_batch(prompts, edits=edits, **SIX)
    for ids, own, out, done in zip(prompts, edits, outs, texts, strict=True):
        assert relative_error(out.logits, model.forward(ids, edits=own).logits) < 1e-5
        assert done == model.generate(ids, edits=own, **SIX)
    for call in (model.forward_batch, model.generate_batch):
        with pytest.raises(GptkitError, match="each of the 3 prompts"):
            call(prompts[:3], edits=edits)


def test_it_sees_each_token_once_though_the_text_was_read_before_and_repeats(model):
    ids, watcher = PROMPT * 80, Watcher()
    model.generate(ids, **SIX)  # which fills the prefix cache
    model.generate(ids, max_new_tokens=40, ignore_eos=True, edits=[Hook(STREAM, watcher)])
    assert watcher.positions == list(range(560 + 39))  # nothing follows from the last token
    assert 1 < len(watcher.calls[0]) < 560


def test_it_sees_each_samples_own_prompt(model):
    watcher = Watcher()
    model.generate_samples(PROMPT * 5, 3, temperature=1, edits=[Hook(STREAM, watcher)], **SIX)
    assert Counter(watcher.positions) == dict.fromkeys(range(35 + 5), 3)


def test_beams_share_the_prompt_and_get_the_changes(model):
    watcher, shift = Watcher(), np.linspace(-3, 3, 32)
    hooks = [Hook(STREAM, watcher), Hook(STREAM, lambda x, _: x + shift)]
    done = model.generate(PROMPT, beams=3, edits=hooks, **SIX)
    assert Counter(watcher.positions) == {n: 1 if n < 7 else 3 for n in range(12)}
    assert done == model.generate(PROMPT, beams=3, edits=[Patch(STREAM, shift, add=True)], **SIX)


def test_each_choice_is_seen_at_its_own_positions(model):
    choices, watcher, hook = ["abcd", "efg", "ahij"], Watcher(), bend(STREAM)
    edits = [hook, Hook(STREAM, watcher)]
    found = model.generate(PROMPT, choices=choices, top_p=0.99, seed=0, logprobs=0, edits=edits)
    assert sorted(watcher.calls) == [list(range(7)), [7, 8], [7, 8, 9], [7, 8, 9]]
    expected = model.score(PROMPT + found.token_ids, edits=[hook]).log_probs[6:]
    np.testing.assert_allclose(found.log_probs, expected, atol=0.05)


def test_positions_count_through_windows_that_slide(tiny):
    hooks, ids = [bend(STREAM), bend(SCORES)], (PROMPT * 30)[:200]
    scores = tiny.model.score(ids, edits=hooks).log_probs
    options = {"overflow": "slide", "max_new_tokens": 8, "ignore_eos": True}
    done = tiny.model.generate(ids[:156], edits=hooks, logprobs=0, **options)
    for text, found in ((ids, scores[159:]), (ids[:156] + done.token_ids, done.log_probs[4:])):
        logits = run_hooked(tiny.reference, text[80:], in_torch(hooks, 80))[0][79:-1]
        expected = log_softmax(logits)[range(len(logits)), text[160:]]
        np.testing.assert_allclose(found, expected, atol=2e-4)


def test_it_may_run_the_model_itself(model):
    def borrowed(x, positions):
        return model.forward(PROMPT[::-1], capture=Z).activations[Z]

    expected = model.forward(PROMPT, edits=[Patch(Z, borrowed(None, None))]).logits
    assert relative_error(model.forward(PROMPT, edits=[Hook(Z, borrowed)]).logits, expected) < 1e-5


def broken(x, positions):
    raise KeyError("no such direction")


@pytest.mark.parametrize(
    ("fn", "cause"),
    [
        (broken, f"hook broken at {Z} raised KeyError.*no such direction"),
        (lambda x: x, "TypeError"),
        (lambda x, _: x[0], rf"{Z} was given shape \[., 4, 8\], and returned \[4, 8\]"),
        (lambda *_: 0, r"returned \[\]"),
        (lambda *_: "x", "a str that is no array"),
        (lambda x, _: x * np.nan, f"{Z} gave NaN"),
        (lambda x, _: x.fill(-np.inf), "NaN or infinite"),
        (lambda x, _: np.full(x.shape, 1e39), "NaN or infinite"),
        (np.zeros(8), "needs a function"),
    ],
)
def test_a_hook_that_fails_is_named(model, fn, cause):
    for call in (model.forward, model.score, model.generate, partial(model.generate, beams=2)):
        with pytest.raises(GptkitError, match=cause):
            call(PROMPT, edits=[Hook(Z, fn)])


def test_the_error_keeps_the_hooks_own_traceback(model):
    with pytest.raises(GptkitError) as raised:
        model.forward(PROMPT, edits=[Hook(Z, broken)])
    assert isinstance(raised.value.__cause__, KeyError)


def test_it_fails_its_own_sequence_alone(model):
    bad = Hook(Z, lambda x, positions: x * np.nan if 9 in positions else x)
    failing, sound = (
        model.sequences(PROMPT, Options(edits=[hook], **SIX))[0] for hook in (bad, bend(Z))
    )
    scheduler = model.scheduler()
    scheduler.add(failing)
    scheduler.add(sound)
    while scheduler.busy:
        scheduler.step()
    assert "position 9" in str(failing.error)
    assert sound.completion() == model.generate(PROMPT, edits=[bend(Z)], **SIX)
