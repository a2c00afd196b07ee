"""How far two models' predictions are apart on a user's own text, and where."""

import contextlib
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from os import PathLike, fspath
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis.figures.along_text import along_text
from gptkit.analysis.labels import token_label
from gptkit.analysis.measure.comparing import EXCERPTS, RowTexts, compared
from gptkit.analysis.origin import ModelLike, Origin, as_model, inputs_of, name_of
from gptkit.analysis.prompt import labels_in_text
from gptkit.analysis.result import Result
from gptkit.analysis.spans import text_spans
from gptkit.analysis.table import Cell, Table
from gptkit.bundle.tokenizer import Tokenizer
from gptkit.datasets.api import column_names, table_of
from gptkit.datasets.formats.rows import Reading
from gptkit.datasets.reader import is_table
from gptkit.datasets.table import InputTable
from gptkit.files.textfile import read_chunks
from gptkit.runtime.prompts import text_pieces
from gptkit.runtime.scoring.comparison import Stretch
from gptkit.runtime.scoring.scorer import perplexity

_LEAST_DARKEST = 1e-3  # nats, so that rounding alone shades nothing
_HEADER = (
    *("row", "position", "token", "KL", "log-probability", "other log-probability"),
    *("likeliest", "other likeliest"),
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Result):
    name = "compare"
    title = "Where two models differ"
    template = "compare.html"
    guide = (
        "The stronger a token's shade, the more the two models disagreed about what would come in "
        "its place. Point at one, or move with the arrow keys, to see what each expected. Choose a "
        "row of the ranking to go to its token."
    )

    kl: float  # KL(model || other), in nats a token
    top1: float  # the share of tokens in whose place both have the same likeliest token
    perplexity: float
    other_perplexity: float
    n_tokens: int
    skipped_rows: int  # empty or unreadable

    _excerpts: list[Stretch]
    _tokenizer: Tokenizer
    _by_row: bool

    def summary(self) -> dict[str, Any]:
        """The figures for the whole text."""
        names = "kl", "top1", "perplexity", "other_perplexity", "n_tokens", "skipped_rows"
        return {name: getattr(self, name) for name in names}

    def table(self) -> Table:
        """The tokens of the excerpts in which the models differ most."""
        rows: list[tuple[Cell, ...]] = []
        for excerpt in self._excerpts:
            own = excerpt.differences
            labels = labels_in_text(self._tokenizer, own["token"].tolist())
            for position, (label, each) in enumerate(zip(labels, own, strict=True), excerpt.start):
                likeliest = (token_label(self._tokenizer, token) for token in each["top_ids"])
                numbers = each["kl"].item(), *each["log_probs"].tolist()
                rows.append((excerpt.text, position, label, *numbers, *likeliest))
        return Table(_HEADER, rows)

    def _numbers(self) -> dict[str, Any]:
        return self.summary()

    def _draw(self) -> Figure:
        _, _, tokens, kls, *_ = zip(*self.table().rows, strict=True)
        return along_text(self._heading, list(map(str, tokens)), np.array(kls), "KL in nats")

    def _view_data(self) -> dict[str, Any]:
        """A span that holds no token says where an excerpt lies."""
        rows = iter(self.table().rows)
        spans: list[tuple[str, int]] = []
        tokens: list[tuple[Any, ...]] = []
        end = None
        for excerpt in self._excerpts:
            own = excerpt.differences
            if (excerpt.text, excerpt.start) != end:
                spans += [("\n", 0)] * bool(spans) + [(self._opening(excerpt), 0)]
            end = excerpt.text, excerpt.start + len(own)
            spans += text_spans(map(self._tokenizer.token_bytes, own["token"].tolist()))
            tokens += [(*next(rows), *top) for top in own["top_log_probs"].tolist()]
        darkest = max(_LEAST_DARKEST, *(x.differences["kl"].max() for x in self._excerpts))
        return {"spans": spans, "tokens": tokens, "darkest": darkest, "byRow": self._by_row}

    def _opening(self, excerpt: Stretch) -> str:
        """Where it lies, and the token before it, which has no difference of its own here."""
        row = f"Row {excerpt.text}: " * self._by_row
        if excerpt.start == 1 and excerpt.before in self._tokenizer.added:
            return row
        [(before, _)] = text_spans([self._tokenizer.token_bytes(excerpt.before)])
        return row + "⋯ " * (excerpt.start > 1) + before


