"""How closely one model's predictions follow another's."""

from dataclasses import dataclass

import numpy as np

from gptkit.base.arrays import Array
from gptkit.runtime.logits import log_softmax

# What two models expect in one token's place. Each pair has the reference's value first.
DIFFERENCE = np.dtype(
    [
        ("kl", np.float64),  # KL(reference || other), in nats
        ("top_ids", np.int64, 2),
        ("top_log_probs", np.float32, 2),
        ("token", np.int64),  # the one that came
        ("log_probs", np.float32, 2),  # of that token
    ]
)


@dataclass(frozen=True)
class Fidelity:
    kl: float  # the mean of KL(reference || other), in nats
    top1: float  # the share of positions with the same likeliest token


class Totals:
    """Sums over any number of differences."""

    def __init__(self) -> None:
        self.count, self._kl, self._same = 0, 0.0, 0
        self.log_probs = np.zeros(2)

    def add(self, differences: Array) -> None:
        self.count += len(differences)
        self._kl += float(differences["kl"].sum())
        self._same += int(np.equal(*differences["top_ids"].T).sum())
        self.log_probs += differences["log_probs"].sum(0, np.float64)

    def fidelity(self) -> Fidelity:
        """Rounding may leave the KL of nearly equal models just below 0."""
        return Fidelity(float(np.maximum(self._kl / self.count, 0)), self._same / self.count)


def compare(reference: Array, other: Array) -> Fidelity:
    """Compare two sets of logits [positions, vocab], a row at a time to save memory."""
    totals = Totals()
    totals.add(np.array([difference_of(*rows) for rows in zip(reference, other, strict=True)]))
    return totals.fidelity()


def difference_of(reference: Array, other: Array, token: int = 0) -> Array:
    """One `DIFFERENCE`, from the logits [vocab] in the place of `token`."""
    p, q = log_softmax(reference), log_softmax(other)
    kl = (np.exp(p) * (p - q)).sum(dtype=np.float64)
    top = reference.argmax(), other.argmax()
    return np.array((kl, top, (p[top[0]], q[top[1]]), token, (p[token], q[token])), DIFFERENCE)
