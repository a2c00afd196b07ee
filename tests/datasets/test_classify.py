"""A table's rows classified, against transformers."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from gptkit import GptkitError, datasets
from tests.runtime.decoding.test_choices import scores

TEXTS = ["Rain", "Snow in the hills ", "Hail, and more hail", "x", "Fog"]
CHOICES = ["ab", "ba", "cc"]


def expected(tiny, prompts, choices):
    return softmax([scores(tiny.model, tiny.reference, p, choices) for p in prompts], axis=1)


def test_the_command_adds_the_choice_and_prints_the_accuracy(tiny, cli, here):
    wanted = expected(tiny, [f"Is {text} bad?" for text in TEXTS], [f" {c}" for c in CHOICES])
    best = [CHOICES[n] for n in wanted.argmax(1)]
    wrong = next(choice for choice in CHOICES if choice != best[2])
    labels = [best[0], f" {best[1].upper()}", wrong, "", "other"]
    with (here / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [("review", "gold"), *zip(TEXTS, labels, strict=True), ("", "ab")]
        )
    arguments = ["classify", "a.csv", "--column", "review", "--label", "gold", "-m", tiny.bundle]
    arguments += ["--template", "Is {} bad?", *(f"--choice={choice}" for choice in CHOICES)]
    done = cli(*arguments, "-o", "out.json", "--json")
    summary = json.loads(done.stdout)
    assert (summary["accuracy"], summary["labelled"], summary["unknown_labels"]) == (2 / 3, 3, 1)
    assert "'other' is none of the choices" in done.stderr

    *rows, empty = json.loads((here / "out.json").read_text())
    assert [row["choice"] for row in rows] == best and empty["error"]
    assert [row["correct"] for row in rows] == [True, True, False, None, None]
    assert [row["probability"] for row in rows] == pytest.approx(wanted.max(1), abs=1e-4)
    each = [[row[f"probability_{choice}"] for choice in CHOICES] for row in rows]
    np.testing.assert_allclose(each, wanted, atol=1e-4)
    assert cli(*arguments).stdout.startswith("Accuracy 0.6667 on 3 labelled rows.")


@pytest.mark.parametrize(
    ("text", "choices", "options", "prompt", "spelt"),
    [
        ("It is ", ["ab", " ba"], {}, "It is", [" ab", " ba"]),
        ("It is\n", ["ab", "ba"], {}, "It is\n", ["ab", "ba"]),
        ("It is", ["!", "ba"], {}, "It is", ["!", " ba"]),
        ("It is", ["ab", "ba"], {"exact_join": True}, "It is", ["ab", "ba"]),
    ],
)
def test_a_choice_joins_its_prompt_as_in_prose(tiny, text, choices, options, prompt, spelt):
    [row] = datasets.classify([text], tiny.model, choices=choices, **options)
    found = [row[f"probability_{choice.strip()}"] for choice in choices]
    assert found == pytest.approx(expected(tiny, [prompt], spelt)[0], abs=1e-4)


def test_numbered_labels_and_a_row_that_does_not_fit(tiny):
    frame = pd.DataFrame({"text": ["Rain", "Rain", "x" * 159], "gold": [0.0, 1.0, 1.0]})
    options = {"choices": CHOICES[:2], "label": "gold", "label_names": [0, 1]}
    found = datasets.classify(frame, tiny.model, **options)
    assert sorted(found["correct"][:2]) == [False, True]
    assert "context holds 160" in found["error"][2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"choices": ["a"]}, "from 2 to"),
        ({"choices": "ab"}, "list of strings"),
        ({"choices": ["a", " a"]}, "only in their spaces"),
        ({"choices": ["a", "ab"]}, "never be the likelier"),
        ({"choices": CHOICES, "template": "No place"}, "needs {}"),
        ({"choices": CHOICES, "label_names": [0, 1, 2]}, "needs --label"),
    ],
)
def test_what_is_refused(tiny, options, message):
    with pytest.raises(GptkitError, match=message):
        datasets.classify(TEXTS, tiny.model, **options)
