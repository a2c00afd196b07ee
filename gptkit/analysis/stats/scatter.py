"""The points behind one correlation, and the few of them that stand out."""

from dataclasses import dataclass

import numpy as np

from gptkit.analysis.stats.correlation import pearson, residual
from gptkit.base.arrays import Array

_AT_EACH_END = 3


@dataclass(frozen=True, eq=False)
class Scatter:
    """A point for each token. Where r is undefined, so is all that follows from it."""

    x: Array  # [vocab]
    y: Array  # [vocab]
    r: float | None  # Pearson's, of x and y
    influential: int | None  # the token whose removal changes r most
    r_without: float | None  # r, with that token left out
    extremes: list[int]  # that token, and those with the greatest x, the greatest y and the least y


def scatter(x: Array, y: Array, given: Array | None = None) -> Scatter:
    """With `given` regressed out of both x and y, the points are those of a partial correlation."""
    r = pearson(x, y, given)
    across, up = (x, y) if given is None else (residual(x, given), residual(y, given))
    ends = [np.argsort(key, kind="stable")[:_AT_EACH_END] for key in (-across, -up, up)]
    extremes = np.concatenate(ends).tolist()
    influential = r_without = None
    if r is not None:
        influential = int(np.argmax(abs(_r_without_each(x, y, given) - r)))
        others = np.arange(len(x)) != influential
        r_without = pearson(x[others], y[others], None if given is None else given[others])
        extremes.insert(0, influential)
    return Scatter(across, up, r, influential, r_without, list(dict.fromkeys(extremes)))


def _r_without_each(x: Array, y: Array, given: Array | None = None) -> Array:
    """[n]: the r that is left without each point in turn, in one pass over them."""
    if given is not None:  # a partial correlation follows from three plain ones
        xy, xg, yg = (_r_without_each(*pair) for pair in ((x, y), (x, given), (y, given)))
        return _over_root(xy - xg * yg, (1 - xg**2) * (1 - yg**2))
    # Leaving a point out takes n / (n - 1) times its own term from each centred sum.
    x, y, weight = residual(x), residual(y), len(x) / (len(x) - 1)
    xy, xx, yy = (a @ b - weight * a * b for a, b in ((x, y), (x, x), (y, y)))
    return _over_root(xy, xx * yy)


def _over_root(covariance: Array, variances: Array) -> Array:
    """It is 0 where a variable is left constant."""
    r: Array = covariance / np.sqrt(np.where(variances > 0, variances, np.inf))
    return r
