"""Run a job over a table, a chunk at a time, and join its results to the table's rows."""

import contextlib
import dataclasses
import hashlib
import json
import secrets
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gptkit.base.errors import GptkitError
from gptkit.base.progress import log, track
from gptkit.base.version import VERSION
from gptkit.bundle.layout import CONFIG, TOKENIZER
from gptkit.datasets.cluster import Cluster, run_on_ray
from gptkit.datasets.formats import workbook
from gptkit.datasets.formats.rows import ERROR, Cells, Sheet, unused
from gptkit.datasets.jobs.generate import GenerateJob
from gptkit.datasets.jobs.job import TableJob, Task
from gptkit.datasets.jobs.states import INDEX, ExtractJob
from gptkit.datasets.parts import FUNCTION, Parts, shard_name
from gptkit.datasets.reader import kind_of
from gptkit.datasets.table import InputChangedError, InputTable
from gptkit.datasets.writer import check_output, write_table
from gptkit.files.atomic import PARTIAL, clear_partials, folder_made, write_file
from gptkit.files.cache import key_of
from gptkit.runtime.decoding.options import Options
from gptkit.runtime.edits import targets
from gptkit.runtime.model import Model

Summary = dict[str, Any]

ROWS_FILE, SUMMARY_FILE = "rows.jsonl", "extract.json"
_UNFINISHED = ".parts"


def check_target(job: TableJob, output: Path | None, table: InputTable) -> None:
    """Refuse, before the model is loaded, an output that could not be written."""
    if isinstance(job, GenerateJob) and Options.from_keywords(job.options).captures:
        raise GptkitError(
            "A table has no place for hidden states or activations. `extract` saves them."
        )
    if output and not isinstance(job, ExtractJob):
        check_output(output, table.files)


def all_failed(summary: Summary) -> bool:
    return bool(summary["errors"] == summary["rows"])


