"""Integrate each part of a function's slope from 0 to 1, by adaptive quadrature.

Along a path through a transformer the slope is mostly gentle, with spikes where attention switches.
Even steps miss those. But the function itself says what each panel's integral must add up to, so a
spike is noticed even where no point falls on it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError

# Points [n] -> the function's values [n], and the parts of its slope [n, parts].
Sampler = Callable[[Array], tuple[Array, Array]]

SUM_TOLERANCE = 1e-4  # of the rise
_PARTS_TOLERANCE = 0.02  # of the parts' sizes, for Simpson's rule. Boole's error is less.
_FIRST_PANELS = 8

# A panel has five even points. Boole's rule uses them all, and Simpson's every other one.
_PLACES = np.linspace(0, 1, 5)
_BOOLE = np.array([7, 32, 12, 32, 7]) / 90
_SIMPSON = np.array([1, 0, 4, 0, 1]) / 6


@dataclass(frozen=True, eq=False)
class Integral:
    parts: Array  # which add up to `end - start`
    start: float  # the function at 0
    end: float
    steps: int  # the points that were sampled


def integrate(sample: Sampler, floor: float, max_steps: int) -> Integral:
    """Halve the worst panels until the sum holds. An error below `floor` counts as rounding."""
    value_at: dict[float, float] = {}
    slope_at: dict[float, Array] = {}
    edges = np.linspace(0, 1, _FIRST_PANELS + 1)
    while True:
        widths = np.diff(edges)[:, None]
        points = edges[:-1, None] + widths * _PLACES  # exact, since widths are powers of two
        new = np.setdiff1d(points, list(value_at))
        if not len(new) or len(value_at) + len(new) > max_steps:
            raise GptkitError(
                f"The gradients do not add up to the output's change in {len(value_at):,} steps: "
                "the model is too uneven along this path. Try a shorter prompt."
            )
        for point, value, slope in zip(new, *sample(new), strict=True):
            value_at[point], slope_at[point] = float(value), slope

        slopes = np.array([[slope_at[point] for point in panel] for panel in points])
        areas = widths * (_BOOLE @ slopes)  # [panels, parts]
        misses = areas.sum(1) - np.diff([value_at[edge] for edge in edges])
        # Errors of opposite signs would hide in the sum, so each part is checked as well.
        errors = np.abs(misses) + np.abs(areas - widths * (_SIMPSON @ slopes)).sum(1)

        found = Integral(areas.sum(0), value_at[0], value_at[1], len(value_at))
        sum_holds = abs(misses.sum()) <= max(SUM_TOLERANCE * abs(found.end - found.start), floor)
        parts_hold = errors.sum() <= max(_PARTS_TOLERANCE * np.abs(found.parts).sum(), floor)
        if sum_holds and parts_hold:
            return found
        edges = np.union1d(edges, points[errors >= errors.max() / 2, 2])
