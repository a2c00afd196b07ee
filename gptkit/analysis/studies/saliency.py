"""Which tokens of a prompt made the model say this?"""

from collections.abc import Set
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis import cost
from gptkit.analysis.asked import Asked
from gptkit.analysis.figures.tokens import saliency_figure
from gptkit.analysis.labels import shorten
from gptkit.analysis.measure.integrated_gradients import (
    Objective,
    integrated_gradients,
    log_probability,
)
from gptkit.analysis.origin import ModelLike, as_model
from gptkit.analysis.pairs import UTF8
from gptkit.analysis.result import Result
from gptkit.analysis.spans import text_spans
from gptkit.analysis.table import Table
from gptkit.analysis.task import EncodedTask, Work, encode_task
from gptkit.base.arrays import Array
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.runtime.gradients import check_tape_size
from gptkit.runtime.metric import LogitDifference

MAX_TOKENS = 512
MAX_STEPS = 2000

_USUAL_STEPS = 200  # for the estimate of the cost


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Saliency(Result):
    name = "saliency"
    title = "Saliency"
    template = "saliency.html"
    guide = (
        "Indigo tokens push the model toward the answer, and orange ones away from it. The scores "
        "are integrated gradients: they share out the change in the output, from a baseline that "
        "says nothing to this prompt. Point at a token, or move with the arrow keys, for its "
        "score. Tokens that share a character are shaded together."
    )

    token_ids: list[int]
    tokens: list[str]  # their labels
    answer: str
    foil: str | None
    metric: str  # what is measured: "log-probability", "logit difference" and so on
    value: float  # the metric after the prompt
    baseline: float  # and after the baseline
    scores: Array  # [tokens]: they add up to `value - baseline`
    steps: int  # the points on the path that this took
    _pieces: list[bytes]

    def table(self) -> Table:
        """The tokens, the strongest first."""
        order = np.argsort(-np.abs(self.scores), kind="stable").tolist()
        rows = [(n, self.tokens[n], float(self.scores[n])) for n in order]
        return Table(("position", "token", "score"), rows)

    def spans(self) -> list[tuple[str, float]]:
        """Internal: the text in spans, each with the sum of its tokens' scores."""
        texts, counts = zip(*text_spans(self._pieces), strict=True)
        sums = np.add.reduceat(self.scores, [0, *accumulate(counts[:-1])])
        return list(zip(texts, sums.tolist(), strict=True))

    @property
    def largest(self) -> float:
        """Internal: the score that gets the full shade."""
        return max(abs(score) for _, score in self.spans()) or 1.0

    def _numbers(self) -> dict[str, Any]:
        plain = "token_ids", "tokens", "answer", "foil", "metric", "value", "baseline", "steps"
        return {name: getattr(self, name) for name in plain} | {"scores": self.scores.tolist()}

    def _draw(self) -> Figure:
        return saliency_figure(self._heading, self.tokens, self.scores)

    def _view_data(self) -> dict[str, Any]:
        return {
            "spans": text_spans(self._pieces),
            "tokens": list(zip(self.tokens, self.scores.tolist(), strict=True)),
            "largest": self.largest,
            "caption": self._caption,
        }


def saliency(
    prompt: str,
    model: ModelLike = DEFAULT_MODEL,
    *,
    answer: str | Set[str] | None = None,
    foil: str | Set[str] | None = None,
) -> Saliency:
    """Score each token of `prompt` for its part in what comes next, by integrated gradients.

    The scores share out the log-probability of `answer`, by default the likeliest next token. With
    a `foil`, it is the answer's logit less the foil's, or for sets of tokens their probabilities.
    """
    asked = Asked.of([prompt], None, answer, foil, None, UTF8)
    loaded = as_model(model)
    task = encode_task(loaded, asked, "saliency", MAX_TOKENS, _work)
    ids = task.clean[0]
    cost.check_cost(task.flops, f"These {len(ids):,} tokens", "Shorten the prompt.")
    check_tape_size(loaded.config, len(ids), np.float64)

    metric, objective, floor = _objective(task, foil is not None)
    found = integrated_gradients(loaded, ids, objective, floor, MAX_STEPS)
    answer_label = task.answers[0].label(loaded)
    foil_label = None if foil is None else task.foils[0].label(loaded)
    of = answer_label if foil is None else f"{answer_label} over {foil_label}"
    summary = (
        f"The {metric} of {of} is {found.end:+z.3f} after the prompt, and {found.start:+z.3f} "
        f"after the baseline. The scores add up to {found.parts.sum():+z.3f}."
    )
    return Saliency(
        **asked.provenance("saliency", model, loaded),
        notes=(summary, *task.notes),
        token_ids=ids,
        tokens=task.tokens(0),
        answer=answer_label,
        foil=foil_label,
        metric=metric,
        value=found.end,
        baseline=found.start,
        scores=found.parts + 0.0,  # never -0.0
        steps=found.steps,
        _caption=" over ".join(shorten(label) for label in (answer_label, foil_label) if label),
        _pieces=[loaded.tokenizer.token_bytes(token) for token in ids],
    )


def _work(length: int, _first: int) -> Work:
    """A step goes forward and back, in float64, which counts twice."""
    return Work(tokens=4 * _USUAL_STEPS * length, readings=2 * _USUAL_STEPS)


def _objective(task: EncodedTask, has_foil: bool) -> tuple[str, Objective, float]:
    """The metric's name, the metric with its gradient, and the least change in it that counts."""
    if not has_foil:
        model = task.model
        head = model.bundle.weights()[model.config.unembedding]
        objective = log_probability(head, task.answers[0].ids)
        return "log-probability", objective, LogitDifference.least_gap

    def difference(normed: Array) -> tuple[Array, Array]:
        prompts = [0] * len(normed)
        return task.metric(normed, prompts), task.metric.gradient(normed, prompts)

    return task.metric.name, difference, task.metric.least_gap
