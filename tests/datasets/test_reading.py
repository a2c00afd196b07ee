"""Tables as people and their programs save them."""

import csv
import gzip
import io
import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gptkit import GptkitError
from gptkit.datasets.formats import delimited, json_rows
from gptkit.datasets.formats.rows import Reading
from gptkit.datasets.table import InputTable, Size
from gptkit.files.lines import Lines

TEXTS = ["The sky, he said, is", 'Dear "reader",\nI', " café; 東京"]
ROWS = [{"id": id_, "text": text} for id_, text in zip(["007", "1e3", "-2"], TEXTS, strict=True)]


def as_csv(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue()


def read(path, *names, **options):
    with InputTable.of_files([path], Reading(names, **options)) as table:
        return list(table.entries())


def read_text(folder, name, text, *names):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read(folder / name, *names)


LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
SAVED = {
    "a.csv": as_csv(),
    "semicolons.CSV": "\ufeffsep=;\n" + as_csv(delimiter=";") + ";\n\n",
    "titled.csv": "Stimuli, second list\n\n" + as_csv(quoting=csv.QUOTE_ALL),
    "joined.csv": as_csv(ROWS[:1]) + as_csv(ROWS[1:]),
    "a.tsv": as_csv(delimiter="\t"),
    "unicode text.txt": as_csv(delimiter="\t").encode("utf-16"),
    "a.csv.gz": gzip.compress(as_csv().encode()),
    "a.jsonl": LINES.replace("\n", "\r\n\r\n"),
    "no extension": LINES,
    "lines.json": LINES,
    "list.json": json.dumps(ROWS),
    "list.jsonl": json.dumps(ROWS, indent=2, ensure_ascii=False),
    "objects.json": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "wrapped.json": json.dumps({"version": [1], "data": ROWS}),
    "columns.json": json.dumps(pd.DataFrame(ROWS).to_dict("list")),
    "pandas.json": pd.DataFrame(ROWS).to_json(),
    "index.json": pd.DataFrame(ROWS).to_json(orient="index"),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, name):
    entries = read_text(tmp_path, name, SAVED[name], "text")
    assert [entry.cells for entry in entries] == ROWS
    assert [entry.texts for entry in entries] == [(text,) for text in TEXTS]


@pytest.mark.parametrize("kind", ["parquet", "xlsx"])
@pytest.mark.parametrize("packed", [False, True])
def test_binary_formats(tmp_path, kind, packed):
    path, frame = tmp_path / f"a.{kind}", pd.DataFrame(ROWS)
    (frame.to_parquet if kind == "parquet" else frame.to_excel)(path, index=False)
    data = gzip.compress(path.read_bytes()) if packed else path.read_bytes()
    entries = read_text(tmp_path, path.name + ".gz" * packed, data)
    assert [entry.cells for entry in entries] == ROWS
    with pytest.raises(GptkitError, match="Cannot read"):
        read_text(tmp_path, path.name + ".gz" * packed, data[:-30])


def test_a_workbook_is_read_as_it_is_shown_from_the_sheet_with_the_column(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    for title in ("List 1", "List 2"):
        sheet = book.create_sheet(title)
        sheet.append(["id", title, "text"])
        sheet.append([7, "x", 1984])
        sheet["A2"].number_format = sheet["F3"].number_format = "000"
        sheet["A3"], sheet["D3"] = 8, "a note with no heading"
    book.save(path := tmp_path / "a.xlsx")
    assert read(path, "list 2")[0].cells == {"id": "007", "List 2": "x", "text": 1984}
    assert read(path, "list 2")[1].cells["column_4"] == "a note with no heading"
    assert read(path, "text", sheet="List 1")[0].texts == ("1984",)
    with pytest.raises(GptkitError, match="--sheet"):
        read(path, "text")


def test_a_pattern_reads_its_files_in_order(tmp_path):
    (tmp_path / "b.jsonl").write_text('{"text": "two"}\n{"text": "three", "late": 1}')
    (tmp_path / "a.csv").write_text("text\none\n")
    (tmp_path / "c.jsonl").touch()
    with InputTable.of_files([tmp_path / "*.*"], Reading()) as table:
        assert [entry.texts[0] for entry in table.entries()] == ["one", "two", "three"]
        assert list(table.columns) == ["text", "late"]


@pytest.mark.parametrize(
    ("name", "text", "names", "texts"),
    [
        ("a.txt", 'id,text\n\n"b"\n', [], ["id,text", '"b"']),
        ("a.txt", "Well, yes\nno\n", ["text"], ["Well, yes", "no"]),
        ("a.csv", "one\nWell, yes\ntwo\n", [], ["one", "Well, yes", "two"]),
        ("a.csv", 'line\nWell, yes\n""\n"a,b"\n', ["line"], ["Well, yes", "", "a,b"]),
        ("a.csv", 'id, Text \n1, yes\n2, " no" \n', ["text"], ["yes", " no"]),
        ("a.tsv", 'id\ttext\n1\t"Hi," I said\n2\t"Oh\n3\tno\n', [], ['"Hi," I said', '"Oh', "no"]),
        ("a.json", '["one", 2]', [], ["one", "2"]),
        ("a.jsonl", '{"id": 1}\n{"id": 2, "text": "two"}', [], ["", "two"]),
    ],
)
def test_text_is_kept_as_it_was_meant(tmp_path, name, text, names, texts):
    assert [entry.texts[0] for entry in read_text(tmp_path, name, text, *names)] == texts


@pytest.mark.parametrize(
    ("name", "bad", "problem"),
    [
        ("a.csv", b"2,Well, yes,", "more cells"),
        ("a.csv", b'2,"open,', "quotation mark"),
        ("a.csv", b"2,caf\xe9,", "--encoding"),
        ("a.csv", b"2,a\0b,", "NUL"),
        ("a.csv", b"2," + b"x" * 10_200_000, "over 10,000,000"),
        ("a.jsonl", b'{"text": "cut', "not valid JSON"),
        ("a.jsonl", b'{"text": ["a"]}', "holds a list"),
        ("a.jsonl", b'{"text": "\\ud83d"}', "not valid UTF-8"),
    ],
    ids=range(8),
)
def test_a_bad_row_costs_only_itself(tmp_path, name, bad, problem):
    top, good = (b"id,text,note", b'1,"good",') if name == "a.csv" else (b"", b'{"text": "good"}')
    first, middle, last = read_text(tmp_path, name, b"\n".join([top, good, bad, good]), "text")
    assert first.texts == last.texts == ("good",)
    assert (middle.line, middle.texts) == (3, ())
    assert problem in middle.problem


@pytest.mark.parametrize(
    ("name", "text", "names", "message"),
    [
        ("a.csv", "Title\nid,line\n1,a\n", ["text"], "no column 'text'. Its columns: 'id', 'line'"),
        ("a.csv", "line\na\n", ["text"], "Its columns: 'line'"),
        ("a.csv", "id,line\n1,a\n", [], "Give --column. Its columns: 'id', 'line'"),
        ("a.jsonl", '{"a": 1, "b": 2}', ["a", "c"], "no column 'c'. Its columns: 'a', 'b'"),
        ("a.csv", "text,text\na,b\n", ["text"], "2 columns named"),
        ("a.csv", b"caf\xe9,text\na,b\n", ["text"], "--encoding"),
        ("a.csv", "id,text\n", ["text"], "no rows"),
        ("a.json", '[\n"a",\n"b" "c', [], "not valid JSON at line 3"),
        ("a.json", '["a", "b"', [], "not valid JSON"),
        ("a.json", '{"a":' * 100_000, [], "nested too deeply"),
        ("a.csv", "", ["line"], "no rows"),
        ("a.jsonl", "id,text\n", [], "line 1: The line is not valid JSON"),
        ("a.xls", "", [], "as xlsx, CSV or Parquet"),
    ],
    ids=range(13),
)
def test_an_unclear_table_is_refused(tmp_path, name, text, names, message):
    with pytest.raises(GptkitError, match=message):
        read_text(tmp_path, name, text, *names)


def test_what_no_one_sees_in_a_text_gets_a_note(tmp_path, caplog):
    (tmp_path / "a.txt").write_text("one \ntwo \na\xa0b\ncafe\u0301\ncafé\n", "utf-8")
    with InputTable.of_files([tmp_path / "a.txt"], Reading()) as table:
        table.survey(Size(2, 100))
    notes = [message.split(" of the texts there is ") for message in caplog.messages]
    assert [(count, what[:9]) for count, what in notes] == [
        *(("In 2", "a space a"), ("In 1", "a no-brea"), ("In 1", "an accent"))
    ]


CELL = st.text(st.sampled_from('ab ,;\t"\n\\|é'), max_size=8)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_wrote_is_read_back(pairs, separator):
    rows = [{"id": str(n), "text": text, "note": note} for n, (text, note) in enumerate(pairs)]
    text = as_csv(rows, delimiter=separator, lineterminator="\n")
    contents = delimited.read(Lines([text]), Reading(("text",)))
    assert [(row.cells, row.problem) for row in contents.rows] == [(row, None) for row in rows]


@pytest.mark.parametrize("size", [1, 2, 3, 7, 50])
def test_json_is_the_same_wherever_its_pieces_end(size):
    values = [12345.5e-3, *ROWS, {"text": [True, None, "\\é"]}, 678]
    text = json.dumps(values, indent=1)
    pieces = (text[at : at + size] for at in range(0, len(text), size))
    rows = json_rows.read("a", pieces, Reading(), by_line=False).rows
    assert [row.cells for row in rows] == [v if type(v) is dict else {"text": v} for v in values]
