"""Texts held to a form, checked by Python's own `re` and by jsonschema."""

import json
import re

import jsonschema
import numpy as np
import pytest

from gptkit import GptkitError
from tests.tiny import run

HOT = {"temperature": 4, "seed": 0, "max_new_tokens": 150}
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 5},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "pets": {"type": "array", "items": {"$ref": "#/$defs/pet"}, "maxItems": 2},
    },
    "required": ["name", "age", "pets"],
    "additionalProperties": False,
    "$defs": {"pet": {"enum": ["cat", "猫", None]}},
}


@pytest.mark.parametrize("schema", [PERSON, json.dumps(PERSON)])
def test_every_sample_fits_the_schema(tiny, schema):
    found = tiny.model.generate_samples("", 12, schema=schema, **HOT)
    assert len({done.text for done in found}) == 12
    for done in found:
        assert done.finish_reason == "eos"
        jsonschema.validate(json.loads(done.text), PERSON)


@pytest.mark.parametrize(
    "regex", [r"[0-9]{3}-[0-9]{4}", r"^(é|日本|🙂){1,3}/$", r"a?", r" x\n\.\\", ""]
)
def test_every_sample_fits_the_regex(tiny, regex):
    for done in tiny.model.generate_samples("Rain", 8, regex=regex, **HOT):
        assert re.fullmatch(regex, done.text)
        assert done.finish_reason == "eos"


def test_choices_are_taken_as_typed(tiny):
    choices = ["a.*", "a.*|b", ' "/\\\n', "猫²", "<|endoftext|>", ""]
    found = tiny.model.generate_samples("Rain", 64, choices=choices, **HOT | {"temperature": 100})
    assert {done.text for done in found} == set(choices)
    assert not any(256 in done.token_ids for done in found)


def test_each_token_is_the_likeliest_of_those_allowed(tiny):
    done = tiny.model.generate("Rain", regex="[a-z]{12}")
    letters = np.array(tiny.model.encode("abcdefghijklmnopqrstuvwxyz"))
    logits = run(tiny.reference, done.prompt_ids + done.token_ids)[0][3:-1]
    assert done.token_ids == letters[logits[:, letters].argmax(1)].tolist()


@pytest.mark.parametrize(
    ("prompt", "count", "reason"), [("x", 5, "length"), ("x", 6, "eos"), ("x" * 157, 6, "context")]
)
def test_a_text_that_is_cut_off_says_so(tiny, prompt, count, reason):
    assert (
        tiny.model.generate(prompt, regex="[0-9]{6}", max_new_tokens=count).finish_reason == reason
    )


def test_the_end_token_comes_only_once_the_text_matches(tiny):
    eager = {"regex": "[0-9]{3,}", "logit_bias": {256: 100}, "max_new_tokens": 9}
    lengths = [
        len(tiny.model.generate("x", **eager | more).text)
        for more in ({}, {"min_new_tokens": 5}, {"ignore_eos": True})
    ]
    assert lengths == [3, 5, 9]


def test_real_gpt2_writes_forced_text_in_its_usual_tokens(gpt2):
    done = gpt2.generate("Lyon is a city in", regex=" France, of course| Antarctica")
    assert done.token_ids == gpt2.encode(" France, of course")


def test_a_pattern_that_nothing_matches_says_so(tiny):
    with pytest.raises(GptkitError, match="no token of this model can continue"):
        tiny.model.generate("Rain", regex=r"[^\s\S]")


@pytest.mark.parametrize(
    "options",
    [
        {"schema": {"type": "strnig"}},
        {"schema": {"type": "integer", "minimum": 2, "maximum": 1}},
        {"schema": {"$ref": "other.json"}},
        {"schema": {"type": "array", "uniqueItems": True}},
        {"schema": {"const": {1}}},
        {"schema": "{'type': 'object'}"},
        {"schema": "[" * 100_000},
        {"schema": dict},
        {"regex": "(a"},
        {"regex": r"(a)\1"},
        {"regex": re.compile("a")},
        {"regex": "a" * 1_000_001},
        {"regex": "\ud800"},
        {"choices": "yes"},
        {"choices": []},
        {"choices": ["a"] * 20_001},
        {"choices": ["a", 1]},
    ],
)
def test_a_form_that_cannot_be_held_is_refused_at_once(tiny, options):
    with pytest.raises(GptkitError, match=next(iter(options))) as refusal:
        tiny.model.stream("Rain", **options)
    assert len(str(refusal.value)) < 500
