"""Log-probabilities by row, by word or by token."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from gptkit.architecture.config import Config
from gptkit.base.arrays import Array
from gptkit.base.checks import check_choice
from gptkit.base.errors import GptkitError
from gptkit.datasets.formats.rows import Cells
from gptkit.datasets.jobs import words
from gptkit.datasets.jobs.job import ROW, Part, TableJob, check_filled, failed, failure
from gptkit.datasets.jobs.joining import separator
from gptkit.runtime.edits import Edits, fit_edits
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import document_ids, typed_ids
from gptkit.runtime.scoring.passes import Span
from gptkit.runtime.scoring.scorer import Scorer, perplexity, total_log_prob
from gptkit.runtime.scoring.windows import checked_stride

_BY_ROW = {"log_prob": "double", "n_tokens": "int64", "perplexity": "double", "greedy": "bool"}
_PLACE = {ROW: "int64", "position": "int64"}
_COLUMNS = {
    "row": _BY_ROW,
    "word": _PLACE | {"word": "string", "surprisal": "double", "surprisal_uncorrected": "double"},
    "token": _PLACE
    | {"token": "string", "token_id": "int64", "log_prob": "double", "surprisal": "double"},
}


@dataclass(frozen=True)
class ScoreJob(TableJob):
    """A row's texts are the text, then its rival if `paired`, then its context if there is one."""

    by: str = "row"
    paired: bool = False
    start_token: bool = True
    stride: int | None = None
    exact_join: bool = False
    edits: Edits = ()

    verb = "Scoring"

    def __post_init__(self) -> None:
        check_choice("by", self.by, _COLUMNS)
        if self.paired and self.by != "row":
            raise GptkitError(f"--against compares whole rows. Leave it out, or --by {self.by}.")

    def check(self, config: Config) -> None:
        checked_stride(self.stride, config.n_positions)

    def columns(self) -> dict[str, str]:
        rival = {f"against_{name}": kind for name, kind in _BY_ROW.items()} | {"correct": "bool"}
        return _COLUMNS[self.by] | (rival if self.paired else {})

    def prepare(self, model: Model, *texts: str) -> list[Span]:
        count = 1 + self.paired
        return [self._span(model, check_filled(text), *texts[count:]) for text in texts[:count]]

    def compute(self, model: Model, ready: dict[int, Any], part: Part) -> dict[int, list[Cells]]:
        spans = [span for own in ready.values() for span in own]
        sets = words.token_sets(model.bundle) if self.by == "word" else None
        scores = iter(Scorer(model.backend, self.stride, sets=sets).score(spans))
        outputs = {}
        for number, own in ready.items():
            found = [next(scores) for _ in own]
            finite = all(np.isfinite(each["log_prob"]).all() for each in found)
            if problem := failure((change for span in own for change in span.changes), finite):
                outputs[number] = problem
                continue
            outputs[number] = rows = self._rows(model, own[0], found)
            scored = found[0][:-1] if self.by == "word" else found[0]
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

    def _span(self, model: Model, text: str, context: str = "") -> Span:
        """The two are tokenised as one text, in which a token that spans the join is the text's."""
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
        return Span([*ids, 0] if self.by == "word" else ids, first, changes)

    def _rows(self, model: Model, span: Span, scores: list[Array]) -> list[Cells]:
        if self.by == "row":
            first, *rivals = map(_whole, scores)
            for rival in rivals:
                first["correct"] = first["log_prob"] > rival["log_prob"]
                first |= {f"against_{name}": value for name, value in rival.items()}
            return [first]
        own, ids = scores[0], span.ids[span.first :]
        if not span.first:  # the very first token has no score
            own = np.concatenate([own[:1], own])
            own["log_prob"][0] = np.nan
        pieces = [model.tokenizer.token_bytes(token) for token in ids]
        if self.by == "word":
            before = span.ids[: span.first][-words.CHARACTER_BYTES :]
            previous = b"".join(map(model.tokenizer.token_bytes, before))
            rows = list(words.surprisals(previous, pieces[:-1], own))
        else:
            rows = list(map(_token, ids, pieces, own["log_prob"].tolist()))
        if not rows:
            return failed("It has no word.")
        return [{"position": n} | cells for n, cells in enumerate(rows)]


def _whole(scores: Array) -> Cells:
    total, count = total_log_prob(scores), len(scores)
    return {
        "log_prob": total,
        "n_tokens": count,
        "perplexity": perplexity(total, count),
        "greedy": bool(scores["greedy"].all()),
    }


def _token(token: int, piece: bytes, log_prob: float) -> Cells:
    return {
        "token": piece.decode(errors="backslashreplace"),
        "token_id": token,
        "log_prob": None if math.isnan(log_prob) else log_prob,
        "surprisal": words.bits(log_prob),
    }
