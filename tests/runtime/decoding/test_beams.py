"""Beam search against transformers'."""

import numpy as np
import pytest
import torch

from tests.graphs import FORMS, in_form

PROMPTS = ["Rain", "A prompt long enough to be kept by the prefix cache."]


def theirs(reference, ids, ends, beams, **options):
    """Every beam's new tokens, without the end token and the padding."""
    found = reference.generate(
        torch.tensor([ids]),
        num_beams=beams,
        num_return_sequences=beams,
        pad_token_id=ends[0],
        **options,
    )
    rows = [row[len(ids) :] for row in found.tolist()]
    return [
        row[: min((row.index(end) for end in ends if end in row), default=None)] for row in rows
    ]


@pytest.fixture(scope="module", params=[1, 3])
def ending(request, make_tiny, tiny):
    """A model whose end tokens are common ones, so that beams end at many lengths."""
    free = [tiny.model.generate_samples(p, 5, beams=5, max_new_tokens=14) for p in PROMPTS]
    sample = [token for each in free for done in each for token in done.token_ids]
    ends = np.argsort(-np.bincount(sample), kind="stable")[1 : 1 + request.param].tolist()
    return make_tiny(eos_token_id=ends), ends


@pytest.mark.parametrize("beams", [2, 5])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"length_penalty": 0.0},
        {"length_penalty": 2.0},
        {"length_penalty": -1.0, "min_new_tokens": 4},
        {"no_repeat_ngram_size": 2, "repetition_penalty": 1.3},
    ],
)
def test_every_beam_is_that_of_transformers(ending, beams, options):
    made, ends = ending
    for prompt in PROMPTS:
        found = made.model.generate_samples(
            prompt, beams, beams=beams, max_new_tokens=14, **options
        )
        expected = theirs(
            made.reference, found[0].prompt_ids, ends, beams, max_new_tokens=14, **options
        )
        assert [done.token_ids for done in found] == expected
        assert all(done.text == made.model.decode(done.token_ids) for done in found)


def test_those_beams_do_end_early_and_at_the_limit(ending):
    found = [ending[0].model.generate_samples(p, 5, beams=5, max_new_tokens=14) for p in PROMPTS]
    assert {done.finish_reason for each in found for done in each} == {"eos", "length"}


@pytest.mark.parametrize("form", FORMS)
def test_every_family_and_form(each_family, form):
    done = in_form(each_family.bundle, form).generate("Rain", beams=3, max_new_tokens=8)
    assert (
        done.token_ids
        == theirs(each_family.reference, done.prompt_ids, [256], 3, max_new_tokens=8)[0]
    )


@pytest.mark.slow
def test_real_gpt2(gpt2, gpt2_reference):
    options = {"beams": 4, "max_new_tokens": 12, "no_repeat_ngram_size": 2}
    done = gpt2.generate("I enjoy walking with my cute dog", **options)
    assert done.token_ids == theirs(gpt2_reference, done.prompt_ids, [50256], **options)[0]


def test_batches_streams_and_logprobs(tiny):
    options = {"beams": 3, "max_new_tokens": 9, "logprobs": 1}
    found = tiny.model.generate_batch(PROMPTS, **options)
    for done in found:
        *pieces, last = tiny.model.stream(done.prompt, **options)
        assert ("".join(piece.text for piece in pieces), last.completion) == (done.text, done)
        expected = tiny.model.score(done.prompt_ids + done.token_ids).log_probs[-9:]
        np.testing.assert_allclose(done.log_probs, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "count", "reason"),
    [
        ({}, 4, "context"),
        ({"overflow": "slide"}, 9, "length"),
        ({"max_new_tokens": 0}, 0, "length"),
    ],
)
def test_beams_at_the_end_of_the_context(tiny, options, count, reason):
    options = {"beams": 3, "max_new_tokens": 9, "ignore_eos": True, "logprobs": 0} | options
    done = tiny.model.generate("xy" * 78, **options)
    assert (len(done.token_ids), done.finish_reason) == (count, reason)
    expected = tiny.model.score(done.prompt_ids + done.token_ids).log_probs[155:]
    np.testing.assert_allclose(done.log_probs, expected, atol=1e-4)


def test_a_stop_string_ends_only_its_own_beam(tiny):
    options = {"beams": 4, "regex": "[a-d]+", "max_new_tokens": 8, "ignore_eos": True}
    stop = tiny.model.generate("Rain", **options).text
    found = tiny.model.generate_samples("Rain", 4, stop=stop, **options)
    assert {done.finish_reason for done in found} == {"stop", "length"}
    for done in found:
        assert done.text == tiny.model.decode(done.token_ids).partition(stop)[0]


def test_beams_rank_whole_choices(tiny):
    choices = ["north", "nose", "south", "east!"]
    totals = {c: tiny.model.score("Go " + c).log_probs[2:].sum() for c in choices}
    found = tiny.model.generate_samples("Go ", 4, beams=4, choices=choices, length_penalty=0)
    assert [done.text for done in found] == sorted(choices, key=totals.get, reverse=True)
