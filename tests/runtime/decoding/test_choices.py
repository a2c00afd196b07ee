"""Choices are scored whole. The reference is the sum of transformers' log-probabilities."""

import json
from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from scipy.stats import chisquare

import gptkit
from gptkit import GptkitError
from tests.tiny import VOCAB, run

WORDS = ["".join(letters) for size in (2, 3) for letters in product("ab ", repeat=size)]


def scores(model, reference, prompt, choices):
    start, totals = model.prompt_ids(prompt), []
    for ids in map(model.encode, choices):
        log_probs = log_softmax(run(reference, start + ids)[0][len(start) - 1 : -1], axis=1)
        totals.append(log_probs[range(len(ids)), ids].sum(dtype=float))
    return np.array(totals)


@pytest.mark.parametrize("seed", range(6))
def test_greedy_takes_the_likeliest_and_beams_rank_them(each_family, seed):
    choices = np.random.default_rng(seed).choice(WORDS[9:], 5, replace=False).tolist()
    model, prompt = each_family.model, f"Rain {seed}"
    totals = scores(model, each_family.reference, prompt, choices)
    ranked = [choices[n] for n in np.argsort(-totals)]
    done = model.generate(prompt, choices=choices, logprobs=2, hidden_states=True)
    assert (done.text, done.finish_reason) == (ranked[0], "eos")
    assert done.log_probs.sum() == pytest.approx(totals.max(), abs=1e-3)
    expected = run(each_family.reference, done.prompt_ids + done.token_ids)[1]
    np.testing.assert_allclose(done.hidden_states, expected, atol=1e-3)
    assert [x.text for x in model.generate_samples(prompt, 6, beams=6, choices=choices)] == ranked


@pytest.mark.parametrize("options", [{}, {"top_k": 3}, {"top_p": 0.7}, {"min_p": 0.4}])
def test_samples_are_drawn_in_proportion(tiny, options):
    choices = ["ab", "aa", "a b", "b", "bab", "  "]
    odds = softmax(scores(tiny.model, tiny.reference, "Rain", choices) / 8)
    order = np.argsort(-odds)
    kept = {
        "top_k": order[:3],
        "top_p": order[: np.searchsorted(np.cumsum(odds[order]), 0.7) + 1],
        "min_p": order[odds[order] >= 0.4 * odds.max()],
    }.get(next(iter(options), None), order)
    drawn = tiny.model.generate_batch(
        ["Rain"] * 400, choices=choices, temperature=8, seed=range(400), **options
    )
    seen = Counter(done.text for done in drawn)
    assert seen.keys() == {choices[n] for n in kept}
    expected = 400 * odds[kept] / odds[kept].sum()
    assert chisquare([seen[choices[n]] for n in kept], expected).pvalue > 0.001


def test_the_prompt_is_read_once_and_a_long_list_only_in_part(tiny, monkeypatch):
    model = gptkit.load(tiny.bundle, threads=1, prefix_cache=0)
    kind, fed = type(model.backend.cache()), []
    feed = kind.feed
    monkeypatch.setattr(kind, "feed", lambda *a: fed.append(len(a[1][0].tokens)) or feed(*a))
    choices = [a + b for a, b in product("abcdefghijklmnopqrstuvwxyz", repeat=2)]
    model.generate("x" * 100, choices=choices)
    assert fed[0] == 100 and set(fed[1:]) == {1} and len(fed) <= 27


@pytest.mark.parametrize(
    "schema",
    [
        {"enum": ["ab", "ba", 'b"', 10, None]},
        {"type": "string", "title": "Word", "enum": ["ab", "ba", "bb", 1]},
        {"anyOf": [{"const": "ab"}, {"enum": ["ba", "bb"]}]},
        {"type": "boolean"},
    ],
)
def test_a_schema_that_only_lists_values_is_scored_whole(tiny, schema):
    import jsonschema

    values = ["ab", "ba", "bb", 'b"', 10, 1, None, True, False]
    texts = [json.dumps(x) for x in values if jsonschema.Draft7Validator(schema).is_valid(x)]
    totals = scores(tiny.model, tiny.reference, "Rain", texts)
    found = tiny.model.generate_samples("Rain", 8, beams=8, schema=schema)
    assert [done.text for done in found] == [texts[n] for n in np.argsort(-totals)]


def test_options_that_change_the_logits_reach_the_choices(tiny):
    best = tiny.model.generate("Rain", choices=["ab", "cd"]).text
    banned = {tiny.model.encode(best)[1]: -np.inf}
    assert tiny.model.generate("Rain", choices=["ab", "cd"], logit_bias=banned).text != best
    with pytest.raises(GptkitError, match="rule out"):
        tiny.model.generate("Rain", choices=[best], logit_bias=banned)


def test_a_choice_that_does_not_fit_is_cut_by_the_length_and_refused_by_the_context(tiny):
    whole, cut = (
        tiny.model.generate("Rain", choices=["abab", "baba"], max_new_tokens=n) for n in (4, 2)
    )
    assert (whole.finish_reason, cut.finish_reason, cut.text) == ("eos", "length", whole.text[:2])
    with pytest.raises(GptkitError, match="context"):
        tiny.model.generate("x" * 158, choices=["a", "abc"])


