"""Word surprisal against `wordsprobability`, and Hugging Face's own tables."""

import json
import math

import pytest

from benchmarks.environments import HF_DATASETS, WORDS_PROBABILITY
from gptkit import datasets
from gptkit.base.defaults import DEFAULT_MODEL
from tests.interop.clients import output_lines

pytestmark = pytest.mark.interop

SENTENCES = [
    "The horse raced past the barn fell.",
    'Manatees, she said, don\'t "photosynthesise" at 3:45 p.m.',
    "While the man hunted the deer ran into the woods",
    "Yes",
]

SURPRISAL = """
import json, sys
from wordsprobability import get_surprisal_per_word
from wordsprobability.models.bow_lm import EnglishGpt2Small
EnglishGpt2Small.model_name = sys.argv[1]
words = get_surprisal_per_word(sys.argv[2], "gpt2-small", return_buggy_surprisals=True)
print(json.dumps(words.values.tolist()))
"""

DATASET = """
import json, sys
import datasets, gptkit.datasets
label = datasets.ClassLabel(names=["a", "b"])
features = datasets.Features(text=datasets.Value("string"), label=label)
data = datasets.Dataset.from_dict({"text": ["x", "a b", "c"], "label": [0, 1, 0]}, features)
data = data.select([2, 1])
for by in ("row", "word"):
    scored = gptkit.datasets.score(data, sys.argv[1], by=by)
    assert scored.features["label"] == features["label"]
    print(json.dumps(list(scored)))
"""


def test_word_surprisal_is_that_of_wordsprobability(gpt2):
    words = "-c", SURPRISAL, DEFAULT_MODEL, "\n".join(SENTENCES)
    expected = json.loads(output_lines(WORDS_PROBABILITY.python(), *words)[-1])
    rows = datasets.score(SENTENCES, gpt2, by="word")
    for row, (word, corrected, plain) in zip(rows, expected, strict=True):
        # Before a first word it counts the end token twice, whose probability is 0.002 there.
        bound = 1e-3 if row["position"] else 5e-3
        assert row["word"] == word
        assert row["surprisal"] == pytest.approx(corrected / math.log(2), abs=bound)
        assert row["surprisal_uncorrected"] == pytest.approx(plain / math.log(2), abs=1e-3)


def test_a_hugging_face_dataset_comes_back_as_one(tiny):
    lines = output_lines(HF_DATASETS.python(), "-c", DATASET, tiny.bundle)
    data = {"text": ["c", "a b"], "label": [0, 1]}
    for line, by in zip(lines, ("row", "word"), strict=True):
        expected = datasets.score(data, tiny.model, by=by)
        assert json.loads(line) == [pytest.approx(row) for row in expected]
