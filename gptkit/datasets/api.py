"""The table commands as functions."""

import contextlib
from collections.abc import Iterable, Iterator
from os import PathLike
from typing import Any

from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.base.errors import GptkitError
from gptkit.datasets.cluster import Cluster
from gptkit.datasets.formats.rows import TEXT, Reading
from gptkit.datasets.frames import Frame, frame_of
from gptkit.datasets.jobs.classify import PLACEHOLDER, ClassifyJob
from gptkit.datasets.jobs.generate import USUAL_COLUMNS, GenerateJob
from gptkit.datasets.jobs.job import TableJob
from gptkit.datasets.jobs.score import ScoreJob, check_grouping
from gptkit.datasets.jobs.states import EmbedJob, ExtractJob
from gptkit.datasets.run import JobRun, check_target
from gptkit.datasets.table import InputTable
from gptkit.files.paths import AnyPath, at_home
from gptkit.loading import load
from gptkit.runtime.decoding.classification import classifying
from gptkit.runtime.edits import Edits
from gptkit.runtime.model import Model

ModelLike = Model | AnyPath


def score(
    data: Any,
    model: ModelLike = DEFAULT_MODEL,
    *,
    column: str | None = None,
    context_column: str | None = None,
    against: str | None = None,
    by: str = "row",
    group: str | Iterable[str] | None = None,
    start_token: bool = True,
    stride: int | None = None,
    exact_join: bool = False,
    edits: Edits = (),
    **common: Any,
) -> Any:
    """Log-probabilities `by` "row", "word" or "token". `against` names a column of rivals.

    `group` names one column or several. Neighbouring rows with equal values in them are the parts
    of one text, such as its words, and each row gets its surprisal after those above it.

    Such parts, or a context and its text, are joined as in prose: by a space, but not before a
    comma or "n't". With `exact_join`, nothing is put between them. `edits` apply to every row.
    """
    groups = [group] if isinstance(group, str | int) else list(() if group is None else group)
    check_grouping(groups, column, context_column)
    job = ScoreJob(by, against is not None, start_token, stride, exact_join, edits, bool(groups))
    names = column_names(column, against, context_column, *groups)
    return _apply(job, data, model, names, **common)


def classify(
    data: Any,
    model: ModelLike = DEFAULT_MODEL,
    *,
    choices: Iterable[str],
    column: str | None = None,
    template: str = PLACEHOLDER,
    label: str | None = None,
    label_names: Iterable[object] = (),
    exact_join: bool = False,
    edits: Edits = (),
    **common: Any,
) -> Any:
    """The likeliest of `choices` after each text, and the probability of each among them.

    `template` is the prompt, with `{}` where the text goes. A space joins it to a choice where
    prose has one, unless `exact_join` is set. `label` names a column of right answers, and
    `label_names` is what that column calls each choice, if not by its text.
    """
    texts = classifying(choices).whole_texts or ()
    names = tuple(map(str, label_names))
    job = ClassifyJob(texts, label is not None, names, template, exact_join, edits)
    return _apply(job, data, model, column_names(column, label), **common)


def embed(
    data: Any,
    model: ModelLike = DEFAULT_MODEL,
    *,
    column: str | None = None,
    layer: int | Iterable[int] = -1,
    pooling: str = "mean",
    start_token: bool = True,
    edits: Edits = (),
    **common: Any,
) -> Any:
    """A vector for each text, as `Model.embed` gives it, from one layer or from several."""
    layers = tuple(dict.fromkeys(layer)) if isinstance(layer, Iterable) else (layer,)
    job = EmbedJob(layers, pooling, start_token, edits)
    return _apply(job, data, model, column_names(column), **common)


def extract(
    data: Any,
    model: ModelLike = DEFAULT_MODEL,
    *,
    capture: str | Iterable[str],
    output: AnyPath,
    column: str | None = None,
    start_token: bool = True,
    edits: Edits = (),
    **common: Any,
) -> Any:
    """Save the named activations of every token in the folder `output`."""
    job = ExtractJob((capture,) if isinstance(capture, str) else tuple(capture), start_token, edits)
    return _apply(job, data, model, column_names(column), output, **common)


def generate(
    data: Any,
    model: ModelLike = DEFAULT_MODEL,
    *,
    column: str | None = None,
    samples: int | None = None,
    **options: Any,
) -> Any:
    """A continuation of each text, or several `samples`. The options are `Model.generate`'s."""
    common = {k: options.pop(k) for k in ("output", "ray", "encoding", "sheet") if k in options}
    return _apply(GenerateJob(options, samples), data, model, column_names(column), **common)


def column_names(column: str | None, *others: str | None) -> tuple[str, ...]:
    """The columns that a job reads. With none named, the reader looks for a likely one."""
    named = tuple(str(name) for name in others if name is not None)
    return (TEXT if column is None else str(column), *named) if named or column is not None else ()


def reading_for(job: TableJob, names: tuple[str, ...], encoding: str, sheet: str | None) -> Reading:
    usual = USUAL_COLUMNS if isinstance(job, GenerateJob) else (TEXT,)
    return Reading(names, usual, encoding, sheet, grouped=job.grouped)


def _apply(
    job: TableJob,
    data: Any,
    model: ModelLike,
    names: tuple[str, ...],
    output: AnyPath | None = None,
    ray: bool | str = False,
    encoding: str = "utf-8",
    sheet: str | None = None,
    **unknown: Any,
) -> Any:
    if unknown:
        raise GptkitError(f"There is no option {next(iter(unknown))!r}.")
    with table_of(data, reading_for(job, names, encoding, sheet)) as (table, frame):
        path = None if output is None else at_home(output)
        check_target(job, path, table)
        loaded = model if isinstance(model, Model) else load(model)
        cluster = Cluster("" if ray is True else ray, loaded.provider) if ray else None
        run = JobRun(job, table, loaded, cluster)
        if path:
            return run.write(path)
        with run.in_scratch() as parts:
            run.summary(parts)  # which warns of the rows that failed
            if frame is None:
                return list(run.sheet(parts).rows())
            rows = [(n, cells) for n, own in enumerate(run.added(parts)) for cells in own]
        added = {name: [cells[name] for _, cells in rows] for name in run.names.values()}
        types = {run.names[name]: kind for name, kind in run.types.items()}
        return frame.without(run.left_out).joined([n for n, _ in rows], added, types)


@contextlib.contextmanager
def table_of(data: Any, reading: Reading) -> Iterator[tuple[InputTable, Frame | None]]:
    """A string is a file's name, but a list of strings holds texts."""
    listed = isinstance(data, list | tuple) and data and all(isinstance(n, PathLike) for n in data)
    if listed or isinstance(data, str | PathLike):
        with InputTable.of_files(data if listed else [data], reading) as table:
            yield table, None
    else:
        frame = frame_of(data)
        yield frame.table(reading), frame
