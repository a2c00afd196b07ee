"""Whatever gptkit writes reads back as it went in, and no cell runs as a formula."""

import csv
import datetime as dt
import json
import math
import re
import sys

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gptkit import datasets
from gptkit.datasets.formats import parquet
from gptkit.datasets.formats.rows import Reading, Sheet
from gptkit.datasets.table import InputTable
from gptkit.datasets.writer import write_table

PIECES = [*"a1 ,;|\t\n\r\"'=+-@\\é\x01\x85\u2028\ufeff\uffff", "\r\n", "text", "_x000D", "_x005F_"]
TEXT = st.lists(st.sampled_from([*PIECES, "#N/A", "Infinity"]), max_size=6).map("".join)
NUMBER = st.integers(-(10**14), 10**14) | st.floats(allow_nan=False) | st.booleans()
SEEDED = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def round_trip(path, rows):
    """The rows, after being written as a job writes them and read again."""
    write_table(path, Sheet([*rows[0], "error"], rows.__iter__, {}))
    with InputTable.of_files([path], Reading(("text",))) as table:
        entries = list(table.entries())
    assert not any(entry.problem for entry in entries)
    return [{name: entry.cells[name] for name in rows[0]} for entry in entries]


def runs_as_formula(cell):
    """A sign that is alone, or that begins a number, calls nothing."""
    harmless = re.fullmatch(r"\s*([-+@]|[-+][\d.,]+)\s*", cell)
    return cell.lstrip().startswith(tuple("=+-@")) and not harmless


@pytest.mark.parametrize("kind", ["csv", "tsv", "csv.gz", "json", "jsonl", "parquet", "xlsx"])
@SEEDED
@given(pairs=st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=6))
@example(pairs=[("'=1", "''-a"), ("a\tb\t\n1\tc", "a\r\nb\r"), ("a,b,\n1,c", "_x000D_\n")])
def test_any_text_reads_back(tmp_path_factory, kind, pairs):
    path = tmp_path_factory.getbasetemp() / f"round-trip.{kind}"
    rows = [{"id": str(n), "text": text, "=a, b": note} for n, (text, note) in enumerate(pairs)]
    found = round_trip(path, rows)
    if kind == "xlsx":  # where a blank cell is an empty text
        found = [{name: cell or "" for name, cell in row.items()} for row in found]
        cells = (cell for row in openpyxl.load_workbook(path).active for cell in row)
        assert all(cell.data_type == "s" for cell in cells if cell.value)
    assert found == rows
    if kind in ("csv", "tsv"):
        with path.open(encoding="utf-8", newline="") as file:
            written = list(csv.reader(file, delimiter="," if kind == "csv" else "\t"))
        assert [len(row) for row in written] == [4] * (1 + len(rows))
        assert not any(runs_as_formula(cell) for row in written for cell in row)


@pytest.mark.parametrize("kind", ["csv", "json", "jsonl", "parquet", "xlsx"])
@SEEDED
@given(numbers=st.lists(NUMBER, min_size=1, max_size=4))
@example(numbers=[math.inf, -math.inf, 0.1 + 0.2])
@example(numbers=[1.5, True])
def test_any_number_reads_back_as_itself_or_as_its_digits(tmp_path_factory, kind, numbers):
    path = tmp_path_factory.getbasetemp() / f"round-trip.{kind}"
    found = round_trip(path, [{"text": "a", "n": number} for number in numbers])
    for number, cell in zip(numbers, (row["n"] for row in found), strict=True):
        if isinstance(cell, str):
            assert cell == str(number).lower() and not kind.startswith("json")
        else:
            assert cell == number and isinstance(cell, bool) == isinstance(number, bool)


def test_infinity_is_written_as_valid_json(tmp_path):
    round_trip(tmp_path / "a.jsonl", [{"text": 'an "Infinity"', "n": [-math.inf, math.nan]}])
    row = json.loads((tmp_path / "a.jsonl").read_text(), parse_constant=pytest.fail)
    assert (row["text"], row["n"]) == ('an "Infinity"', [-math.inf, None])


