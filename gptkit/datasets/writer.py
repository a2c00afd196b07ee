"""Write a table in the format that its extension names."""

import contextlib
import gzip
import io
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from gptkit.base.errors import GptkitError
from gptkit.base.extras import from_extra
from gptkit.datasets.formats import delimited, json_rows, parquet, workbook
from gptkit.datasets.formats.rows import Sheet
from gptkit.datasets.reader import kind_of
from gptkit.files.atomic import check_not_input, replacing
from gptkit.files.textfile import TextPath

_TEXT: dict[str, Callable[[Any, Sheet], None]] = {
    ".csv": delimited.write,
    ".tsv": partial(delimited.write, separator="\t"),
    ".json": json_rows.write_list,
    ".jsonl": json_rows.write_lines,
    ".ndjson": json_rows.write_lines,
}
_BINARY = {".parquet": (parquet.write, "pyarrow"), ".xlsx": (workbook.write, "openpyxl")}


def check_output(path: Path, inputs: Sequence[TextPath]) -> None:
    """Refuse now what would otherwise fail after the work."""
    kind = kind_of(path)
    if kind not in _TEXT and path.suffix.lower() not in _BINARY:
        raise GptkitError(
            f"The name {path.name} does not give a format. End it in .parquet or .xlsx, or in "
            ".csv, .tsv, .json or .jsonl, which .gz may follow."
        )
    if kind in _BINARY:
        from_extra(_BINARY[kind][1], "data", f"Writing {kind}")
    if path.is_dir():
        raise GptkitError(f"{path} is a folder. Name a file.")
    check_not_input([path], inputs)


def write_table(path: Path, sheet: Sheet, inputs: Sequence[TextPath] = ()) -> None:
    kind = kind_of(path)
    with replacing(path, inputs) as file, contextlib.ExitStack() as stack:
        if kind in _BINARY:
            _BINARY[kind][0](file, sheet)
            return
        target: Any = file
        if path.suffix.lower() == ".gz":
            target = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        text = io.TextIOWrapper(target, "utf-8", "backslashreplace", newline="")
        stack.callback(text.detach)
        _TEXT[kind](text, sheet)
