"""Prompts with their answers, as lists and as tables."""

import json

import pandas as pd
import pyarrow as pa
import pytest

from gptkit import GptkitError, analysis
from gptkit.analysis import cost
from gptkit.analysis.asked import Asked
from gptkit.analysis.measure import sweeps
from tests.tiny import run

PAIRS = [("a, b", "a, c", " ", "7"), ("de", "fe", "x", "0")]
HEADER = ("clean", "corrupted", "answer", "foil")
FILES = {
    "plain.csv": b'clean,corrupted,answer,foil\n"a, b","a, c", ,7\nde,fe,x,0\n',
    "excel.csv": b"\xef\xbb\xbfFoil;Answer;Clean;id;Corrupted\r\n7; ;a, b;;a, c\r\n0;x;de;;fe\r\n",
    "unicode.tsv": "".join("\t".join(row) + "\r\n" for row in (HEADER, *PAIRS)).encode("utf-16"),
    "numbers.jsonl": "".join(
        json.dumps(dict(zip(HEADER, (*row[:3], int(row[3])), strict=True))) + "\n" for row in PAIRS
    ).encode(),
}


def read(folder, name, contents, answer=None, encoding="utf-8"):
    (folder / name).write_bytes(contents)
    asked = Asked.of(None, None, answer, None, folder / name, encoding)
    return list(zip(asked.clean, asked.corrupted, asked.answers, asked.foils, strict=True))


@pytest.mark.parametrize("name", FILES)
def test_a_table_gives_its_cells_as_they_were_saved(tmp_path, name):
    assert read(tmp_path, name, FILES[name]) == PAIRS


@pytest.mark.parametrize("row", [b"ab, cb,  Mary", b" ab, cb, Mary", b'"a, b", cb,  '])
def test_a_space_that_may_belong_to_a_cell_is_never_dropped(tmp_path, row):
    with pytest.raises(GptkitError, match=r'line 2: .*as in " Mary"'):
        read(tmp_path, "t.csv", b"clean, corrupted, answer\n" + row + b"\n")


def test_quotation_marks_keep_a_space_among_spaced_cells(tmp_path):
    table = b'clean, corrupted, answer\n"a,  b", c  d,   " Mary"\n'
    assert read(tmp_path, "t.csv", table) == [("a,  b", "c  d", " Mary", None)]


def test_another_encoding_is_named(tmp_path):
    table = "clean,corrupted\nné,ne\n".encode("cp1252")
    assert read(tmp_path, "t.csv", table, encoding="cp1252") == [("né", "ne", None, None)]
    with pytest.raises(GptkitError, match="--encoding"):
        read(tmp_path, "t.csv", table)


def test_an_empty_or_absent_answer_is_the_default_and_an_option_replaces_it(tmp_path):
    table = b"clean,corrupted,answer\na,b,\nc,d,e\n"
    assert read(tmp_path, "t.csv", table) == [("a", "b", None, None), ("c", "d", "e", None)]
    assert [row[2] for row in read(tmp_path, "t.csv", table, answer="z")] == ["z", "z"]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"prompt,answer\na,b\n", "no column 'clean'"),
        (b"clean,corrupted\n", "no rows"),
        (b"clean,corrupted\na,b\nc,d,e\n", "line 3"),
        (b"clean,corrupted\na,b\n,d\n", "Pair 2: The text is empty"),
        (b"clean,answer\na,b\n", "column is `corrupted`"),
    ],
)
def test_a_bad_table_is_refused(tiny, tmp_path, contents, cause):
    (tmp_path / "t.csv").write_bytes(contents)
    with pytest.raises(GptkitError, match=cause):
        analysis.patch(model=tiny.model, pairs=tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("clean", "corrupted", "options", "cause"),
    [
        (None, None, {}, "Give the prompts"),
        ("a", "b", {"pairs": "t.csv"}, "not both"),
        ([], [], {}, "empty"),
        (["a", "b"], ["c"], {}, "number 2, and `corrupted` has 1"),
        (["a", "b"], ["c", "d"], {"foil": ["x"] * 3}, "`foil` has 3"),
        (["a", "b"], ["c", "dd"], {}, "Pair 2: The clean prompt has 1 tokens"),
        (["a", "b"], ["c", "d"], {"answer": ["x", "yy"]}, "Pair 2: The answer must be one token"),
        (["a", 5], ["c", "d"], {}, "Pair 2: Expected text"),
        (["a", "b"], ["b", "a"], {"answer": "x", "foil": "y"}, "nothing to recover"),
    ],
)
@pytest.mark.parametrize("study", [analysis.patch, analysis.circuit])
def test_bad_lists_are_refused(tiny, study, clean, corrupted, options, cause):
    with pytest.raises(GptkitError, match=cause):
        study(clean, corrupted, tiny.model, **options)


@pytest.mark.parametrize(
    ("count", "length", "cause"),
    [
        (1, 129, "takes 128 tokens. It could cost about"),
        (10_001, 3, "over 10,000 prompts.*cost no less than about"),
        (200, 128, r"200 prompts would take about [\d,]+ TFLOP, or [\d.]+ hours.*limit is 360"),
    ],
)
def test_too_much_is_refused_with_its_cost_before_any_work(gpt2, monkeypatch, count, length, cause):
    monkeypatch.delattr(sweeps, "sweep")
    monkeypatch.setattr(gpt2, "backend", None)
    with pytest.raises(GptkitError, match=cause):
        analysis.patch([" a" * length] * count, [" b" * length] * count, gpt2)


