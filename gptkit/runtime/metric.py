"""What a task measures after a prompt: how far the model prefers the answer to the foil.

Methods take `normed` final states [rows, width], and the number of each row's prompt.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from gptkit.base.arrays import Array

TokenIds = Sequence[Sequence[int]]  # some for each prompt

_ROWS_AT_ONCE = 128  # of logits
_PATH_POINTS = 64


class Metric(ABC):
    quantity: str  # of which it is a difference
    least_gap: float  # a share of less would be mostly rounding error

    def __init__(self, unembedding: Array, answers: TokenIds, foils: TokenIds) -> None:
        self._unembedding, self._answers, self._foils = unembedding, answers, foils

    @property
    def name(self) -> str:
        return f"{self.quantity} difference"

    @abstractmethod
    def __call__(self, normed: Array, prompts: Sequence[int]) -> Array:
        """[rows]"""

    @abstractmethod
    def gradient(self, normed: Array, prompts: Sequence[int]) -> Array:
        """[rows, width]"""

    @abstractmethod
    def mean_gradient(self, normed: Array, prompts: Sequence[int]) -> Array:
        """[rows, width], over the line from zero. Its product with a state is the gain on it."""


class LogitDifference(Metric):
    """Of one token and another. It is linear in the state, so no other logit is needed."""

    quantity = "logit"
    least_gap = 1e-3

    def __call__(self, normed: Array, prompts: Sequence[int]) -> Array:
        differences: Array = np.vecdot(normed, self.gradient(normed, prompts))
        return differences

    def gradient(self, normed: Array, prompts: Sequence[int]) -> Array:
        answers, foils = ([side[n][0] for n in prompts] for side in (self._answers, self._foils))
        directions: Array = self._unembedding[answers].astype(np.float64) - self._unembedding[foils]
        return directions

    def mean_gradient(self, normed: Array, prompts: Sequence[int]) -> Array:
        return self.gradient(normed, prompts)


class ProbabilityDifference(Metric):
    """The probability of all the answers less that of all the foils (Hanna et al., 2023)."""

    quantity = "probability"
    least_gap = 1e-4

    def __call__(self, normed: Array, prompts: Sequence[int]) -> Array:
        differences = np.empty(len(normed))
        for start in range(0, len(normed), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            probabilities = softmax(normed[rows] @ self._unembedding.T, axis=-1)
            differences[rows] = np.vecdot(probabilities, self._signs(prompts[rows]))
        return differences

    def gradient(self, normed: Array, prompts: Sequence[int]) -> Array:
        slopes = _slopes(normed @ self._unembedding.T, self._signs(prompts))
        gradients: Array = slopes @ self._unembedding
        return gradients

    def mean_gradient(self, normed: Array, prompts: Sequence[int]) -> Array:
        logits, signs = normed @ self._unembedding.T, self._signs(prompts)
        # Gauss-Legendre quadrature, moved from (-1, 1) to (0, 1).
        points, weights = np.array(np.polynomial.legendre.leggauss(_PATH_POINTS), np.float32)
        slopes = sum(
            weight / 2 * _slopes((point + 1) / 2 * logits, signs)
            for point, weight in zip(points, weights, strict=True)
        )
        gradients: Array = slopes @ self._unembedding
        return gradients

    def _signs(self, prompts: Sequence[int]) -> Array:
        """[rows, vocab]: 1 for an answer, -1 for a foil, and 0 for any other token."""
        signs = np.zeros((len(prompts), len(self._unembedding)), np.float32)
        for row, n in enumerate(prompts):
            signs[row, self._answers[n]] = 1
            signs[row, self._foils[n]] = -1
        return signs


def _slopes(logits: Array, signs: Array) -> Array:
    """The probability difference's gradient with respect to the logits: [rows, vocab]."""
    probabilities = softmax(logits, axis=-1)
    slopes: Array = probabilities * (signs - np.vecdot(probabilities, signs)[:, None])
    return slopes
