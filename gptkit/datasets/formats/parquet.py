"""Parquet. Its columns keep their types."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

from gptkit.base.errors import GptkitError
from gptkit.base.extras import from_extra
from gptkit.base.progress import log
from gptkit.datasets.formats.rows import (
    Cells,
    Contents,
    Notes,
    Row,
    Sheet,
    as_json,
    as_text,
    distinct,
)

_BATCH_ROWS, _BATCH_CHARS = 256, 1 << 20  # held as Python's objects, which take far more room
_GROUP_BYTES = 1 << 22  # written at a time


class _Exact(str):
    """A value that Python's types cannot hold. It is text for every format but Parquet."""

    scalar: Any


def read(name: str, file: IO[bytes]) -> Contents:
    arrow, parquet = _libraries()

    def batches() -> Iterator[Any]:
        try:
            table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            yield table.schema_arrow
            yield from table.iter_batches(_BATCH_ROWS, use_threads=False)
        except (arrow.ArrowException, OSError) as error:
            raise GptkitError(f"Cannot read {name} as Parquet: {error}") from None

    parts = batches()
    return from_arrow(next(parts), parts)


def from_arrow(schema: Any, batches: Iterable[Any]) -> Contents:
    notes: Notes = {}
    columns = distinct(schema.names, notes)
    cells = (row for batch in batches for row in zip(*map(_values, batch.columns), strict=True))
    rows = (Row(n, dict(zip(columns, row, strict=True))) for n, row in enumerate(cells, 1))
    types = dict(zip(columns, schema.types, strict=True))
    return Contents(columns, rows, top=schema.names, types=types, notes=notes)


def _values(column: Any) -> list[Any]:
    """Python's times have no nanoseconds, and end with the year 9999."""
    if "[ns" not in str(column.type):
        with contextlib.suppress(OverflowError, ValueError):
            return list(column.to_pylist())
    return [_exact(scalar) if scalar.is_valid else None for scalar in column]


def _exact(scalar: Any) -> _Exact:
    cell = _Exact(as_text(_spelt(scalar)))
    cell.scalar = scalar
    return cell


def _spelt(scalar: Any) -> Any:
    """The value in Python's types, with each time in it as text."""
    arrow, _ = _libraries()
    if not scalar.is_valid:
        return None
    if isinstance(scalar, arrow.ListScalar):
        return [_spelt(inner) for inner in scalar.values]
    if isinstance(scalar, arrow.StructScalar):
        return {key: _spelt(inner) for key, inner in scalar.items()}
    if isinstance(scalar, arrow.DictionaryScalar):
        return _spelt(scalar.value)
    if isinstance(scalar, arrow.DurationScalar):
        return f"{scalar.value} {scalar.type.unit}"
    if isinstance(scalar, arrow.StringScalar):  # whose bytes may not be UTF-8
        return scalar.as_buffer().to_pybytes().decode(errors="surrogateescape")
    return (scalar.cast("string") if arrow.types.is_temporal(scalar.type) else scalar).as_py()


def write(file: IO[bytes], sheet: Sheet) -> None:
    arrow, parquet = _libraries()
    types, mixed = _types(arrow, sheet)
    for name in sorted(mixed):
        log.warning("No one type fits the column %r, so it is written as text.", name)
    schema = arrow.schema([(name, types[name]) for name in sheet.columns])

    def column(name: str, rows: list[Cells]) -> Any:
        values = [row.get(name) for row in rows]
        if name in mixed:
            values = [None if value is None else _text(value) for value in values]
        elif name in sheet.types:
            values = [value.scalar if isinstance(value, _Exact) else value for value in values]
        return arrow.array(values, types[name], from_pandas=name not in sheet.types)

    with parquet.ParquetWriter(file, schema) as writer:
        group, size = [], 0
        for rows in _batches(sheet.rows()):
            try:
                columns = [column(name, rows) for name in sheet.columns]
            except (arrow.ArrowException, ValueError) as error:
                raise GptkitError(f"Parquet cannot hold this table: {error}") from None
            group.append(arrow.table(columns, schema=schema))
            if (size := size + group[-1].nbytes) > _GROUP_BYTES:
                writer.write_table(arrow.concat_tables(group))
                group, size = [], 0
        if group:
            writer.write_table(arrow.concat_tables(group))


def arrow_type(arrow: Any, kind: Any) -> Any:
    """An added column's type is given by name, so that the jobs need no Arrow."""
    if not isinstance(kind, str):
        return kind
    return arrow.list_(arrow.float32()) if kind == "vector" else arrow.type_for_alias(kind)


def _text(value: Any) -> str:
    return as_text(value).encode(errors="backslashreplace").decode()


def _types(arrow: Any, sheet: Sheet) -> tuple[dict[str, Any], set[str]]:
    """Each column's type, and the columns that no one type fits. Those are written as text."""
    found = {name: arrow.null() for name in sheet.columns if name not in sheet.types}
    mixed: set[str] = set()
    misfit = arrow.ArrowException, ValueError, TypeError, OverflowError

    for name, values in _columns(sheet, list(found)):
        try:
            kinds = found[name], arrow.array(values, from_pandas=True).type
            both = [arrow.schema([(name, kind)]) for kind in kinds]
            found[name] = arrow.unify_schemas(both, promote_options="permissive").types[0]
        except misfit:
            mixed.add(name)
    mixed |= {name for name, kind in found.items() if "struct<>" in str(kind)}
    found |= {name: arrow.string() for name in mixed}

    # Arrow converts without a word: among dates, it makes one of the number 5.
    doubtful = [name for name, kind in found.items() if kind not in (arrow.string(), arrow.null())]
    for name, values in _columns(sheet, doubtful):
        try:
            if not _same(values, arrow.array(values, found[name], from_pandas=True).to_pylist()):
                mixed.add(name)
        except misfit:
            mixed.add(name)
    known = {name: arrow_type(arrow, kind) for name, kind in sheet.types.items()}
    return known | found | dict.fromkeys(mixed, arrow.string()), mixed


def _same(given: Any, stored: Any) -> bool:
    """Whether Arrow kept a value. A missing key and NaN are null, and 1 may become 1.0."""
    if hasattr(given, "tolist"):
        given = given.tolist()
    if isinstance(given, dict) and isinstance(stored, dict):
        return all(_same(given.get(key), stored.get(key)) for key in given.keys() | stored.keys())
    if isinstance(given, list | tuple) and isinstance(stored, list):
        return len(given) == len(stored) and all(map(_same, given, stored))
    if stored is None:
        return as_json(given) in (None, "NaT")
    return bool(given == stored) and isinstance(given, bool) == isinstance(stored, bool)


def _columns(sheet: Sheet, names: list[str]) -> Iterator[tuple[str, list[Any]]]:
    """The named columns, a batch at a time."""
    for rows in _batches(sheet.rows()) if names else ():
        for name in names:
            yield name, [row.get(name) for row in rows]


def _batches(rows: Iterable[Cells]) -> Iterator[list[Cells]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += sum(len(cell) for cell in row.values() if hasattr(cell, "__len__"))
        if len(batch) == _BATCH_ROWS or size > _BATCH_CHARS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _libraries() -> tuple[Any, Any]:
    arrow = from_extra("pyarrow", "data", "Parquet")
    return arrow, from_extra("pyarrow.parquet", "data", "Parquet")
