"""Answers and foils that are sets of tokens, as Python, commands and tables give them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from gptkit import GptkitError, analysis
from gptkit.analysis import task
from gptkit.analysis.answers import read_tokens
from tests.tiny import run


@pytest.fixture(scope="module")
def chance(tiny):
    """The probability of any of some characters after "ab", from transformers."""
    probabilities = softmax(run(tiny.reference, tiny.model.encode("ab"))[0][-1])
    return lambda text: probabilities[tiny.model.encode(text)].sum()


@pytest.mark.parametrize(
    "answer",
    [{"3", "4", "5"}, [["3", "4", "5", "3"]], [np.array([*"345"])], "3..5", '["3", "4", 5]'],
)
def test_a_set_may_be_spelt_in_several_ways(tiny, chance, answer):
    result = analysis.attribute("ab", tiny.model, answer=answer, foil="x")
    assert result.total == pytest.approx(chance("345") - chance("x"), rel=1e-3)
    assert "The probability of {3, 4, 5} less that of x" in result.notes[0]
    assert result.to_dict()["answers"] == [["3", "4", "5"]]


def test_a_set_of_one_token_asks_for_probabilities(tiny, chance):
    result = analysis.attribute("ab", tiny.model, answer={"y"}, foil="x")
    assert result.total == pytest.approx(chance("y") - chance("x"), rel=1e-3)


@pytest.mark.parametrize("kind", ["frame", "csv", "jsonl", "parquet"])
def test_a_table_holds_sets_of_texts_or_of_ids(tiny, chance, tmp_path, kind):
    cells = {"clean": "ab", "good": [" ", "y"], "incorrect_idx": tiny.model.encode("no")}
    frame, path = pd.DataFrame([cells]), tmp_path / f"t.{kind}"
    if kind == "csv":
        frame.assign(good='[" ", "y"]').to_csv(path, index=False)
    elif kind == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif kind == "parquet":
        frame.to_parquet(path)
    pairs = frame.assign(good=[{" ", "y"}]) if kind == "frame" else path
    result = analysis.attribute(model=tiny.model, pairs=pairs, answer_column="good")
    assert result.total == pytest.approx(chance(" y") - chance("no"), rel=1e-3)


def test_the_default_foil_is_the_likeliest_token_outside_the_set(tiny, chance):
    letters = sorted(map(chr, range(128)), key=chance)[-3:]
    result = analysis.attribute("ab", tiny.model, answer=set(letters))
    probabilities = softmax(run(tiny.reference, tiny.model.encode("ab"))[0][-1])
    probabilities[tiny.model.encode("".join(letters))] = 0
    assert result.total == pytest.approx(chance("".join(letters)) - probabilities.max(), rel=1e-3)


def test_ranges_keep_their_zeros_and_tokens_that_look_like_sets_stay_tokens(gpt2):
    assert gpt2.decode(read_tokens(gpt2, "foil", "08..11").ids) == "08091011"
    for text in ("[]", "..", '["', " {}", "17"):
        assert read_tokens(gpt2, "foil", text) == (tuple(gpt2.encode(text)), False)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"x", "y"}, "both hold x"),
        ({"y", "no"}, "answer 'no' must be one token"),
        (set(), "empty"),
        ({1, 2}, "must be text, not int"),
        ("9..3", "size of the answer 9..3"),
        ("0..999999999", "size of the answer"),
        ("['y', 'z']", "neither a token nor a set.*JSON list"),
        (["y", "z"], "one for each prompt.*In Python"),
    ],
)
def test_a_bad_set_is_refused(tiny, answer, cause):
    with pytest.raises(GptkitError, match=cause):
        analysis.attribute("ab", tiny.model, answer=answer, foil="x")


def test_sets_have_a_limit_in_all(tiny, monkeypatch):
    monkeypatch.setattr(task, "MAX_SET_TOKENS", 20)
    with pytest.raises(GptkitError, match="first 2 prompts hold 22 tokens"):
        analysis.attribute(["a", "b", "c"], tiny.model, answer="0..9", foil="x")
