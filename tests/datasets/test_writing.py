"""Cells come out as they went in, read back by other libraries."""

import csv
import datetime
import decimal
import gc
import gzip
import json
import sys
import tempfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gptkit import GptkitError, datasets
from gptkit.datasets.formats import parquet, workbook
from gptkit.datasets.formats.rows import Sheet
from gptkit.datasets.writer import write_table

ROWS = [
    {"id": "007", "text": "=1+1", "n": "-2.5"},
    {"id": "1e3", "text": 'a, "b"\nc é', "n": "@sum(1)"},
    {"id": "x", "text": "", "n": "#N/A"},
]
ADDED = ["log_prob", "n_tokens", "perplexity", "greedy", "error"]


def test_json_and_parquet_keep_every_cell(tiny, here):
    for name in ("a.json", "a.jsonl.gz", "a.parquet"):
        assert datasets.score(ROWS, tiny.model, output=name)["errors"] == 1
    expected = datasets.score(ROWS, tiny.model)
    assert [list(row.items())[:3] for row in expected] == [list(row.items()) for row in ROWS]
    assert json.loads((here / "a.json").read_text()) == expected
    with gzip.open("a.jsonl.gz") as file:
        assert list(map(json.loads, file)) == expected
    assert pq.read_table("a.parquet").to_pylist() == expected
    assert len(list(here.iterdir())) == 3


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv", "\t")])
def test_csv_runs_no_formula(tiny, here, caplog, name, separator):
    datasets.score(ROWS, tiny.model, output=name)
    with (here / name).open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    assert header == ["id", "text", "n", *ADDED]
    assert [row[:3] for row in rows] == [
        ["007", "'=1+1", "-2.5"],
        ["1e3", ROWS[1]["text"], "'@sum(1)"],
        ["x", "", "#N/A"],
    ]
    assert float(rows[0][3]) == datasets.score(ROWS, tiny.model)[0]["log_prob"]
    assert "apostrophe now begins 2 cells" in caplog.text
    first, again = datasets.score(ROWS, tiny.model)[0], datasets.score(name, tiny.model)[0]
    assert (again["text"], again["log_prob_2"]) == ("=1+1", first["log_prob"])


def test_a_workbook_holds_text_as_text_and_goes_on_in_another_sheet(tiny, here, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_SHEET_ROWS", 4)
    odd = {"id": 12345678901234567, "text": "bell\a", "n": datetime.datetime(2024, 2, 1)}
    datasets.score([*ROWS, odd], tiny.model, output="a.xlsx")
    first, second = openpyxl.load_workbook("a.xlsx").worksheets
    assert [(cell.value, cell.data_type) for cell in first[2][:3]] == [
        (text, "s") for text in ROWS[0].values()
    ]
    assert (first["C4"].data_type, first["D2"].data_type, first["G2"].value) == ("s", "n", False)
    [again] = datasets.score("a.xlsx", tiny.model, sheet=second.title)
    assert {name: again[name] for name in odd} == odd | {"id": "12345678901234567"}
    assert again["log_prob_2"] == pytest.approx(again["log_prob"])
    with pytest.raises(GptkitError, match="32,767"):
        datasets.score(["x" * 40_000], tiny.model, output="b.xlsx")


def test_parquet_keeps_its_types(tiny, here):
    table = pa.table(
        {
            "text": pa.array(["a", None], pa.large_string()),
            "small": pa.array([1, None], pa.int8()),
            "when": pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns", "UTC")),
            "price": [decimal.Decimal("1.10"), None],
            "raw": [b"\xff", b""],
            "kind": pa.array(["x", "x"]).dictionary_encode(),
            "meta": [{"tags": [1.5]}, None],
        }
    )
    pq.write_table(table, "in.parquet")
    datasets.embed("in.parquet", tiny.model, output="out.parquet")
    out = pq.read_table("out.parquet")
    assert out.select(table.column_names).equals(pq.read_table("in.parquet"))
    assert out.schema.field("embedding").type.value_type == pa.float32()
    datasets.embed("in.parquet", tiny.model, output="out.jsonl")
    row = json.loads((here / "out.jsonl").read_text().splitlines()[0])
    assert (row["price"], row["when"]) == ("1.10", "2023-11-14 22:13:20.123456789Z")
    assert np.float32(row["embedding"]).tolist() == out["embedding"][0].as_py()


def test_parquet_finds_a_type_for_columns_that_change_late(tiny, here, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 1)
    rows = [
        {"text": "a", "n": 1, "id": 7, "e": {}},
        {"text": "b", "n": 0.5, "id": "x", "late": [1]},
    ]
    datasets.score(rows, tiny.model, output="a.parquet")
    found = pq.read_table("a.parquet").select(["n", "id", "e", "late"]).to_pydict()
    assert found == {"n": [1, 0.5], "id": ["7", "x"], "e": ["{}", None], "late": [None, [1]]}


def test_parquet_is_written_in_groups_of_several_batches(tmp_path):
    rows = [{"id": n, "text": f"{n:01000}"} for n in range(10_000)]
    write_table(tmp_path / "a.parquet", Sheet(["id", "text"], rows.__iter__, {}))
    assert pq.ParquetFile(tmp_path / "a.parquet").num_row_groups == 3
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == rows


def test_data_comes_back_in_its_own_kind(tiny):
    columns = {"id": [5, 6, 7], "line": ["a b", None, "c"]}
    expected = datasets.score(columns, tiny.model, column="line", by="word")
    assert [row["word"] for row in expected] == ["a", "b", None, "c"]
    table = datasets.score(pa.table(columns), tiny.model, column="line", by="word")
    assert table.to_pylist() == expected
    given = pd.DataFrame(columns, index=["p", "q", "p"])
    frame = datasets.score(given, tiny.model, column="line", by="word")
    assert (list(frame.index), list(given)) == (list("ppqp"), ["id", "line"])
    assert pa.Table.from_pandas(frame, preserve_index=False).to_pylist() == expected
    vectors = datasets.embed(given["line"], tiny.model)["embedding"]
    assert vectors.iloc[0].shape == (32,) and vectors.iloc[1] is None


def test_the_base_install_reads_and_writes_text_and_names_the_extra(tiny, here, monkeypatch):
    for name in ("pyarrow", "openpyxl", "pandas", "ray"):
        monkeypatch.setitem(sys.modules, name, None)
    (here / "in.csv").write_text("text\nrain\n")
    assert datasets.score("in.csv", tiny.model, output="out.jsonl")["n_tokens"] == 4
    for output in ("out.parquet", "out.xlsx"):
        with pytest.raises(GptkitError, match=r"pip install .*openpyxl.*pyarrow"):
            datasets.score("in.csv", tiny.model, output=output)
    with pytest.raises(GptkitError, match=r"pip install .*ray\[data\]"):
        datasets.score("in.csv", tiny.model, ray=True)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("count", [1, 30, 3000])  # in the archive, on closing a sheet, or in a row
def test_a_full_disk_under_a_workbook_gives_one_message(tmp_path, monkeypatch, count):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    sheet = Sheet(["text"], ([{"text": "some words"}] * count).__iter__, {})
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1500, before[1]))
    try:
        with pytest.raises(GptkitError, match="Free some disk space"):
            write_table(tmp_path / "a.xlsx", sheet)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    gc.collect()
    assert not list(tmp_path.iterdir())