class JobRun:
    """One job on one table. `write` and `in_scratch` each do the work."""

    def __init__(
        self, job: TableJob, table: InputTable, model: Model, cluster: Cluster | None
    ) -> None:
        job.check(model.config)
        targets(job.edits, model.config)  # a wrong name is no row's fault
        self._job, self._table, self._model, self._cluster = job, table, model, cluster
        self._token = secrets.token_hex()  # which no other run has
        self._survey = table.survey(job.size(model.config))
        self.types = job.columns() | {ERROR: "string"}
        # The input's own columns are never replaced.
        self.names = {name: unused(name, table.columns) for name in self.types}
        for name, given in self.names.items():
            if name != given:
                log.warning("The input has a column %s, so the new one is %s.", name, given)
        # A row for each word that repeated the text would grow as the square of its length.
        self.left_out = table.text_columns if "position" in self.types else set()

    def write(self, output: Path) -> Summary:
        """If every row fails, nothing is written, and an earlier output stays."""
        write = self._to_folder if isinstance(self._job, ExtractJob) else self._to_file
        summary = write(output)
        if all_failed(summary):
            raise GptkitError(f"Every row failed, so {output} was not written.")
        return summary

    def _to_file(self, path: Path) -> Summary:
        if kind_of(path) == ".xlsx":
            workbook.check_cell(self._survey.longest_cell)
        with self._resumed(Parts(path.with_name(path.name + _UNFINISHED))) as parts:
            clear_partials(path)
            summary = self.summary(parts)
            if not all_failed(summary):
                write_table(path, self.sheet(parts), self._table.files)
            return summary

    def _to_folder(self, folder: Path) -> Summary:
        """Shards of arrays. The summary is written last, so a folder that has one is whole."""
        parts, whole = Parts(folder / _UNFINISHED, folder), folder / SUMMARY_FILE
        if not parts.folder.exists() and any(folder.glob("[!.]*")):
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                earlier = json.loads(whole.read_bytes())
                if earlier["job"] == self._identity():
                    log.info("%s already holds these activations.", folder)
                    return dict(earlier["summary"])
            raise GptkitError(f"{folder} is not empty. Remove it, or name another folder.")
        with folder_made(folder), self._resumed(parts):
            for leftover in folder.glob(f"**/.*{PARTIAL}"):  # left by a run that was killed
                leftover.unlink()
            summary = self.summary(parts)
            if all_failed(summary):
                return summary
            write_table(folder / ROWS_FILE, self.sheet(parts), self._table.files)
            sizes = {n: parts.load(n).totals["n_tokens"] for n in range(len(self._survey.digests))}
            names = (path.name for path in folder.glob("[!.]*") if path.is_dir())
            contents = {
                "model": self._model.bundle.manifest.source,
                "precision": self._model.bundle.precision,
                "activations": sorted(set(names).difference(INDEX)),
                "shards": {shard_name(n): size for n, size in sizes.items() if size},
                "summary": summary,
                "job": self._identity(),
            }
            write_file(whole, json.dumps(contents, indent=2).encode())
            return summary

    @contextlib.contextmanager
    def in_scratch(self) -> Iterator[Parts]:
        """For results that go to no file, and so cannot be resumed."""
        with (
            tempfile.TemporaryDirectory(prefix="gptkit-") as folder,
            self._finished(Parts(Path(folder, _UNFINISHED))) as parts,
        ):
            yield parts

    def added(self, parts: Parts) -> Iterator[list[Cells]]:
        """For each of the table's rows, the new cells of each row that it gives."""
        for number in range(len(self._survey.digests)):
            for rows in parts.load(number).rows:
                yield [{new: row.get(name) for name, new in self.names.items()} for row in rows]

    def sheet(self, parts: Parts) -> Sheet:
        def rows() -> Iterator[Cells]:
            entries = (entry for chunk in self._table.chunks(self._survey) for entry in chunk)
            for entry, added in zip(entries, self.added(parts), strict=True):
                own = {name: entry.cells[name] for name in entry.cells if name not in self.left_out}
                yield from (own | cells for cells in added)

        types = self._table.types | {self.names[name]: kind for name, kind in self.types.items()}
        kept = [name for name in self._table.columns if name not in self.left_out]
        return Sheet([*kept, *self.names.values()], rows, types)

    def summary(self, parts: Parts) -> Summary:
        totals: Counter[str] = Counter()
        first = ""
        for number in range(len(self._survey.digests)):
            part = parts.load(number)
            for row, (cells, *_) in enumerate(part.rows, totals["rows"]):
                if ERROR in cells:
                    first = first or f"The first is row {row}, counted from 0: {cells[ERROR]}"
                    totals["errors"] += 1
            totals.update(part.totals, rows=len(part.rows))
        if first:
            log.warning("%d of %d rows failed. %s", totals["errors"], totals["rows"], first)
        return {"rows": totals["rows"], "errors": totals["errors"]} | self._job.summary(totals)

    @contextlib.contextmanager
    def _resumed(self, parts: Parts) -> Iterator[Parts]:
        """As `_finished`, for parts that outlast a failure, and would refuse another input."""
        try:
            with self._finished(parts):
                yield parts
        except InputChangedError:
            if not parts.folder.exists():
                raise
            raise GptkitError(
                "The input changed while it was being read. To resume, put it back as it was and "
                f"run the command again. {parts.how_to_restart()}"
            ) from None

    @contextlib.contextmanager
    def _finished(self, parts: Parts) -> Iterator[Parts]:
        count = len(self._survey.digests)
        with parts.held(self._identity()):
            left = {number for number in range(count) if not parts.has(number)}
            if len(left) < count:
                log.info("Resuming: %d of %d chunks are done.", count - len(left), count)
            tasks = (task for task in self._tasks() if task.number in left)
            results = (
                run_on_ray(self._job, tasks, self._model.bundle, self._cluster, parts.folder)
                if self._cluster and left
                else (self._job(self._model, task) for task in tasks)
            )
            description = f"{self._job.verb} {self._survey.rows:,} rows, by chunk"
            with contextlib.closing(results):
                for part in track(results, description, count, count - len(left)):
                    parts.save(part)
                    part.arrays.clear()  # or two shards would be held at once
            yield parts

    def _tasks(self) -> Iterator[Task]:
        first = 0
        for number, chunk in enumerate(self._job.reviewed(self._table.chunks(self._survey))):
            yield Task(number, first, [entry.problem or entry.texts for entry in chunk])
            first += len(chunk)

    def _identity(self) -> dict[str, str]:
        """All that the results depend on. The cores and the cluster may change between runs."""
        bundle = self._model.bundle
        files = [bundle.manifest.files[name] for name in (CONFIG, TOKENIZER)]
        functions: list[object] = []
        described = partial(_described, functions)
        options = json.dumps([self._job, self._table.reading.names], default=described)
        return {
            "model": key_of(bundle.digest, bundle.precision, files),
            FUNCTION: self._token if functions else "",
            "options": key_of(options),
            "version of gptkit": VERSION,
            "input": key_of(self._survey.digests),
        }


def _described(functions: list[object], value: Any) -> Any:
    """An option that JSON has no form for, such as an edit. A function is added to `functions`."""
    if callable(value) and not isinstance(value, TableJob):
        functions.append(value)
        return FUNCTION
    if hasattr(value, "__array__"):  # from NumPy or torch
        array = np.asarray(value)
        return array.shape, hashlib.sha256(array.tobytes()).hexdigest()
    if dataclasses.is_dataclass(value):
        return type(value).__name__, vars(value)
    return repr(value)
