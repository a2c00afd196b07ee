"""Parquet. Its columns keep their types."""

from collections.abc import Iterable, Iterator
from typing import IO, Any

from gptkit.base.errors import GptkitError
from gptkit.base.extras import from_extra
from gptkit.datasets.formats.rows import Cells, Contents, Row, Sheet, as_text

_BATCH_ROWS, _BATCH_CHARS = 256, 1 << 20  # held as Python's objects, which take far more room
_GROUP_BYTES = 1 << 22  # written at a time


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
    rows = (
        dict(zip(schema.names, cells, strict=True))
        for batch in batches
        for cells in zip(*map(_values, batch.columns), strict=True)
    )
    types = dict(zip(schema.names, schema.types, strict=True))
    return Contents(schema.names, (Row(*pair) for pair in enumerate(rows, 1)), types=types)


def _values(column: Any) -> list[Any]:
    """Python's times have no nanoseconds, so such a time travels as its text."""
    finer = str(column.type).startswith("timestamp[ns")
    values: list[Any] = (column.cast("string") if finer else column).to_pylist()
    return values


def write(file: IO[bytes], sheet: Sheet) -> None:
    arrow, parquet = _libraries()
    types, mixed = _types(arrow, sheet)
    schema = arrow.schema([(name, types[name]) for name in sheet.columns])

    def column(name: str, rows: list[Cells]) -> Any:
        values = [row.get(name) for row in rows]
        if name in mixed:
            values = [None if value is None else as_text(value) for value in values]
        if str(types[name]).startswith("timestamp[ns"):
            return arrow.array(values).cast(types[name])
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


def _types(arrow: Any, sheet: Sheet) -> tuple[dict[str, Any], set[str]]:
    """Each column's type, and the columns that no one type fits. Those are written as text."""
    found = {name: arrow.schema([]) for name in sheet.columns if name not in sheet.types}
    mixed: set[str] = set()
    for rows in _batches(sheet.rows()) if found else ():
        for name in found.keys() - mixed:
            try:
                kind = arrow.array([row.get(name) for row in rows], from_pandas=True).type
                both = [found[name], arrow.schema([(name, kind)])]
                found[name] = arrow.unify_schemas(both, promote_options="permissive")
            except (arrow.ArrowException, ValueError, OverflowError):
                mixed.add(name)
    mixed |= {name for name, schema in found.items() if "struct<>" in str(schema.types)}
    types = {name: arrow_type(arrow, kind) for name, kind in sheet.types.items()}
    types |= {name: (*schema.types, arrow.string())[0] for name, schema in found.items()}
    return types | dict.fromkeys(mixed, arrow.string()), mixed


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
    return from_extra("pyarrow", "data", "Parquet"), from_extra(
        "pyarrow.parquet", "data", "Parquet"
    )
