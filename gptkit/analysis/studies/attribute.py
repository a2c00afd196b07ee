"""Direct logit attribution: which heads and MLPs write the answer themselves?"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis.answers import Answers
from gptkit.analysis.asked import Asked, Texts
from gptkit.analysis.figures.parts import STRONGEST, PartGrid, parts_figure
from gptkit.analysis.measure.attribution import Shares, direct_shares
from gptkit.analysis.origin import ModelLike, as_model
from gptkit.analysis.pairs import UTF8, Data, PairColumns
from gptkit.analysis.result import Result
from gptkit.analysis.table import Table
from gptkit.analysis.task import Work, encode_task, spread, spreads
from gptkit.base.arrays import Array
from gptkit.base.defaults import DEFAULT_MODEL

MAX_TOKENS = 2048


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Attribution(Result):
    """All is in logits, or in probability for sets of tokens, and is a mean over the prompts.
    `each` has every prompt's own."""

    name = "attribute"
    title = "Direct attribution"
    guide = (
        "The last token's state is the sum of what the embeddings, each head and each MLP wrote. "
        "This is how far each of them moves the answer above the foil; orange parts "
        "favour the foil. Head 9.6 is head 6 of block 9. A part that acts only through later "
        "parts shows nothing here: patching finds those."
    )

    metric: str  # "logit difference", or "probability difference" for sets of tokens
    each: Shares
    _task: dict[str, Any]

    @property
    def heads(self) -> Array:
        """[layers, heads]"""
        mean: Array = self.each.heads.mean(0)
        return mean

    @property
    def mlps(self) -> Array:
        """[layers]"""
        mean: Array = self.each.mlps.mean(0)
        return mean

    @property
    def embeddings(self) -> float:
        """What the token and position embeddings write."""
        return float(self.each.embeddings.mean())

    @property
    def biases(self) -> float:
        """Of the attention layers' outputs, and of the last norm."""
        return float(self.each.biases.mean())

    @property
    def total(self) -> float:
        """The model's own difference, which the four above add up to."""
        return float(self.each.total.mean())

    def table(self) -> Table:
        """The parts, the strongest first."""
        names, values = self._parts()
        columns = {"part": names, self.metric: values.mean(0).tolist()}
        columns |= {} if (deviations := spread(values)) is None else {"SD": deviations.tolist()}
        return Table(tuple(columns), list(zip(*columns.values(), strict=True)))

    def _parts(self) -> tuple[list[str], Array]:
        """Names, and values [prompts, parts], the strongest first."""
        each, (layers, heads) = self.each, self.heads.shape
        # A spreadsheet would read a bare 10.10 as the number 10.1.
        names = [f"head {layer}.{head}" for layer, head in np.ndindex(layers, heads)]
        names += [*(f"MLP {layer}" for layer in range(layers)), "embeddings", "biases"]
        flat = each.heads.reshape(len(each.heads), -1)
        values = np.column_stack([flat, each.mlps, each.embeddings, each.biases])
        order = np.argsort(-np.abs(values.mean(0)), kind="stable")
        return [names[n] for n in order], values[:, order]

    def _numbers(self) -> dict[str, Any]:
        parts = vars(self.each)
        return {
            **self._task,
            **{name: values.mean(0).tolist() for name, values in parts.items()},
            "total_by_prompt": self.each.total.tolist(),
            "spread": spreads(**parts),
        }

    def _draw(self) -> Figure:
        each, (names, values) = self.each, self._parts()
        grid = np.concatenate([each.heads, each.mlps[..., None]], axis=-1)
        parts = PartGrid(grid, [*map(str, range(each.heads.shape[2])), "MLP"], "Block", "Head")
        title = f"{self._heading}, {self.total:+z.2f} in all"
        strongest = names[:STRONGEST], values[:, :STRONGEST]
        return parts_figure(title, self.metric.capitalize(), parts, *strongest)


def attribute(
    texts: Texts = None,
    model: ModelLike = DEFAULT_MODEL,
    *,
    answer: Answers = None,
    foil: Answers = None,
    pairs: Data = None,
    clean_column: str | None = None,
    answer_column: str | None = None,
    foil_column: str | None = None,
    encoding: str = UTF8,
) -> Attribution:
    """Split `answer`'s logit less `foil`'s, after each text, among the parts that wrote it.

    By default these are the likeliest next token, and the likeliest other one. Each of the three
    may be a list, or a column of the table `pairs`, where the texts are `clean`. The table is
    a file or data in memory, as for `gptkit.datasets`; `*_column` name other columns of it.
    Sets of tokens are as for `patch`.
    """
    columns = PairColumns(clean_column, None, answer_column, foil_column)
    asked = replace(Asked.of(texts, None, answer, foil, pairs, encoding, columns), corrupted=[])
    loaded = as_model(model)
    task = encode_task(loaded, asked, "attribution", MAX_TOKENS, lambda length, _: Work(length, 4))
    shares = direct_shares(task)
    return Attribution(
        **asked.provenance("attribute", model, loaded),
        notes=(task.summary(shares.total), *task.notes),
        metric=task.metric.name,
        each=shares,
        _task=task.numbers(),
        _caption=task.caption,
    )
