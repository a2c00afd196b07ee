"""Tables in memory: lists, and pandas, Arrow and Hugging Face data. Results come back in kind."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gptkit.base.errors import GptkitError
from gptkit.base.extras import from_extra
from gptkit.datasets.formats import json_rows, parquet
from gptkit.datasets.formats.rows import TEXT, Cells, Contents, Notes, Reading, Row, distinct, plain
from gptkit.datasets.reader import checked
from gptkit.datasets.table import InputTable, RowSource

_BATCH_ROWS = 1024
_MISSING = (
    "A missing text is an empty part, which costs 0 bits. pandas also reads the words NA, null and "
    "None as missing, unless it is given keep_default_na=False."
)


class Frame:
    """A list of texts or of dicts. It comes back as a list of dicts."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def table(self, reading: Reading) -> InputTable:
        @contextlib.contextmanager
        def opened() -> Iterator[Contents]:
            yield checked("The data", self.contents(reading), reading)

        return InputTable([RowSource("the data", opened)], reading)

    def contents(self, reading: Reading) -> Contents:
        return json_rows.from_rows((json_rows.as_row(*n) for n in enumerate(self.data, 1)), reading)

    def without(self, columns: set[str]) -> "Frame":
        rows = (row if isinstance(row, dict) else {TEXT: row} for row in self.data)
        return Frame([{name: row[name] for name in row if name not in columns} for row in rows])

    def joined(self, origins: list[int], added: dict[str, list[Any]], types: dict[str, str]) -> Any:
        """The rows numbered in `origins`, with the `added` columns."""
        rows = (row if isinstance(row := self.data[n], dict) else {TEXT: row} for n in origins)
        new = (dict(zip(added, cells, strict=True)) for cells in zip(*added.values(), strict=True))
        return [row | cells for row, cells in zip(rows, new, strict=True)]


class _Pandas(Frame):
    def contents(self, reading: Reading) -> Contents:
        names = [str(name) for name in self.data.columns]
        notes: Notes = {}
        columns = distinct(names, notes)
        if reading.grouped:
            texts = self.data.loc[:, [plain(name) == plain(reading.names[0]) for name in names]]
            if texts.isna().any(axis=None):
                notes["missing"] = _MISSING

        def rows() -> Iterator[Cells]:
            for start in range(0, len(self.data), _BATCH_ROWS):
                part = self.data.iloc[start : start + _BATCH_ROWS].astype(object)
                for cells in part.where(part.notna(), None).itertuples(index=False, name=None):
                    yield dict(zip(columns, cells, strict=True))

        numbered = (Row(*pair) for pair in enumerate(rows(), 1))
        return Contents(columns, numbered, top=names, notes=notes)

    def without(self, columns: set[str]) -> Frame:
        return _Pandas(self.data.loc[:, [str(name) not in columns for name in self.data.columns]])

    def joined(self, origins: list[int], added: dict[str, list[Any]], types: dict[str, str]) -> Any:
        import pandas

        frame = self.data.iloc[origins].copy()
        for name, values in added.items():
            gaps = any(value is None for value in values)
            kinds = {"int64": "Int64", "bool": "boolean"} if gaps else {}
            kind = (kinds | {"double": float, "vector": object}).get(types[name])
            frame[name] = pandas.Series(values, dtype=kind).array
        return frame


class _Arrow(Frame):
    def contents(self, reading: Reading) -> Contents:
        return parquet.from_arrow(self.data.schema, self.data.to_batches(_BATCH_ROWS))

    def without(self, columns: set[str]) -> Frame:
        return _Arrow(self.data.drop_columns(list(columns)))

    def joined(self, origins: list[int], added: dict[str, list[Any]], types: dict[str, str]) -> Any:
        new = _arrow_table(added, types)
        if not self.data.column_names:
            return new
        table = self.data if len(origins) == len(self.data) else self.data.take(origins)
        for name in added:
            table = table.append_column(name, new[name])
        return table


class _HuggingFace(Frame):
    def contents(self, reading: Reading) -> Contents:
        raw = self.data.with_format("arrow")  # which decodes no images or sound
        return parquet.from_arrow(raw[:0].schema, raw.iter(_BATCH_ROWS))

    def without(self, columns: set[str]) -> Frame:
        return _HuggingFace(self.data.remove_columns(list(columns)))

    def joined(self, origins: list[int], added: dict[str, list[Any]], types: dict[str, str]) -> Any:
        from datasets import Dataset, concatenate_datasets

        new = Dataset(_arrow_table(added, types))
        if not self.data.column_names:
            return new
        rows = self.data if len(origins) == len(self.data) else self.data.select(origins)
        return concatenate_datasets([rows, new], axis=1)


def frame_of(data: Any) -> Frame:
    """Libraries are known by their names, so that none has to be imported."""
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(data).__mro__}
    if ("pandas", "DataFrame") in kinds:
        return _Pandas(data)
    if ("pandas", "Series") in kinds:
        return _Pandas(data.to_frame(TEXT if data.name is None else data.name))
    if ("pyarrow", "Table") in kinds:
        return _Arrow(data)
    if ("pyarrow", "RecordBatch") in kinds:
        return _Arrow(from_extra("pyarrow", "data", "Arrow").table(data))
    if ("datasets", "Dataset") in kinds:
        return _HuggingFace(data)
    if ("datasets", "DatasetDict") in kinds:
        raise GptkitError(f"Choose one split of the data: {', '.join(map(repr, data))}.")
    if ("polars", "DataFrame") in kinds:  # which would iterate by column
        return _Arrow(data.to_arrow())
    if isinstance(data, Mapping):
        columns = {name: _listed(cells) for name, cells in data.items()}
        if len(set(map(len, columns.values()))) > 1:
            raise GptkitError("The columns of the data differ in length.")
        return Frame(
            [dict(zip(data, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        )
    return Frame(_listed(data))


def _listed(cells: Any) -> list[Any]:
    if isinstance(cells, str | bytes) or not isinstance(cells, Iterable):
        raise GptkitError(f"Expected a list or a table, not {type(cells).__name__}.")
    return list(cells.to_pylist() if hasattr(cells, "to_pylist") else cells)


def _arrow_table(columns: dict[str, list[Any]], types: dict[str, str]) -> Any:
    arrow = from_extra("pyarrow", "data", "Arrow")
    schema = arrow.schema([(name, parquet.arrow_type(arrow, types[name])) for name in columns])
    return arrow.table(columns, schema=schema)
