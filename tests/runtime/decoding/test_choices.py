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
from tests.tiny import run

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


def test_real_gpt2_does_not_take_a_choice_for_its_common_first_letter(gpt2):
    assert gpt2.generate("The sun is", choices=[" bright", " aquatic"]).text == " bright"
