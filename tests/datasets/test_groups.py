"""Texts that are spread over rows, against `by="word"` on the joined text and transformers."""

import csv
import io
import json
import math
import random

import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import log_softmax, logsumexp

from gptkit import GptkitError, datasets
from gptkit.datasets import groups
from gptkit.datasets.jobs.job import TableJob
from gptkit.datasets.parts import Parts
from gptkit.datasets.table import Size
from tests.datasets.test_score import expected
from tests.tiny import run

BITS = "surprisal", "surprisal_uncorrected"


def table_of(*texts):
    """A row for each part, where a bar parts them."""
    return [{"item": n, "text": part} for n, text in enumerate(texts) for part in text.split("|")]


def grouped(model, *texts, **options):
    return datasets.score(table_of(*texts), model, group="item", **options)


def values(rows, name="surprisal"):
    return [row[name] for row in rows]


def test_a_word_a_row_equals_the_words_of_the_joined_text(each_family, monkeypatch):
    """The second story is longer than the context, and than a chunk."""
    monkeypatch.setattr(TableJob, "size", lambda *_: Size(3, 1000))
    draw = random.Random(0)
    long = " ".join(draw.choices(["tea", "NA", "'Oh,'", "café", "a"], k=90))
    stories = ["She poured tea.", long, "x", "He lost a game."]
    rows = grouped(each_family.model, *(story.replace(" ", "|") for story in stories))
    words = datasets.score(stories, each_family.model, by="word")
    assert values(rows, "text") == values(words, "word")
    for name in BITS:
        assert values(rows, name) == pytest.approx(values(words, name), abs=1e-3)
    log_probs = iter(value for story in stories for value in expected(each_family, story))
    totals = [sum(next(log_probs) for _ in range(row["n_tokens"])) for row in rows]
    assert values(rows, "log_prob") == pytest.approx(totals, abs=2e-3)
    assert next(log_probs, None) is None


@pytest.mark.parametrize(
    ("parts", "owned"),
    [
        ("While he slept|,|the cat|| |ran|.", "While he slept|,| the cat||| ran|."),
        ("|a|", "|a|"),
        ('She said|"|Stop|,|"|and|"|go|"', 'She said| "|Stop|,|"| and| "|go|"'),
        ('"|' + "la " * 20 + 'la|"|he sang', '"|' + "la " * 20 + 'la|"| he sang'),
        ("did|n't|(|go|)", "did|n't| (|go|)"),
        ("a |b| c|\nd", "a| b| c|\nd"),
        ("猫が|寝た|。", "猫が|寝た|。"),
    ],
)
def test_regions_are_joined_as_in_prose_and_add_up_to_the_words(tiny, parts, owned):
    rows, whole = grouped(tiny.model, parts), owned.replace("|", "")
    log_probs, start = expected(tiny, whole), 0
    for row, own in zip(rows, owned.split("|"), strict=True):
        end = start + len(own.encode())
        assert row["log_prob"] == pytest.approx(log_probs[start:end].sum(), abs=2e-3)
        assert row["surprisal_uncorrected"] == pytest.approx(-row["log_prob"] / math.log(2))
        assert own or str(row["surprisal"]) == "0.0"
        start = end
    words = datasets.score([whole], tiny.model, by="word")
    assert sum(values(rows)) == pytest.approx(sum(values(words)), abs=1e-3)


def test_real_gpt2_agrees_with_transformers(gpt2, gpt2_reference):
    rows = grouped(gpt2, "If|you|were|to journey|,|did|n't")
    assert values(rows)[1:3] == pytest.approx([1.31, 4.91], abs=0.01)
    assert values(rows, "n_tokens") == [1, 1, 1, 2, 1, 1, 1]  # " didn" begins in "did"

    ids = [50256, *gpt2.encode("If you were to journey, didn't")]
    after = log_softmax(run(gpt2_reference, ids)[0].astype(float), axis=-1)
    spaced = [n for n in range(50256) if gpt2.tokenizer.token_bytes(n).startswith(b" ")]
    ends = logsumexp(after[:, [*spaced, 50256]], axis=1)
    own = after[range(len(ids) - 1), ids[1:]]
    # The comma goes on with "journey", so it bears the cost of that word's end.
    nats = [own[2] + ends[3] - ends[2], own[3] + own[4] - ends[3], own[5] + ends[6]]
    assert values(rows)[2:5] == pytest.approx([-x / math.log(2) for x in nats], abs=2e-3)


def test_the_start_token_and_the_join_can_be_chosen(tiny):
    plain = values(grouped(tiny.model, "a|bc"))
    typed = [{"item": 1, "text": text} for text in ("<|endoftext|>a", "bc")]
    assert values(datasets.score(typed, tiny.model, group="item")) == plain
    first, second = grouped(tiny.model, "a|bc", start_token=False)
    assert (first["surprisal"], first["log_prob"], first["error"]) == (None, None, None)
    assert second["log_prob"] == pytest.approx(expected(tiny, "a bc", start=()).sum(), abs=1e-3)
    exact = values(grouped(tiny.model, "u|n", exact_join=True), "log_prob")
    assert exact == pytest.approx(expected(tiny, "un"), abs=1e-3)


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pa.table])
def test_several_columns_tell_texts_apart(tiny, kind):
    data = {"item": [1, 1, 1, 1, 2], "if": list("aabbb"), "text": ["x", "y", "x", "z", "y"]}
    scored = datasets.score(kind(data), tiny.model, group=["item", "if"])
    found = values(scored) if kind is dict else pa.array(scored["surprisal"]).to_pylist()
    assert found == pytest.approx(values(grouped(tiny.model, "x|y", "x|z", "y")), abs=1e-4)


