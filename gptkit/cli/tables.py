"""What the commands that take a table share."""

import contextlib
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.cli import options as shared
from gptkit.cli.output import print_json, print_text

if TYPE_CHECKING:
    from gptkit.datasets.formats.rows import InputRow
    from gptkit.datasets.jobs.job import TableJob
    from gptkit.datasets.run import JobRun, Summary
    from gptkit.datasets.table import InputTable
    from gptkit.runtime.model import Model

Command = TypeVar("Command", bound=Callable[..., Any])

FORMATS = "The file to write: .csv, .tsv, .json, .jsonl, .parquet or .xlsx."

start_token_option = click.option(
    "--start-token/--no-start-token",
    default=True,
    help="Whether the start token goes before each row's text. By default it does.",
)


def table_options(
    output_help: str = FORMATS, required: bool = False
) -> Callable[[Command], Command]:
    """They fill the last five fields of `TableCommand`."""
    options = [
        shared.column_option,
        click.option(
            "-o", "--output", type=click.Path(path_type=Path), required=required, help=output_help
        ),
        shared.encoding_option,
        shared.sheet_option,
        click.option(
            "--ray",
            is_flag=False,
            flag_value="",
            metavar="[ADDRESS]",
            help="Run on that Ray cluster, or on a new one here. --threads is then for each actor.",
        ),
    ]

    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


@dataclass(frozen=True)
class TableCommand:
    """A command's options, less those of its job."""

    data: Sequence[str]
    model: str
    precision: str | None
    provider: str
    threads: int | None
    as_json: bool
    column: str | None
    output: Path | None
    encoding: str
    sheet: str | None
    ray: str | None

    def run(self, job: "TableJob", *other_columns: str | None, summary_only: bool = False) -> None:
        with self.table(job, *other_columns) as table:
            self.finish(job, table, self.load(), summary_only)

    @contextlib.contextmanager
    def table(self, job: "TableJob", *other_columns: str | None) -> Iterator["InputTable"]:
        """A wrong file or column fails here, before any download."""
        from gptkit.datasets.api import column_names, reading_for
        from gptkit.datasets.run import check_target
        from gptkit.datasets.table import InputTable

        names = column_names(self.column, *other_columns)
        with InputTable.of_files(
            self.data, reading_for(job, names, self.encoding, self.sheet)
        ) as table:
            check_target(job, self.output, table)
            yield table

    def prompts(self, job: "TableJob") -> Iterator[list["InputRow"]]:
        """The rows as they arrive. The first is read now, so that a wrong file fails early."""
        from gptkit.datasets.api import column_names, reading_for
        from gptkit.datasets.table import arriving

        reading = reading_for(job, column_names(self.column), self.encoding, self.sheet)
        groups = arriving(self.data, reading)
        first = next(groups, None)
        if first is None:
            raise GptkitError(f"There are no prompts in {self.data[0]}. Give one a line.")
        return chain([first], groups)

    def load(self, **options: Any) -> "Model":
        from gptkit.loading import load

        # With Ray, the actors' machines have the provider, and this one need not.
        provider = self.provider if self.ray is None else "cpu"
        options |= {"precision": self.precision, "threads": self.threads}
        return load(self.model, provider=provider, **options)

    def finish(
        self, job: "TableJob", table: "InputTable", model: "Model", summary_only: bool = False
    ) -> None:
        from gptkit.datasets.cluster import Cluster
        from gptkit.datasets.run import JobRun, all_failed

        cluster = None if self.ray is None else Cluster(self.ray, self.provider, self.threads or 1)
        run = JobRun(job, table, model, cluster)
        summary = run.write(self.output) if self.output else self._print(run, not summary_only)
        if self.output:
            log.info("Wrote %s.", self.output)
        if all_failed(summary):
            raise GptkitError("Every row failed.")
        if self.as_json and (self.output or summary_only):
            print_json(summary)
        else:
            (print_text if self.output or summary_only else log.info)(_in_words(summary))

    def _print(self, run: "JobRun", with_rows: bool) -> "Summary":
        from gptkit.datasets.formats import delimited, json_rows

        with run.in_scratch() as parts:
            if with_rows:
                write = json_rows.write_lines if self.as_json else delimited.write
                write(_Printer(), run.sheet(parts))
            return run.summary(parts)


class _Printer(io.StringIO):
    """Standard output, for what writes a line at a time."""

    def write(self, line: str) -> int:
        print_text(line, end="")
        return len(line)


def _in_words(summary: "Summary") -> str:
    good = summary["rows"] - summary["errors"]
    words = f"{good:,} row{'s' * (good != 1)} and {summary['n_tokens']:,} tokens."
    if "labelled" in summary:
        return _accuracy_of_labels(summary)
    if (accuracy := summary.get("accuracy")) is not None:
        return f"Accuracy {accuracy:.4f}: how often the first is likelier, in {good:,} pairs."
    perplexity = summary.get("perplexity")
    return f"Perplexity {perplexity:.3f} over {words}" if perplexity else words


def _accuracy_of_labels(summary: "Summary") -> str:
    if not summary["labelled"]:
        return "There is no accuracy, since no row's label is one of the choices."
    words = f"Accuracy {summary['accuracy']:.4f} on {summary['labelled']:,} labelled rows."
    unknown = summary["unknown_labels"]
    return words + (f" Another {unknown:,} have a label that is no choice." if unknown else "")
