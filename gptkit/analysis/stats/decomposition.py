"""Split the link between vectors' lengths and frequency into W_U's part and the layers'.

A few common tokens can sway a correlation, so a sign is claimed only where raw counts, log counts
and ranks agree on it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from gptkit.analysis.stats.correlation import Correlation, chance_band, correlation, slopes, widened
from gptkit.analysis.stats.jackknife import margin
from gptkit.analysis.stats.probes import Probes
from gptkit.base.arrays import Array


@dataclass(frozen=True)
class Transform:
    """A way to turn counts into the frequencies that are correlated."""

    apply: Callable[[Array], Array]
    formula: str
    plural: str  # as it is called in a sentence
    other: str  # the transform that checks it


TRANSFORMS = {
    "count": Transform(np.asarray, "count", "raw counts", other="log"),
    "log": Transform(np.log1p, "log(1 + count)", "log counts", other="count"),
}


@dataclass(frozen=True)
class Decomposition:
    """None is a correlation that is undefined."""

    static: Correlation | None  # r(‖W_U[k]‖, frequency)
    initial: list[Correlation | None]  # the same, for each fresh initialisation
    partial: list[Correlation | None]  # from layer 1: r(‖v[l,k]‖, frequency, given ‖W_U[k]‖)
    chance: float  # the size of r that chance stays within, 95 times in 100


def decompose(
    frequency: Array,
    head: Array,
    lens_norms: Array,
    fresh_norms: Sequence[Array],
    probes: Sequence[Probes],
    without_each: Callable[[Array], Array] | None,
) -> Decomposition:
    """Frequency and each of `fresh_norms` are [vocab]. `lens_norms` is [layers, vocab].

    The last layer's norms are those of `head` itself, so nothing of them is left to correlate. The
    others come from `probes`. Counts from samples have `without_each`, from `leave_one_out`.
    """

    def measured(norms: Array, given: Array | None, layer: Probes | None) -> Correlation | None:
        if (found := correlation(norms, frequency, given)) is None:
            return None
        by_norm, by_frequency = slopes(norms, frequency, given)
        windows = margin(layer.influences(head, norms, by_norm)) if layer else 0
        counts = margin(without_each(by_frequency)) if without_each else 0
        return widened(found, windows, counts)

    *carried, own = lens_norms
    partial = [measured(norms, own, layer) for norms, layer in zip(carried, probes, strict=True)]
    return Decomposition(
        static=measured(own, None, None),
        initial=[correlation(norms, frequency) for norms in fresh_norms],
        partial=[*partial, None],
        chance=chance_band(len(frequency)),
    )


class Verdict(StrEnum):
    """Which tokens have the longer vectors."""

    RARE = "rare"
    COMMON = "common"
    UNCLEAR = "unclear"  # none of the three can be told from zero
    DISPUTED = "disputed"  # they differ


_BY_SIGN = {-1: Verdict.RARE, 0: Verdict.UNCLEAR, 1: Verdict.COMMON}


@dataclass(frozen=True)
class Agreement:
    """One decomposition by each transform. Ranks are the same in both."""

    by_count: Decomposition
    by_log: Decomposition

    def by(self, transform: str) -> Decomposition:
        return self.by_log if transform == "log" else self.by_count

    @property
    def static(self) -> Verdict | None:
        return _verdict(self.by_count.static, self.by_log.static)

    @property
    def partial(self) -> list[Verdict | None]:
        return list(map(_verdict, self.by_count.partial, self.by_log.partial))

    def layers(self, verdict: Verdict) -> list[int]:
        return [layer for layer, found in enumerate(self.partial, 1) if found is verdict]


def _verdict(by_count: Correlation | None, by_log: Correlation | None) -> Verdict | None:
    if by_count is None or by_log is None:
        return None
    # Ranks have no interval of their own. They take the logs', since neither is skewed.
    signs = {by_count.sign, by_log.sign, by_log.spearman_sign}
    return _BY_SIGN[signs.pop()] if len(signs) == 1 else Verdict.DISPUTED
