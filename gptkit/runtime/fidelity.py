"""How closely one model's predictions follow another's."""

from dataclasses import dataclass

import numpy as np

from gptkit.base.arrays import Array
from gptkit.runtime.logits import log_softmax


@dataclass(frozen=True)
class Fidelity:
    kl: float  # the mean of KL(reference || other), in nats
    top1: float  # the share of positions with the same likeliest token


def compare(reference: Array, other: Array) -> Fidelity:
    """Compare two sets of logits [positions, vocab], a row at a time to save memory."""
    pairs = zip(map(log_softmax, reference), map(log_softmax, other), strict=True)
    kl = np.mean([(np.exp(p) * (p - q)).sum(dtype=np.float64) for p, q in pairs])
    return Fidelity(float(kl), float((reference.argmax(-1) == other.argmax(-1)).mean()))
