"""Log-probabilities by row, by word or by token, and of rows that are the parts of a text."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gptkit.architecture.config import Config
from gptkit.base.arrays import Array
from gptkit.base.checks import check_choice
from gptkit.base.errors import GptkitError
from gptkit.datasets import groups
from gptkit.datasets.formats.rows import ERROR, Cells, InputRow, plain
from gptkit.datasets.jobs import words
from gptkit.datasets.jobs.job import ROW, Part, TableJob, Task, check_filled, failed, failure
from gptkit.datasets.jobs.joining import separator, spaced
from gptkit.runtime.edits import Edits, fit_edits
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import document_ids, prompt_offsets, typed_ids
from gptkit.runtime.scoring.passes import Span
from gptkit.runtime.scoring.scorer import Scorer, perplexity, total_log_prob
from gptkit.runtime.scoring.windows import checked_stride

_BY_ROW = {"log_prob": "double", "n_tokens": "int64", "perplexity": "double", "greedy": "bool"}
_PLACE = {ROW: "int64", "position": "int64"}
_BITS = {"surprisal": "double", "surprisal_uncorrected": "double"}
_GROUPED = _BITS | {"log_prob": "double", "n_tokens": "int64"}
_COLUMNS = {
    "row": _BY_ROW,
    "word": _PLACE | {"word": "string"} | _BITS,
    "token": _PLACE
    | {"token": "string", "token_id": "int64", "log_prob": "double", "surprisal": "double"},
}


class _Tokenised(NamedTuple):
    spans: list[Span]  # the text's, and then its rival's
    cuts: Sequence[int] = ()  # where each of a group's rows ends, counted from the span's `first`


@dataclass(frozen=True)
class ScoreJob(TableJob):
    """A row's texts are the text, then its rival if `paired`, then its context if there is one.

    If `grouped`, they are a part of a text, and then the row's cells in the group columns.
    """

    by: str = "row"
    paired: bool = False
    start_token: bool = True
    stride: int | None = None
    exact_join: bool = False
    edits: Edits = ()
    grouped: bool = False

    verb = "Scoring"

    def __post_init__(self) -> None:
        check_choice("by", self.by, _COLUMNS)
        if self.paired and self.by != "row":
            raise GptkitError(f"--against compares whole rows. Leave it out, or --by {self.by}.")
        if self.grouped and (self.paired or self.by != "row"):
            other = "--against" if self.paired else f"--by {self.by}"
            raise GptkitError(f"--group gives one score for each row. Leave it out, or {other}.")

    def check(self, config: Config) -> None:
        checked_stride(self.stride, config.n_positions)

    def columns(self) -> dict[str, str]:
        if self.grouped:
            return _GROUPED
        rival = {f"against_{name}": kind for name, kind in _BY_ROW.items()} | {"correct": "bool"}
        return _COLUMNS[self.by] | (rival if self.paired else {})

    def reviewed(self, chunks: Iterator[list[InputRow]]) -> Iterator[list[InputRow]]:
        return groups.noting_odd_keys(chunks) if self.grouped else groups.noting_lone_words(chunks)

    def __call__(self, model: Model, task: Task) -> Part:
        """A group is scored as one row, and its results are then dealt out to its own rows."""
        if not self.grouped:
            return super().__call__(model, task)
        counts, texts = zip(*groups.texts_of(task.rows), strict=True)
        part = super().__call__(model, task._replace(rows=list(texts)))
        results = zip(counts, part.rows, strict=True)
        dealt = (rows * count if ERROR in rows[0] else rows for count, rows in results)
        part.rows = [[cells] for rows in dealt for cells in rows]
        return part

    def prepare(self, model: Model, *texts: str) -> _Tokenised:
        if self.grouped:
            return self._joined(model, texts)
        count = 1 + self.paired
        return _Tokenised([self._span(model, text, *texts[count:]) for text in texts[:count]])

    def compute(self, model: Model, ready: dict[int, Any], part: Part) -> dict[int, list[Cells]]:
        spans = [span for text in ready.values() for span in text.spans]
        sets = words.token_sets(model.bundle) if self._finds_words else None
        scores = iter(Scorer(model.backend, self.stride, sets=sets).score(spans))
        outputs = {}
        for number, text in ready.items():
            found = [next(scores) for _ in text.spans]
            finite = all(np.isfinite(each["log_prob"]).all() for each in found)
            changes = (change for span in text.spans for change in span.changes)
            if problem := failure(changes, finite):
                outputs[number] = problem
                continue
            outputs[number] = rows = self._rows(model, text, found)
            scored = found[0][:-1] if self._finds_words else found[0]
            totals: Cells = {"n_tokens": len(scored), "log_prob": total_log_prob(scored)}
            part.totals.update(totals)
            if self.paired:
                part.totals.update(pairs=1, correct=rows[0]["correct"])
        return outputs

    def summary(self, totals: Counter[str]) -> dict[str, Any]:
        count, pairs = totals["n_tokens"], totals["pairs"]
        return {
            "n_tokens": count,
            "perplexity": perplexity(totals["log_prob"], count) if count else None,
        } | ({"accuracy": totals["correct"] / pairs if pairs else None} if self.paired else {})

    @property
    def _finds_words(self) -> bool:
        return self.by == "word" or self.grouped

    def _joined(self, model: Model, cells: Sequence[str]) -> _Tokenised:
        """A token belongs to the row in which it begins, and white space to the row after it."""
        parts = cells if self.exact_join else list(spaced(cells))
        text = "".join(parts)
        span = self._span(model, text)
        bundle, count = model.bundle, len(span.ids) - span.first - 1
        starts = prompt_offsets(bundle, text) if self.start_token else model.tokenizer.offsets(text)
        starts = starts[-count:]  # less that of a start token
        return _Tokenised([span], [bisect_left(starts, end) for end in _ends(parts)])

    def _span(self, model: Model, text: str, context: str = "") -> Span:
        """The two are tokenised as one text, in which a token that spans the join is the text's."""
        check_filled(text)
        encode = document_ids if self.start_token else typed_ids
        if not context.strip() and not self.exact_join:
            context = ""
        before = encode(model.bundle, context.rstrip(" "))
        after_special = not model.tokenizer.special_ids.isdisjoint(before[-1:])
        space = "" if self.exact_join or after_special else separator(context, text)
        ids = encode(model.bundle, context + space + text)
        differing = (n for n, (a, b) in enumerate(zip(ids, before, strict=False)) if a != b)
        first = next(differing, len(before))
        if max(first, 1) >= len(ids):
            raise GptkitError("The text has no token to score: a first token follows nothing.")
        changes = tuple(fit_edits(self.edits, model.config, len(ids)))
        # A word's end is judged by what the model expects after it, so one more token is scored.
        return Span([*ids, 0] if self._finds_words else ids, first, changes)

    def _rows(self, model: Model, text: _Tokenised, scores: list[Array]) -> list[Cells]:
        if self.by == "row" and not self.grouped:
            first, *rivals = map(_whole, scores)
            for rival in rivals:
                first["correct"] = first["log_prob"] > rival["log_prob"]
                first |= {f"against_{name}": value for name, value in rival.items()}
            return [first]
        [span], [own] = text.spans, scores
        if not span.first:  # the very first token has no score
            own = np.concatenate([own[:1], own])
            own["log_prob"][0] = np.nan
        ids = span.ids[span.first :]
        pieces = [model.tokenizer.token_bytes(token) for token in ids]
        if self.by == "token":
            return _numbered(map(_token, ids, pieces, own["log_prob"].tolist()))
        before = span.ids[: span.first][-words.CHARACTER_BYTES :]
        previous = b"".join(map(model.tokenizer.token_bytes, before))
        scored = words.ScoredText(previous, pieces[:-1], own)
        if self.by == "word":
            return _numbered(scored.words()) or failed("It has no word.")
        return [
            scored.surprisal(start, end) | _total(own[start:end])
            for start, end in pairwise([0, *text.cuts])
        ]


