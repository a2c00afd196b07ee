"""Sampling error: how far a statistic would move with other windows, documents or pairs."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import stdtrit

from gptkit.base.arrays import Array


def margin(influences: Array) -> float:
    """Half of a 95% interval, from how far each independent draw moved the statistic.

    Where a few draws make most of the variance, it is itself poorly known. So Student's t gets
    fewer degrees of freedom, by Satterthwaite's rule.
    """
    draws = len(influences)
    if draws < 2:
        return math.inf
    squares = np.square(influences - influences.mean(), dtype=np.float64)
    variance, doubt = squares.sum(), draws * squares.var()
    freedom = min(draws - 1, 2 * variance**2 / doubt if doubt else math.inf)
    return float(stdtrit(freedom, 0.975) * math.sqrt(variance))


def ratio_margins(parts: Array, wholes: Array, draws: Array) -> Array | None:
    """Half of a 95% interval for each column's `parts.sum(0) / wholes.sum()`: [columns].

    `parts` is [rows, columns] and `wholes` [rows]. `draws` [rows] numbers the independent draws
    from 0, and rows that share a number count as one. A single draw gives no interval.
    """
    count = draws.max() + 1
    if count < 2:
        return None
    residuals = parts - wholes[:, None] * parts.sum(0) / wholes.sum()
    # A deviation from the mean of n values is short by a factor of sqrt((n - 1) / n).
    scale = math.sqrt(count / (count - 1)) / wholes.sum()
    return np.array([margin(scale * np.bincount(draws, column)) for column in residuals.T])


def leave_one_out(
    documents: Array, transform: Callable[[Array], Array]
) -> Callable[[Array], Array]:
    """For a statistic of transform(counts) in `documents` [documents, tokens].

    The function takes its slopes [vocab], and gives its change without each document: [documents].
    """
    counts = np.bincount(documents.ravel())
    places = np.arange(len(documents))[:, None] * len(counts) + documents
    places, times = np.unique(places, return_counts=True)
    document, token = np.divmod(places, len(counts))
    changes = transform(counts[token] - times) - transform(counts[token])
    return lambda slopes: np.bincount(document, slopes[token] * changes)