def test_costs_are_put_in_words():
    assert cost.describe(5.4e14) == "about 540 TFLOP, or 90 minutes on two cores"


def test_an_effect_that_may_be_chance_gets_a_note(tiny):
    def doubted(clean, corrupted):
        notes = analysis.patch(clean, corrupted, tiny.model, answer="y", foil="n").notes
        return any("standard errors" in note for note in notes)

    assert doubted(["a", "b", "a"], ["b", "a", "b"])
    assert not doubted(["a", "a"], ["b", "b"])


def test_a_word_without_its_space_gets_a_note(gpt2):
    notes = analysis.attribute("He gave it to", gpt2, answer="Mary", foil=" John").notes
    assert "␣Mary" in notes[-1]


def measured(tiny, pairs, **options):
    return analysis.attribute(model=tiny.model, pairs=pairs, **options).each.total.tolist()


@pytest.fixture(scope="module")
def differences(tiny):
    """The logit of x less that of y after "ab", and the reverse after "cd", from transformers."""
    x, y = tiny.model.encode("xy")
    first, second = (run(tiny.reference, tiny.model.encode(text))[0][-1] for text in ("ab", "cd"))
    return pytest.approx([first[x] - first[y], second[y] - second[x]], abs=1e-3)


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pa.table, lambda c: pa.table(c).to_pylist()])
def test_pairs_may_be_data_in_memory(tiny, differences, kind):
    data = kind({"clean": ["ab", "cd"], "answer": ["x", "y"], "foil": ["y", "x"]})
    assert measured(tiny, data) == differences
    assert analysis.neuron(model=tiny.model, neuron="0.1", pairs=data).tally.tokens == 4


def test_pairs_may_be_texts_or_several_files(tiny, differences, tmp_path):
    assert measured(tiny, ["ab", "cd"], answer=["x", "y"], foil=["y", "x"]) == differences
    files = tmp_path / "1.csv", tmp_path / "2.csv"
    files[0].write_text("clean,answer,foil\nab,x,y\n")
    files[1].write_text("Foil,Clean,Answer\nx,cd,y\n")
    assert measured(tiny, files) == differences
    assert analysis.attribute(model=tiny.model, pairs=tmp_path / "*.csv").inputs == files


def test_columns_of_ids_are_read(tiny, differences, tmp_path):
    x, y = tiny.model.encode("xy")
    table = f",clean,correct_idx,incorrect_idx\n0,ab,{x},{y}.0\n1,cd,{y},{x}.0\n"
    (tmp_path / "t.csv").write_text(table)
    assert measured(tiny, tmp_path / "t.csv") == differences
    data = {"clean": ["ab", "cd"], "good_id": [x, y], "foil": ["y", "x"]}
    assert measured(tiny, data, answer_column="good_id") == differences


def test_flags_name_other_columns(tiny, cli, tmp_path):
    (tmp_path / "t.csv").write_text("base,source,yes,no\nab,cb,x,y\n")
    flags = ["--clean-column", "base", "--corrupted-column", "source"]
    flags += ["--answer-column", "yes", "--foil-column", "no"]
    common = "analyze", "patch", "-m", tiny.bundle, "-o", tmp_path / "out", "--json"
    named = cli(*common, "--pairs", tmp_path / "t.csv", *flags).stdout
    expected = analysis.patch("ab", "cb", tiny.model, answer="x", foil="y")
    assert json.loads(named)["clean_logit_difference"] == pytest.approx(expected.clean)
    assert " ".join(flags) in named


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        ({"correct": "x", "incorrect": "y"}, {}, "'correct', 'incorrect'.*--answer-column"),
        ({"answer": "x", "Wrong answer": "y"}, {}, "no column `foil`.*'Wrong answer'"),
        ({"answer": "x"}, {"foil_column": "bad"}, "no column 'bad'"),
        ({"answer": "x", "Answer": "y"}, {}, "2 columns named 'answer'"),
        ({"correct_idx": "x"}, {}, "token ids, and 'x' is not one"),
        ({"correct_idx": -1}, {}, "token ids"),
        ({"correct_idx": 10**6}, {}, "answer's token id"),
    ],
)
def test_tokens_that_would_be_ignored_or_misread_are_refused(tiny, cells, options, cause):
    with pytest.raises(GptkitError, match=cause):
        measured(tiny, [{"clean": "ab"} | cells], **options)


@pytest.mark.parametrize("cells", [{"blank": ""}, {"answer": "", "item": 7}])
def test_the_likeliest_tokens_can_still_be_asked_for(tiny, cells):
    assert measured(tiny, [{"clean": "ab"} | cells]) == measured(tiny, ["ab"])


@pytest.mark.parametrize("study", [analysis.attribute, analysis.patch, analysis.circuit])
def test_a_prompt_that_ends_in_a_space_gets_the_note_of_a_table(tiny, study):
    pairs = [{"clean": "ab ", "corrupted": "cb ", "answer": "x", "foil": "y"}]
    notes = study(model=tiny.model, pairs=pairs).notes
    assert any("a space at the end, which changes the tokens" in note for note in notes)