def check_grouping(names: Sequence[object], column: str | None, context: str | None) -> None:
    """Refuse group columns that do not go with the text's and the context's."""
    if names and context is not None:
        raise GptkitError(
            "With --group, a row's context is the rows above it. Leave out --context-column, and "
            "give the context a row of its own."
        )
    if plain(column) in map(plain, names):
        raise GptkitError("--group names the column that tells texts apart, not that of the text.")


def _ends(parts: Sequence[str]) -> Iterator[int]:
    """After each part, how long the text is without the white space at its end."""
    length = end = 0
    for part in parts:
        if part.strip():
            end = length + len(part.rstrip())
        length += len(part)
        yield end


def _numbered(rows: Iterator[Cells]) -> list[Cells]:
    return [{"position": n} | cells for n, cells in enumerate(rows)]


def _total(scores: Array) -> Cells:
    total = total_log_prob(scores)
    return {"log_prob": None if math.isnan(total) else total, "n_tokens": len(scores)}


def _whole(scores: Array) -> Cells:
    return _total(scores) | {
        "perplexity": perplexity(total_log_prob(scores), len(scores)),
        "greedy": bool(scores["greedy"].all()),
    }


def _token(token: int, piece: bytes, log_prob: float) -> Cells:
    return {
        "token": piece.decode(errors="backslashreplace"),
        "token_id": token,
        "log_prob": None if math.isnan(log_prob) else log_prob,
        "surprisal": words.bits(log_prob),
    }
