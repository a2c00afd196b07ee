"""`gptkit score`"""

import contextlib
import shlex
import sys
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gptkit.base.errors import GptkitError
from gptkit.base.progress import log, track
from gptkit.cli import options as shared
from gptkit.cli.output import print_json, print_text, write_page
from gptkit.cli.tables import TableCommand, start_token_option, table_options
from gptkit.files.atomic import check_not_input
from gptkit.files.textfile import join_up_to, read_chunks

if TYPE_CHECKING:
    from gptkit.analysis.studies.surprise import Surprise
    from gptkit.runtime.model import Model


@click.command("score")
@click.argument("data", nargs=-1)
@table_options()
@click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="NAME",
    help="Neighbouring rows with equal values in this column are the parts of one text, such as "
    "its words. Repeat it for several columns.",
)
@click.option("--context-column", metavar="NAME", help="What is read before the text, unscored.")
@click.option(
    "--exact-join",
    is_flag=True,
    help="Put nothing between a context and its text, or between the rows of a group. By default "
    "a space goes where prose has one.",
)
@click.option("--against", metavar="NAME", help="A column of rivals. Prints the accuracy.")
@click.option(
    "--by", type=click.Choice(["row", "word", "token"]), help="What gets a score. By default a row."
)
@start_token_option
@shared.model_option
@shared.stride_option
@shared.page_option(
    help="Also write a page that shades each token by its surprise. Up to 100,000 tokens."
)
@shared.precision_option
@shared.provider_option
@shared.threads_option
@shared.json_option
def command(
    data: tuple[str, ...],
    groups: tuple[str, ...],
    context_column: str | None,
    exact_join: bool,
    against: str | None,
    by: str | None,
    start_token: bool,
    stride: int | None,
    page: Path | None,
    **options: Any,
) -> None:
    """Measure the perplexity of a text of any length, or score each row of a table.

    DATA is a file, or standard input. Alone it is one text, which begins as a prompt does. Its
    first token follows nothing, and so is not scored. With --column, --by or -o it is a table, and
    may be several files.

    \b
    Examples:
      gptkit score essay.txt --html essay.html
      echo "The cat sat on the mat." | gptkit score --json
      gptkit score "corpus/*.jsonl.gz" --column text -o scores.parquet
      gptkit score stimuli.xlsx --column sentence --by word -o surprisal.csv
      gptkit score stories.tsv --column word --group story -o surprisal.csv
      gptkit score pairs.jsonl --column sentence_good --against sentence_bad --json
    """
    from gptkit.datasets.jobs.score import ScoreJob, check_grouping
    from gptkit.datasets.reader import BINARY, kind_of

    if not data and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("Give a FILE, or pipe text to standard input.")
    if exact_join and context_column is None and not groups:
        raise click.UsageError("--exact-join needs --context-column or --group.")
    given = TableCommand(data or ("-",), **options)
    for_tables = given.column, given.output, given.sheet, given.ray, context_column, against, by
    is_table = groups or any(option is not None for option in for_tables)
    if not is_table and kind_of(given.data[0]) not in BINARY:
        if len(data) > 1:
            raise click.UsageError("Give one text, or --column or --by row for a table.")
        _score_text(given, stride, page)
    elif page:
        raise click.UsageError("--html shows one text, not a table.")
    else:
        check_grouping(groups, given.column, context_column)
        paired = against is not None
        job = ScoreJob(by or "row", paired, start_token, stride, exact_join, grouped=bool(groups))
        given.run(job, against, context_column, *groups, summary_only=paired)


def _score_text(given: TableCommand, stride: int | None, page: Path | None) -> None:
    [file] = given.data
    rest = read_chunks(file, given.encoding)
    chunks = chain([next(rest, "")], rest)  # a wrong file fails before any download
    check_not_input([page] if page else [], [file])
    _note_columns(file, given.encoding)
    loaded = given.load()
    if page is None:
        _print(*_perplexity(loaded, chunks, stride), given.as_json)
        return

    result = _surprise(loaded, chunks, stride)
    _print(result.score.perplexity, result.score.n_tokens, given.as_json)
    again = ["gptkit", "score", "-m", given.model, "--precision", loaded.bundle.precision]
    again += [] if stride is None else ["--stride", str(stride)]
    again += [] if given.encoding == "utf-8" else ["--encoding", given.encoding]
    origin = replace(result.origin, command=shlex.join([*again, "--html", str(page), "--", file]))
    write_page(replace(result, origin=origin).to_html(), page)


def _note_columns(file: str, encoding: str) -> None:
    from gptkit.datasets.formats.rows import Reading
    from gptkit.datasets.reader import is_table, listing, open_table

    if is_table(file) and Path(file).is_file():
        with (
            contextlib.suppress(GptkitError),
            open_table(file, Reading(encoding=encoding)) as table,
        ):
            log.warning(
                "%s is scored as one text. To score its rows, give --column. %s",
                file,
                listing(table),
            )


def _perplexity(model: "Model", chunks: Iterable[str], stride: int | None) -> tuple[float, int]:
    """With the number of tokens scored. Only a window of the text is held at a time."""
    from gptkit.runtime.prompts import text_pieces
    from gptkit.runtime.scoring.scorer import Scorer, perplexity, total_log_prob

    total, count = 0.0, 0
    windows = Scorer(model.backend, stride).stream(text_pieces(model.bundle, chunks))
    for scores in track(windows, "Scoring windows"):
        total += total_log_prob(scores)
        count += len(scores)
    return perplexity(total, count), count


def _surprise(model: "Model", chunks: Iterable[str], stride: int | None) -> "Surprise":
    from gptkit.analysis import surprise
    from gptkit.runtime.prompts import MAX_PROMPT_CHARS

    return surprise(join_up_to(chunks, MAX_PROMPT_CHARS), model, stride=stride)


def _print(perplexity: float, count: int, as_json: bool) -> None:
    if as_json:
        print_json({"perplexity": perplexity, "n_tokens": count})
    else:
        print_text(f"Perplexity {perplexity:.3f} over {count:,} tokens (all but the first).")