def test_a_time_that_a_workbook_would_change_is_text(tmp_path):
    kept = [dt.date(2024, 2, 1), dt.datetime(2024, 2, 1), dt.time(1, 2, 3, 4000)]
    changed = [dt.date(1850, 1, 1), dt.datetime(2024, 2, 1, 0, 0, 0, 7)]
    found = round_trip(tmp_path / "a.xlsx", [{"text": "a", "t": t} for t in kept + changed])
    assert [row["t"] for row in found] == kept + [time.isoformat() for time in changed]


@pytest.mark.parametrize("batch_rows", [1, 256])
@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([dt.datetime(2024, 1, 1, 12), 5], ["2024-01-01T12:00:00", "5"]),
        ([dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, 12)], ["2024-01-01", "2024-01-01T12:00:00"]),
        ([2**53 + 1, 0.5], ["9007199254740993", "0.5"]),
        ([2**70, 1], [str(2**70), "1"]),
        ([[1], ["a"]], ["[1]", '["a"]']),
        ([{"a": 0.5}, {"a": True}], ['{"a": 0.5}', '{"a": true}']),
        (["a", b"b"], ["a", "b"]),
        ([["\ud83d"], None], ['["\\ud83d"]', None]),
    ],
)
def test_a_column_that_no_type_fits_is_text_in_parquet(
    tmp_path, monkeypatch, caplog, batch_rows, values, texts
):
    monkeypatch.setattr(parquet, "_BATCH_ROWS", batch_rows)
    found = round_trip(tmp_path / "a.parquet", [{"text": "a", "x": value} for value in values])
    assert [row["x"] for row in found] == texts
    assert "'x', so it is written as text" in caplog.text


def test_times_that_python_lacks_are_passed_through(tiny, here, monkeypatch):
    nanoseconds, year_10000 = pa.timestamp("ns"), 253_402_300_800
    columns = {
        "text": ["a", "b"],
        "lasted": pa.array([1500, None], pa.duration("ns")),
        "time": pa.array([1, 2], pa.time64("ns")),
        "late": pa.array([year_10000 * 1000, 0], pa.timestamp("ms")),
        "day": pa.array([year_10000 // 86_400, 0], pa.date32()),
        "listed": pa.array([[1, None], []], pa.list_(nanoseconds)),
        "nested": pa.array(
            [{"at": 1, "n": "x"}, None], pa.struct({"at": nanoseconds, "n": "utf8"})
        ),
        "mapped": pa.array([[("k", 1)], None], pa.map_(pa.string(), nanoseconds)),
    }
    pq.write_table(pa.table(columns), "in.parquet")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pandas", None)
        for output in ("out.parquet", "out.jsonl", "out.xlsx"):
            datasets.score("in.parquet", tiny.model, output=output)
    assert pq.read_table("out.parquet").select(list(columns)).equals(pq.read_table("in.parquet"))
    row = json.loads((here / "out.jsonl").read_text().splitlines()[0])
    assert (row["lasted"], row["time"]) == ("1500 ns", "00:00:00.000000001")
    assert row["day"] == "10000-01-01" and row["late"].startswith("10000-01-01")


def test_columns_of_one_name_are_all_kept(tiny, here, caplog):
    names, cells = ["text", "x", "x", "x_2"], ["a", "1", "2", "3"]
    pq.write_table(pa.table([[cell] for cell in cells], names=names), "in.parquet")
    (here / "in.csv").write_text("text,x,x,x_2\na,1,2,3\n")
    for data in ("in.parquet", "in.csv", pd.DataFrame([cells], columns=names)):
        caplog.clear()
        datasets.score(data, tiny.model, output="out.parquet")
        [row] = pq.read_table("out.parquet").to_pylist()
        assert (row["x"], row["x_3"], row["x_2"]) == ("1", "2", "3")
        assert caplog.text.count("a later one is now 'x_3'") == 1
