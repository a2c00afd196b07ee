"""Activation patching: which states carry the difference between two prompts to the answer?"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis.figures.grid import Grid, Measure, patch_figure
from gptkit.analysis.grid import GridResult, cells
from gptkit.analysis.labels import shorten
from gptkit.analysis.measure import sweeps
from gptkit.analysis.origin import ModelLike, as_model
from gptkit.analysis.pairs import UTF8, Data, PairColumns
from gptkit.analysis.studies.sweep import Sweep
from gptkit.analysis.table import Table
from gptkit.analysis.task import Asked, Texts, encode_task, listed
from gptkit.base.arrays import Array
from gptkit.base.checks import check_choice
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.base.errors import GptkitError

MAX_TOKENS = 128


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Patch(GridResult):
    """The residual stream of one pair. Anything else is a `Sweep`."""

    name = "patch"
    title = "Activation patching"
    guide = (
        "Each cell is a run of the corrupted prompt in which one state, at that layer and "
        "position, is taken from the clean prompt. It shows how much of the clean prompt's "
        "preference for the answer over the foil comes back: 0 is none of it, and 1 is all. "
        "Shaded cells trace the path along which the prompts' difference reaches the last position."
    )

    clean_ids: list[int]
    corrupted_ids: list[int]
    tokens: list[str]  # `␣Mary→␣John` where a corrupted token is patched with another
    answer: str
    foil: str
    clean: float  # the answer's logit less the foil's, at the last position
    corrupted: float  # the same, in the corrupted prompt
    patched: Array  # the same after each patch: [layers + 1, tokens]

    @property
    def recovered(self) -> Array:
        """[layers + 1, tokens]: 0 is as the corrupted prompt, and 1 as the clean one."""
        return (self.patched - self.corrupted) / (self.clean - self.corrupted) + 0.0  # never -0.0

    def table(self) -> Table:
        """The patches, the strongest first."""
        recovered = self.recovered
        rows = [
            (*at, self.tokens[at[1]], float(self.patched[at]), float(recovered[at]))
            for at in sorted(np.ndindex(recovered.shape), key=lambda at: -abs(recovered[at]))
        ]
        return Table(("layer", "position", "token", "logit difference", "recovered"), rows)

    def _numbers(self) -> dict[str, Any]:
        return {
            "clean_ids": self.clean_ids,
            "corrupted_ids": self.corrupted_ids,
            "tokens": self.tokens,
            "answer": self.answer,
            "foil": self.foil,
            "clean_logit_difference": self.clean,
            "corrupted_logit_difference": self.corrupted,
            "logit_difference": self.patched.tolist(),
            "recovered": self.recovered.tolist(),
        }

    def _grid(self) -> Grid:
        recovered = self.recovered
        shares = cells(lambda share: f"{share:z.2f}" if abs(share) >= 0.005 else "", recovered)
        differences = cells("{:+z.2f}".format, self.patched)
        return Grid(
            self.tokens,
            range(len(recovered)),
            [
                Measure("share recovered", shares, recovered),
                Measure("logit difference", differences, recovered),
            ],
            {"recovered": cells("{:z.3f}".format, recovered), "logit difference": differences},
        )

    def _draw(self) -> Figure:
        first = int(np.argmax(np.not_equal(self.clean_ids, self.corrupted_ids)))
        title = f"{self.title}: {shorten(self.answer)} over {shorten(self.foil)}"
        return patch_figure(title, self._grid(), first)


def patch(
    clean: Texts = None,
    corrupted: Texts = None,
    model: ModelLike = DEFAULT_MODEL,
    *,
    answer: Texts = None,
    foil: Texts = None,
    pairs: Data = None,
    clean_column: str | None = None,
    corrupted_column: str | None = None,
    answer_column: str | None = None,
    foil_column: str | None = None,
    encoding: str = UTF8,
    target: str | None = None,
    ablate: str | None = None,
    to: Texts = None,
) -> Patch | Sweep:
    """Put each part of `clean` into `corrupted` in turn, and read `answer`'s logit less `foil`'s.

    By default these are the likeliest next tokens after `clean` and after `corrupted`. Each of the
    four may be a list, or a column of the table `pairs`: a file or data in memory, as for
    `gptkit.datasets`. `*_column` name other columns than `clean`, `corrupted`, `answer` and `foil`.

    `target` is "residual" (the default), "attention", "mlp", "heads", "queries", "keys" or
    "values". `ablate` ("zero" or "mean") removes each part from `clean` instead. With `to`, such
    as "9.6.q" or "logits", only those inputs see a head's change.
    """
    receivers = [] if to is None else listed("to", to)
    default = "heads" if receivers else "residual"
    kind = check_choice("target", default if target is None else target, sweeps.TARGETS)
    if receivers and kind != "heads":
        raise GptkitError(f"Paths lead from heads, so --to does not go with --target {kind}.")
    columns = PairColumns(clean_column, corrupted_column, answer_column, foil_column)
    asked = Asked.of(clean, corrupted, answer, foil, pairs, encoding, columns)
    if ablate is None:
        asked.check_twins("Patching")
    else:
        check_choice("ablate", ablate, sweeps.ABLATIONS)
        asked = replace(asked, corrupted=[]) if asked.corrupted == asked.clean else asked
        if ablate == "mean" and not asked.corrupted and len(asked.clean) == 1:
            raise GptkitError("A mean over one prompt is that prompt. Give several, or a pair.")
    loaded = as_model(model)
    inputs = sweeps.read_receivers(loaded.config, receivers)

    def passes(length: int, first: int) -> float:
        return sweeps.passes(loaded.config, kind, length, 0 if ablate else first)

    task = encode_task(loaded, asked, "patching", MAX_TOKENS, passes)
    swept = sweeps.sweep(task, kind, ablate, inputs)
    source = asked.provenance("patch", model, loaded, target=target, ablate=ablate, to=receivers)
    if len(task) > 1 or kind != "residual" or swept.corrupted is None:
        return Sweep.of(task, swept, kind, ablate, receivers, **source)
    return Patch(
        **source,
        notes=(task.summary(swept.clean, swept.corrupted), *task.notes),
        clean_ids=task.clean[0],
        corrupted_ids=task.corrupted[0],
        tokens=task.tokens(0),
        answer=task.labels[0][0],
        foil=task.labels[1][0],
        clean=float(swept.clean[0]),
        corrupted=float(swept.corrupted[0]),
        patched=swept.patched[0],
    )
