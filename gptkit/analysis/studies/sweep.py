"""What patching gives: a grid with a cell for each part that was replaced."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis.figures.grid import LAYER_AXIS, Grid, Key, Measure
from gptkit.analysis.figures.parts import STRONGEST, PartGrid, parts_figure
from gptkit.analysis.grid import GridResult, cells
from gptkit.analysis.measure.sweeps import BY_HEAD, Swept
from gptkit.analysis.table import Cell, Table
from gptkit.analysis.task import EncodedTask, spread
from gptkit.base.arrays import Array

_LEAST_ROWS = 32
_PARTS = {
    "residual": "the residual stream",
    "attention": "attention outputs",
    "mlp": "MLP outputs",
    "heads": "heads",
    "queries": "queries",
    "keys": "keys",
    "values": "values",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Sweep(GridResult):
    """A grid is [layers, heads] or [layers, positions]. Only the residual stream has a layer
    more than there are blocks."""

    name = "patch"
    title = "Activation patching"
    template = "sweep.html"
    guide = (
        "Each cell is a run in which one part of the model is replaced. A patch takes it from the "
        "clean prompt into the corrupted one, and the cell shows how much of the clean preference "
        "for the answer over the foil comes back. An ablation removes it from the clean prompt, "
        "and the cell shows how much is lost. 0 is none and 1 is all; orange parts work against "
        "the answer."
    )

    target: str
    ablate: str | None
    to: list[str]
    metric: str  # "logit difference", or "probability difference" for sets of tokens
    tokens: list[str]  # of the longest prompt, if by position: `␣Mary→␣John` where a pair differs
    each: Swept  # for each prompt
    _task: dict[str, Any]

    @classmethod
    def of(
        cls,
        task: EncodedTask,
        swept: Swept,
        target: str,
        ablate: str | None,
        to: list[str],
        **source: Any,
    ) -> "Sweep":
        ends = swept.clean, swept.corrupted
        notes = [task.summary(*ends), *task.cautions(*ends)]
        if ablate == "mean":
            side = "corrupted prompts" if task.corrupted else "prompts"
            notes.append(f"Means are over the {side}, at each distance from their ends.")
        longest, tokens = int(np.argmax(list(map(len, task.clean)))), []
        if target not in BY_HEAD:
            tokens = (replace(task, corrupted=[]) if ablate else task).tokens(longest)
            if len(task) > 1:
                notes.append(
                    f"Prompts are lined up at their ends. Labels are from no. {longest + 1}."
                )
        how = f"{ablate.capitalize()} ablation of" if ablate else "Patching"
        what = f"paths to {', '.join(to[:4])}{'…' * (len(to) > 4)}" if to else _PARTS[target]
        return cls(
            **source,
            notes=tuple(notes),
            target=target,
            ablate=ablate,
            to=to,
            metric=task.metric.name,
            tokens=tokens,
            each=swept,
            _task=task.numbers(),
            _caption=f"{how} {what}: {task.caption}",
        )

    @property
    def clean(self) -> float:
        """The mean of the metric, at the last position of the clean prompts."""
        return float(self.each.clean.mean())

    @property
    def corrupted(self) -> float | None:
        """The same of the corrupted prompts. An ablation has none."""
        return None if self.each.corrupted is None else float(self.each.corrupted.mean())

    @property
    def patched(self) -> Array:
        """The grid of that mean after each patch."""
        mean: Array = self.each.patched.mean(0)
        return mean

    @property
    def shares(self) -> Array:
        """[prompts, grid]: each prompt's change, as a share of the mean effect."""
        each = self.each
        start, end = (each.clean, 0) if each.corrupted is None else (each.corrupted, each.clean)
        shares: Array = (each.patched - start[:, None, None]) / np.mean(end - start) + 0.0
        return shares

    @property
    def recovered(self) -> Array:
        """The grid of mean shares of the effect: recovered by a patch, or lost to an ablation."""
        mean: Array = self.shares.mean(0)
        return mean

    @property
    def spread(self) -> Array | None:
        """The grid of their standard deviations, if there are several prompts."""
        return spread(self.shares)

    def table(self) -> Table:
        """The patches, the strongest first."""
        grids = {self.metric: self.patched, self._measure: self.recovered}
        grids |= {} if (deviations := self.spread) is None else {"SD": deviations}
        place = ("position", "token") if self.tokens else ("head",)
        rows: list[list[Cell]] = [
            [*at, *self.tokens[at[1] : at[1] + 1], *(float(grid[at]) for grid in grids.values())]
            for at in self._order()
        ]
        return Table(("layer" if self.target == "residual" else "block", *place, *grids), rows)

    @property
    def _heading(self) -> str:
        return self._caption

    @property
    def _measure(self) -> str:
        return "lost" if self.ablate else "recovered"

    def _order(self) -> list[tuple[int, ...]]:
        strength = np.abs(self.recovered)
        return sorted(np.ndindex(strength.shape), key=lambda at: -strength[at])

    def _numbers(self) -> dict[str, Any]:
        deviations, corrupted = self.spread, self.each.corrupted
        metric = self.metric.replace(" ", "_")
        task = self._task
        if self._is_live and not self.ablate:  # one pair, which needs no lists
            task = task | {name: task[name][0] for name in ("clean_ids", "corrupted_ids")}
            task |= {"answer": task["answers"][0], "foil": task["foils"][0]}
        return {
            "target": self.target,
            "ablate": self.ablate,
            "to": self.to,
            **task,
            **({"tokens": self.tokens} if self.tokens else {}),
            f"clean_{metric}": self.clean,
            f"corrupted_{metric}": self.corrupted,
            "clean_by_prompt": self.each.clean.tolist(),
            "corrupted_by_prompt": None if corrupted is None else corrupted.tolist(),
            metric: self.patched.tolist(),
            self._measure: self.recovered.tolist(),
            "spread": None if deviations is None else deviations.tolist(),
        }

    @property
    def _is_live(self) -> bool:
        """Whether its page is a live grid. Several prompts get the figure, to show their spread."""
        return self.target == "residual" and len(self.each.clean) == 1

    def _grid(self) -> Grid:
        recovered = self.recovered
        shares = cells(lambda share: f"{share:z.2f}" if abs(share) >= 0.005 else "", recovered)
        differences = cells("{:+z.2f}".format, self.patched)
        key = Key(f"Share {self._measure}", [(f"{x:g}", x) for x in (-1, -0.5, 0, 0.5, 1)])
        return Grid(
            self.tokens,
            range(len(recovered)),
            [
                Measure(f"share {self._measure}", shares, recovered, key),
                Measure(self.metric, differences, recovered, key),
            ],
            {self._measure: cells("{:z.3f}".format, recovered), self.metric: differences},
        )

    def _draw(self) -> Figure:
        shares, order = self.shares, self._order()[:STRONGEST]
        layers = LAYER_AXIS if self.target == "residual" else "Block"
        if self.tokens:
            # Early positions in which nothing happens are the first to go.
            first = max(0, min(int(shares.any((0, 1)).argmax()), len(self.tokens) - _LEAST_ROWS))
            rows = [f"{token} {n}" for n, token in enumerate(self.tokens)]
            parts = PartGrid(shares[..., first:], rows[first:], layers, "Position")
            names = [f"{layers.split()[0]} {layer} at {n} {self.tokens[n]}" for layer, n in order]
        else:
            parts = PartGrid(shares, list(map(str, range(shares.shape[2]))), layers, "Head")
            names = [f"{layer}.{head}" for layer, head in order]
        strongest = np.stack([shares[:, layer, n] for layer, n in order], axis=1)
        return parts_figure(self._caption, f"Share {self._measure}", parts, names, strongest)
