"""What stands below the frequency study's main figure: the tokens behind it, and its checks."""

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis.figures.frequency import checks_figure
from gptkit.analysis.figures.scatter import scatter_figure
from gptkit.analysis.result import Result
from gptkit.analysis.stats.correlation import Correlation
from gptkit.analysis.stats.decomposition import TRANSFORMS, Agreement, Decomposition
from gptkit.analysis.stats.scatter import Scatter, scatter
from gptkit.analysis.table import Cell, Table
from gptkit.base.arrays import Array


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FrequencyScatter(Result):
    name = "frequency-scatter"
    title = "The length of each token's vector, against its count"
    guide = (
        "Each point is a token, and r says how closely the points follow the least-squares line. "
        "The tokens at the extremes are named, and each title also gives r without the one token "
        "that changes it most. In the lens's panels, what the length of W_U's row predicts has "
        "been subtracted from both axes, so their r is the partial r."
    )

    labels: list[str]  # of every token
    counts: Array  # [vocab]
    norms: Array  # [layers, vocab]
    layer: int | None  # the lens's; None draws W_U alone

    def table(self) -> Table:
        named = {token for points in self._panels.values() for token in points.extremes}
        tokens = sorted(named, key=lambda token: (-self.counts[token], token))
        columns: dict[str, list[Any]] = {
            "token": [self.labels[token] for token in tokens],
            "id": tokens,
            "count": self.counts[tokens].tolist(),
            "length in W_U": self.norms[-1, tokens].tolist(),
        }
        if self.layer:
            columns[f"length at layer {self.layer}"] = self.norms[self.layer - 1, tokens].tolist()
        return Table(list(columns), list(zip(*columns.values(), strict=True)))

    def _numbers(self) -> dict[str, Any]:
        panels = [
            {
                "layer": layer,
                "transform": transform,
                "r": points.r,
                "most_influential_id": points.influential,
                "r_without_it": points.r_without,
                "named_ids": points.extremes,
            }
            for (layer, transform), points in self._panels.items()
        ]
        return {"panels": panels}

    def _draw(self) -> Figure:
        return scatter_figure(self.title, self._panels, self.labels)

    @cached_property
    def _panels(self) -> dict[tuple[int | None, str], Scatter]:
        own = self.norms[-1]
        scaled = {name: transform.apply(self.counts) for name, transform in TRANSFORMS.items()}
        panels: dict[tuple[int | None, str], Scatter] = {
            (None, name): scatter(frequency, own) for name, frequency in scaled.items()
        }
        if self.layer:
            for name, frequency in scaled.items():
                panels[self.layer, name] = scatter(frequency, self.norms[self.layer - 1], own)
        return panels


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FrequencyChecks(Result):
    name = "frequency-checks"
    title = "How far the signs can be trusted"
    guide = (
        "A few common tokens can sway r, so it is taken three ways: with raw counts, with log "
        "counts and with ranks. A layer's point is filled, and its sign is claimed, only where all "
        "three 95% intervals lie on the same side of zero. A bar that stays inside the grey band "
        "could be chance."
    )

    agreement: Agreement
    transform: str

    def table(self) -> Table:
        other = TRANSFORMS[self.transform].other
        own, checks = (_by_name(self.agreement.by(name)) for name in (self.transform, other))
        rows: list[tuple[Cell, ...]] = [
            (name, *(astuple(found) if found else (None,) * 4), check.r if check else None)
            for (name, found), check in zip(own.items(), checks.values(), strict=True)
        ]
        header = "correlation", "Pearson r", "95% low", "95% high", "Spearman r", f"r by {other}"
        return Table(header, rows)

    def _numbers(self) -> dict[str, Any]:
        by_transform = {name: _correlations(self.agreement.by(name)) for name in TRANSFORMS}
        return {
            **by_transform[self.transform],
            "by_transform": by_transform,
            "static_verdict": self.agreement.static,
            "partial_verdict": self.agreement.partial,
        }

    def _draw(self) -> Figure:
        return checks_figure(self.title, self.agreement, self.transform)


def most_disputed_layer(agreement: Agreement) -> int | None:
    """Where raw and log counts give partial correlations that lie furthest apart, if anywhere."""
    pairs = zip(agreement.by_count.partial, agreement.by_log.partial, strict=True)
    gaps = [abs(raw.r - log.r) if raw and log else -1 for raw, log in pairs]
    return int(np.argmax(gaps)) + 1 if max(gaps) >= 0 else None


def _by_name(parts: Decomposition) -> dict[str, Correlation | None]:
    return {
        "static, trained": parts.static,
        **{f"static, seed {seed}": found for seed, found in enumerate(parts.initial)},
        **{f"partial, layer {layer}": found for layer, found in enumerate(parts.partial, 1)},
    }


def _correlations(parts: Decomposition) -> dict[str, Any]:
    static = {key: values[0] for key, values in _columns("static", [parts.static]).items()}
    return static | _columns("init", parts.initial) | _columns("partial", parts.partial)


def _columns(name: str, values: list[Correlation | None]) -> dict[str, list[Any]]:
    return {
        f"{name}_r": [found and found.r for found in values],
        f"{name}_interval": [found and [found.low, found.high] for found in values],
        f"{name}_spearman": [found and found.spearman for found in values],
    }
