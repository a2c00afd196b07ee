"""Correlations across tokens, with their 95% intervals."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gptkit.base.arrays import Array

MIN_TOKENS = 5

_Z_95 = 1.959964  # the normal distribution's 97.5th percentile
_BELOW_ONE = math.nextafter(1, 0)
_NO_VARIATION = 1e-6  # of a variable's own size: all that float32 can resolve


@dataclass(frozen=True)
class Correlation:
    """Pearson's r with its 95% interval by Fisher's z, and Spearman's r."""

    r: float
    low: float
    high: float
    spearman: float | None

    @property
    def sign(self) -> int:
        """-1 or 1, or 0 if the interval holds zero."""
        return (self.low > 0) - (self.high < 0)

    @property
    def spearman_sign(self) -> int:
        """The same for Spearman's r, whose interval is taken to be as wide, in Fisher's z."""
        margin = _add(self.high, -self.r) if abs(self.r) < 1 else 0
        spearman = self.spearman or 0
        return (spearman > margin) - (spearman < -margin)


def correlation(x: Array, y: Array, given: Array | None = None) -> Correlation | None:
    """Of x and y, each [n], with `given` regressed out of both. None if either then is constant."""
    r = pearson(x, y, given)
    if r is None:
        return None
    spearman = pearson(_ranks(x), _ranks(y), None if given is None else _ranks(given))
    spread = chance_band(len(x) - (given is not None))
    # This is tanh(atanh(r) ± atanh(spread)), in a form that also holds at r = ±1.
    return Correlation(r, _add(r, -spread), _add(r, spread), spearman)


def widened(found: Correlation, *margins: float) -> Correlation:
    """With further independent errors, each given as half of the 95% interval that it makes."""
    r = found.r
    if abs(r) == 1:
        return found
    own = math.atanh(min(_add(found.high, -r), _BELOW_ONE))
    in_z = math.hypot(own, *(margin / (1 - r * r) for margin in margins))
    return replace(found, low=_add(r, -math.tanh(in_z)), high=_add(r, math.tanh(in_z)))


def slopes(x: Array, y: Array, given: Array | None = None) -> tuple[Array, Array]:
    """The derivatives of Pearson's r with respect to x and to y, each [n]."""
    a, b = residual(x, given), residual(y, given)
    scale = np.linalg.norm(a) * np.linalg.norm(b)
    return (b - a * (a @ b) / (a @ a)) / scale, (a - b * (a @ b) / (b @ b)) / scale


def chance_band(n: int) -> float:
    """The size of r that unrelated variables over n tokens stay within, 95 times in 100."""
    return math.tanh(_Z_95 / math.sqrt(n - 3)) if n > 3 else _BELOW_ONE


def residual(x: Array, given: Array | None = None) -> Array:
    """What is left of x after its mean, and its least-squares line on `given`."""
    left: Array = x - np.mean(x, dtype=np.float64)
    if given is not None and np.ptp(given) > 0:
        line = residual(given)
        left -= line * (line @ left) / (line @ line)
    return left


def pearson(x: Array, y: Array, given: Array | None = None) -> float | None:
    """Pearson's r alone, with the arguments of `correlation`."""
    units = []
    for variable in (x, y):
        left = residual(variable, given)
        length = np.linalg.norm(left)
        if length <= _NO_VARIATION * np.linalg.norm(variable):
            return None
        units.append(left / length)
    return float(np.clip(units[0] @ units[1], -1, 1))


def _ranks(x: Array) -> Array:
    """Ties share their mean rank. scipy.stats has this, but takes most of a second to import."""
    _, index, ties = np.unique(x, return_inverse=True, return_counts=True)
    ranks: Array = (np.cumsum(ties) - (ties - 1) / 2)[index]
    return ranks


def _add(r: float, spread: float) -> float:
    return (r + spread) / (1 + r * spread)
