"""Fit the ridge: a linear guess at the next final state, from this one and the token just chosen.

It is fitted in closed form to the model's own samples. Its logits cover the commonest tokens, and
it is stored in 4 bits, since its errors cost only speed.
"""

import numpy as np

from gptkit.architecture.config import Config
from gptkit.base.arrays import Array, Weights
from gptkit.bundle.layout import Ridge
from gptkit.export.floats import Tensors
from gptkit.export.rounding import round_int4
from gptkit.runtime.logits import log_softmax

_TOKENS = 4096
_STATES_FOR_TOKENS = 512
_PENALTY = 0.03  # for each sample, on inputs of variance 1


def ridge_tensors(config: Config, weights: Weights, ids: Array, states: Array) -> Tensors:
    """From token ids [windows, t] and their final states [windows, t, width]."""
    width, unembedding = config.n_embd, weights[config.unembedding]
    # Position 0 is an outlier.
    inputs = np.concatenate([states[:, 1:-1], weights["wte.weight"][ids[:, 2:]]], axis=-1)
    inputs, targets = inputs.reshape(-1, 2 * width), states[:, 2:].reshape(-1, width)
    mean, spread = inputs.mean(0), _spread(inputs)
    inputs -= mean
    inputs /= spread
    centre, size = targets.mean(0), _spread(targets)
    covariance = inputs.T @ inputs + _PENALTY * len(inputs) * np.eye(2 * width, dtype=np.float32)
    step = np.linalg.solve(covariance, inputs.T @ ((targets - centre) / size))

    some = targets[:: max(1, len(targets) // _STATES_FOR_TOKENS)]
    shares = np.exp(log_softmax(some @ unembedding.T)).mean(0)
    tokens = np.sort(np.argsort(-shares)[:_TOKENS])
    head = unembedding[tokens] - unembedding[tokens].mean(0)

    yield from {Ridge.TOKENS: tokens, Ridge.MEAN: mean, Ridge.SPREAD: spread}.items()
    yield f"{Ridge.HEAD}.bias", head @ centre
    for name, matrix in ((Ridge.STEP, step), (Ridge.HEAD, (head * size).T)):
        rounded = round_int4(matrix, None).tensors
        yield from ((f"{name}.{suffix}", tensor) for suffix, tensor in rounded.items())


def _spread(samples: Array) -> Array:
    spread: Array = np.maximum(samples.std(0), 1e-6)
    return spread
