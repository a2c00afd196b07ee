"""How well an SAE stands in for the activation that it reads, on one text."""

from dataclasses import dataclass

import numpy as np

from gptkit.analysis.measure.sae import SAE
from gptkit.base.arrays import Array
from gptkit.runtime.logits import check_finite
from gptkit.runtime.model import Model

LOSSES = ("original", "spliced", "zeroed")
_ROWS_AT_ONCE = 128  # a row of features may take half a megabyte


@dataclass(frozen=True, eq=False)
class Spliced:
    """Arrays cover the tokens from `first` on. A start token's state is an outlier that would
    swamp the error, so it is left as it is."""

    ids: list[int]
    first: int
    features: Array  # [tokens, top]: the strongest first
    activations: Array  # [tokens, top]: zero where fewer are active
    active: Array  # [tokens]: how many are
    error: Array  # [tokens]: the length of what is missed, as a share of the input's
    length: Array  # [tokens]: of the input
    losses: Array  # as in LOSSES: the mean of the next tokens', in nats


def splice(model: Model, sae: SAE, ids: list[int], top: int) -> Spliced:
    first = int(ids[0] == model.bundle.start_token)
    x = model.forward(ids, capture=sae.hook, logits="none").activations[sae.hook][first:]
    parts = [_encode(sae, x[n : n + _ROWS_AT_ONCE], top) for n in range(0, len(x), _ROWS_AT_ONCE)]
    features, activations, active, decoded = map(np.concatenate, zip(*parts, strict=True))
    inputs = sae.inputs(x)
    missed = np.linalg.norm(decoded - inputs, axis=-1)
    length = np.linalg.norm(sae.as_trained(x), axis=-1)
    check_finite(missed.sum())
    positions = list(range(first, len(ids)))
    zeroed = inputs - sae.as_trained(x)  # zero, in the model that it was trained on
    edits = [[], *([sae.patch(model, values, positions)] for values in (decoded, zeroed))]
    losses = np.array([-model.score(ids, edits=own).log_probs.mean(dtype=float) for own in edits])
    error = missed / np.where(length, length, 1)
    return Spliced(ids, first, features, activations, active, error, length, losses)


def _encode(sae: SAE, x: Array, top: int) -> tuple[Array, ...]:
    found = sae.encode(x)
    best = np.argpartition(found, -top)[:, -top:]
    best = np.take_along_axis(best, np.argsort(-np.take_along_axis(found, best, -1)), -1)
    return best, np.take_along_axis(found, best, -1), (found > 0).sum(-1), sae.decode(found, x)