WORDS = [
    "He,",
    "NA",
    "said",
    '"',
    "null",
    "None",
    '"',
    '"Go',
    'on,"',
    '"fog"',
    '"so,"',
    "007",
    "'-",
]


@pytest.mark.parametrize("order", [("word", "zone", "item"), ("item", "zone", "word")])
@pytest.mark.parametrize("writer", ["bare", csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_the_words_of_a_corpus_are_read_as_they_stand(cli, tiny, here, order, writer):
    cells = [{"word": word, "zone": str(n), "item": "1"} for n, word in enumerate(WORDS)]
    lines = [order, *([row[name] for name in order] for row in cells)]
    with (here / "all.tok").open("w", newline="") as file:
        if writer == "bare":
            file.writelines("\t".join(line) + "\n" for line in lines)
        else:
            csv.writer(file, delimiter="\t", quoting=writer).writerows(lines)
    cli(
        "score", "all.tok", "--column", "word", "--group", "item", "-m", tiny.bundle, "-o", "o.json"
    )
    rows = json.loads((here / "o.json").read_text())
    assert values(rows, "word") == WORDS
    assert values(rows) == pytest.approx(values(grouped(tiny.model, "|".join(WORDS))), abs=1e-3)


def test_the_marks_that_excel_puts_around_a_comma_are_no_text(tiny, here):
    (here / "a.txt").write_text('item\ttext\n1\t"Well,"\n1\tno\n')
    assert values(datasets.score("a.txt", tiny.model, group="item"), "text") == ["Well,", "no"]


@pytest.mark.parametrize(
    ("lines", "failing"),
    [
        ("a,1 b\0,1 c,1 d,2", "bc"),
        ("a,1 b\0,1 c,2 d,2", "b"),
        ("a,1 b\0,2 c,2 d,3", "bc"),
        ("a\0,1 b,1 c,2 d,2", "ab"),
        ("a,1 b,1,2 c,2 d,3", "bc"),  # a comma has pushed the cells along
        (",1 a,2 b,2", ""),
    ],
)
def test_no_row_is_scored_after_a_hole_in_its_text(tiny, here, lines, failing):
    (here / "a.csv").write_text("\n".join(["text,item", *lines.split()]))
    rows = datasets.score("a.csv", tiny.model, group="item")
    assert len(rows) == len(lines.split())
    assert "".join(row["text"][:1] for row in rows if row["error"]) == failing
    assert all((row["surprisal"] is None) == bool(row["error"]) for row in rows)


def test_it_resumes_between_texts(tiny, here, monkeypatch):
    monkeypatch.setattr(TableJob, "size", lambda *_: Size(2, 1000))
    data, save, saved = table_of("a|b|c", "d", "e|f", "g|h|i"), Parts.save, []

    def interrupted(parts, part):
        saved.append(len(part.rows))
        if len(saved) == 2:
            raise KeyboardInterrupt
        save(parts, part)

    monkeypatch.setattr(Parts, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        datasets.score(data, tiny.model, group="item", output="out.csv")
    with pytest.raises(GptkitError, match="the options changed"):
        datasets.score(data, tiny.model, context_column="item", output="out.csv")
    assert datasets.score(data, tiny.model, group="item", output="out.csv")["rows"] == 9
    assert saved == [3, 3, 3, 3]
    datasets.score(data, tiny.model, group="item", output="whole.csv")
    assert (here / "out.csv").read_text() == (here / "whole.csv").read_text()


@pytest.mark.parametrize(
    ("data", "options", "note"),
    [
        (table_of("She|poured|a|cup|of|tea."), {}, "give --group"),
        (table_of("She|poured|a|cup|of|tea."), {"group": "item"}, None),
        (table_of("She|poured|a|cup|of|tea."), {"context_column": "item"}, None),
        (["It is."] * 6, {}, None),
        (["猫が家の中で寝た。"] * 6, {}, None),
        ({"item": [1, 2, 1, 2], "text": list("abcd")}, {"group": "item"}, "sort the table"),
        ({"item": [1, None, None], "text": list("abc")}, {"group": "item"}, "fill it in"),
        (pd.read_csv(io.StringIO("i,text\n1,a\n1,null")), {"group": "i"}, "keep_default_na"),
    ],
)
def test_a_likely_slip_gets_one_note(tiny, caplog, data, options, note):
    datasets.score(data, tiny.model, **options)
    assert [note in message for message in caplog.messages] == [True] * bool(note)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "story"}, "no column 'story'"),
        ({"group": "item", "by": "word"}, "--by word"),
        ({"group": "item", "against": "text"}, "--against"),
        ({"group": "item", "context_column": "text"}, "a row of its own"),
        ({"group": "Text", "column": "text"}, "not that of the text"),
        ({"group": "item"}, "begins on line 4 has over 3 rows"),
    ],
)
def test_what_cannot_be_grouped_is_refused(tiny, monkeypatch, options, message):
    monkeypatch.setattr(groups, "MAX_TEXT_ROWS", 3)
    with pytest.raises(GptkitError, match=message):
        datasets.score(table_of("a|b|c", "d|e|f|g"), tiny.model, **options)