def compare(
    model: ModelLike,
    other: ModelLike,
    data: Any,
    *,
    column: str | None = None,
    stride: int | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> Comparison:
    """Run two models with one vocabulary on `data`, which may be of any size.

    `data` is a text file's name, or a table in any form that `datasets.score` takes, such as a list
    of texts. The texts begin, and are read in windows, as they are for scoring.
    """
    file = fspath(data) if isinstance(data, str | PathLike) else None
    reading = Reading(column_names(column), encoding=encoding, sheet=sheet)
    with _opened(data, file, reading) as source:
        first, second = as_model(model), as_model(other)
        if isinstance(source, InputTable):
            rows = RowTexts(source, first.bundle)
            totals, excerpts = compared(first, second, rows, stride)
            skipped, inputs = rows.skipped, inputs_of(*source.files)
        else:
            whole = [(0, text_pieces(first.bundle, source))]
            totals, excerpts = compared(first, second, whole, stride)
            skipped, inputs = 0, inputs_of(file)

    ours, theirs = (perplexity(total, totals.count) for total in totals.log_probs)
    found, precisions = totals.fidelity(), (first.bundle.precision, second.bundle.precision)
    notes = [
        f"The model is {name_of(model)} ({precisions[0]}), and the other is {name_of(other)} "
        f"({precisions[1]}).",
        f"Over {totals.count:,} tokens the mean KL is {found.kl:.3g} nats, and the likeliest token "
        f"is the same for {found.top1:.1%}. The perplexities are {ours:.3f} and {theirs:.3f}.",
    ]
    if sum(len(excerpt.differences) for excerpt in excerpts) < totals.count:
        notes.append(f"Only the {EXCERPTS} excerpts with the highest KL at any token are shown.")
    if skipped:
        notes.append(f"Rows that are empty or cannot be read were left out: {skipped:,}.")

    options = dict(zip(("--precision", "--other-precision"), precisions, strict=True))
    options |= _given(column=column, stride=stride, sheet=sheet)
    options |= _given(encoding=None if encoding == "utf-8" else encoding)
    arguments = name_of(model), name_of(other), file or "DATA"
    command = shlex.join(["gptkit", "compare", *chain(*options.items()), "--", *arguments])
    return Comparison(
        origin=replace(Origin.of("compare", model, first), command=command),
        notes=tuple(notes),
        inputs=inputs,
        kl=found.kl,
        top1=found.top1,
        perplexity=ours,
        other_perplexity=theirs,
        n_tokens=totals.count,
        skipped_rows=skipped,
        _caption=f"mean KL {found.kl:.2g}, same likeliest token {found.top1:.1%}",
        _excerpts=excerpts,
        _tokenizer=first.tokenizer,
        _by_row=isinstance(source, InputTable),
    )


@contextlib.contextmanager
def _opened(data: Any, file: str | None, reading: Reading) -> Iterator[InputTable | Iterator[str]]:
    """A table, or the chunks of one text. A wrong file fails here, before any model is loaded."""
    if file is None or reading.names or reading.sheet or is_table(file):
        with table_of(data, reading) as (table, _):
            yield table
    else:
        chunks = read_chunks(file, reading.encoding)
        yield chain([next(chunks, "")], chunks)


def _given(**options: object) -> dict[str, str]:
    return {f"--{name}": str(value) for name, value in options.items() if value is not None}