PROMPTS = ["Rain", "", "x" * 150, "Rain", "Snow in the hills, " * 3, "Snow in the hills, " * 4]
LABELS = {
    "of one token": ["a", "b", " "],
    "a chain": ["abc", "d"],
    "a tree": ["ab", "a b", " ba", "bbab", "c"],
    "several trees, past the context": [a + b + "xy" + b for a in "abcd" for b in "efghijk"],
}


def expected(tiny, prompts, choices):
    return softmax([scores(tiny.model, tiny.reference, p, choices) for p in prompts], axis=1)


@pytest.mark.parametrize("choices", LABELS.values(), ids=LABELS)
def test_classify_agrees_with_transformers(each_family, choices):
    wanted = np.log(expected(each_family, PROMPTS, choices))
    for _ in range(2):  # the second time from the prefix cache
        found = each_family.model.classify(PROMPTS, choices)
        np.testing.assert_allclose(np.log(found), wanted, atol=1e-3)
    generated = each_family.model.generate_batch(PROMPTS, choices=choices)
    assert [done.text for done in generated] == [choices[n] for n in found.argmax(1)]


def test_classify_takes_a_choice_longer_than_any_tree(tiny):
    choices = ["ab" * 40 + "c", "ab" * 40 + "d"]
    found = tiny.model.classify(["Rain"], choices)
    np.testing.assert_allclose(found, expected(tiny, ["Rain"], choices), atol=1e-3)


@pytest.mark.parametrize("choices", LABELS.values(), ids=LABELS)
def test_classify_on_the_native_kernels_equals_a_pass_for_each_choice(odd_model, choices):
    model, prompts = odd_model("llama-int8").model, ["Rain", "x" * 252, "y" * 294]

    def total(prompt, choice):
        logits = model.forward(prompt + choice).logits[-len(choice) - 1 : -1, :VOCAB]
        return log_softmax(logits, axis=1)[range(len(choice)), model.encode(choice)].sum()

    totals = [[total(prompt, choice) for choice in choices] for prompt in prompts]
    found = np.log(model.classify(prompts, choices))
    np.testing.assert_allclose(found, log_softmax(totals, axis=1), atol=1e-4)


def test_classify_reads_a_prompt_and_its_choices_in_one_pass(tiny, monkeypatch):
    model = gptkit.load(tiny.bundle, threads=1, prefix_cache=0)
    kind, fed = type(model.backend.cache()), []
    feed = kind.feed
    monkeypatch.setattr(kind, "feed", lambda *a: fed.append(len(a[1][0].tokens)) or feed(*a))
    model.classify(["x" * 100], ["abc", "abd", "bcd", "e"])
    assert fed == [104]


def test_classify_takes_edits(tiny):
    edits, choices = [gptkit.SilenceHead(0, 1)], ["abc", "bca", "cc"]
    totals = [tiny.model.score("Rain" + c, edits=edits).log_probs[3:].sum() for c in choices]
    edited, plain = np.log(tiny.model.classify(["Rain"] * 2, choices, edits=[edits, []]))
    np.testing.assert_allclose(edited, log_softmax(totals), atol=1e-3)
    assert abs(edited - plain).max() > 0.05


@pytest.mark.parametrize(
    ("prompts", "choices", "message"),
    [
        ("Rain", ["a", "b"], "list of prompts"),
        (["Rain"], "ab", "list of strings"),
        (["Rain"], {"a", "b"}, "list of strings"),
        (["Rain"], [0, 1], "list of strings"),
        (["Rain"], [], "list of strings"),
        (["Rain"], ["a", ""], "empty"),
        (["Rain"], ["a", "a"], "the same"),
        (["x" * 158], ["a", "bcd"], "context holds 160"),
    ],
)
def test_classify_refuses(tiny, prompts, choices, message):
    with pytest.raises(GptkitError, match=message):
        tiny.model.classify(prompts, choices)


def test_classify_warns_of_a_choice_that_cannot_win(tiny, caplog):
    assert tiny.model.classify([], np.array(["ab.", "abc."])).shape == (0, 2) and not caplog.text
    tiny.model.classify(["Rain"], ["abc", "b", "ab"])
    assert "'abc' begins with the tokens of 'ab'" in caplog.text


def test_real_gpt2_classifies_as_transformers_does(gpt2, gpt2_reference):
    prompt, choices = "The Eiffel Tower is in", [" Paris", " New York City", " Rio de Janeiro"]
    wanted = log_softmax(scores(gpt2, gpt2_reference, prompt, choices))
    np.testing.assert_allclose(np.log(gpt2.classify([prompt], choices)[0]), wanted, atol=2e-3)


def test_real_gpt2_does_not_take_a_choice_for_its_common_first_letter(gpt2):
    assert gpt2.generate("The sun is", choices=[" bright", " aquatic"]).text == " bright"
