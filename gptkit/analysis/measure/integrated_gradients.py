"""Integrated gradients (Sundararajan, Taly and Yan, 2017), for each token of a prompt.

The embeddings move in a straight line from a baseline to the prompt's. A token's score is its own
move times the mean gradient on the way, so the scores add up to the change in the output.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import logsumexp, softmax

from gptkit.analysis.measure.recording import Network
from gptkit.analysis.stats.quadrature import Integral, integrate
from gptkit.analysis.weights import embedding
from gptkit.architecture.block import transformer
from gptkit.architecture.tape import Tape
from gptkit.base.arrays import Array
from gptkit.base.progress import track
from gptkit.runtime.logits import check_finite
from gptkit.runtime.model import Model

# Normed final states [rows, width] -> the output [rows], and its gradient [rows, width].
Objective = Callable[[Array], tuple[Array, Array]]

_TOKENS_AT_ONCE = 256
_LONG_TEXT = 64  # tokens, past which progress is shown


def baseline(model: Model, tokens: int) -> Array:
    """[tokens, width]: embeddings that say nothing, and that the model still takes for a text.

    Each is the mean embedding, not zero: a norm ignores a vector's length, so on a line from zero
    everything would happen in the first step. Position 0 gets the start token, since a row of equal
    vectors would all take on that position's outlying state.
    """
    matrix = embedding(model)
    rows: Array = np.tile(matrix.mean(0, dtype=np.float64), (tokens, 1))
    if model.bundle.start_token is not None:
        rows[0] = matrix[model.bundle.start_token]
    return rows


def integrated_gradients(
    model: Model, ids: Sequence[int], objective: Objective, floor: float, max_steps: int
) -> Integral:
    """Its `parts` are the tokens' scores."""
    network, start = Network.of(model), baseline(model, len(ids))
    moves = embedding(model)[ids] - start
    size = max(1, _TOKENS_AT_ONCE // len(ids))

    def run(shares: Array) -> tuple[Array, Array]:
        tape = _FromEmbeddings(network.config, network.weights, len(ids))
        # In float64, since float32's rounding alone moves Pythia's logits by more than the sum may.
        normed = transformer(tape, start + shares[:, None, None] * moves)
        cotangent = np.zeros_like(normed)
        values, cotangent[:, -1] = objective(normed[:, -1].astype(np.float32))
        gradient = next(d for name, d in tape.pull_back(normed, cotangent) if name == "hook_embed")
        slopes = np.vecdot(gradient, moves)
        check_finite(values.sum(), slopes.sum())
        return values, slopes

    def sample(shares: Array) -> tuple[Array, Array]:
        batches = np.split(shares, range(size, len(shares), size))
        shown = track(batches, "Integrating") if len(ids) > _LONG_TEXT else batches
        values, slopes = zip(*map(run, shown), strict=True)
        return np.concatenate(values), np.concatenate(slopes)

    return integrate(sample, floor, max_steps)


def log_probability(unembedding: Array, tokens: Sequence[int]) -> Objective:
    """Of any of `tokens`. A logit alone would mostly show the shift that all logits share."""

    def objective(normed: Array) -> tuple[Array, Array]:
        logits = normed @ unembedding.T
        own, slopes = logits[:, tokens], -softmax(logits, axis=1)
        slopes[:, tokens] += softmax(own, axis=1)
        return logsumexp(own, axis=1) - logsumexp(logits, axis=1), slopes @ unembedding

    return objective


class _FromEmbeddings(Tape):
    """It is given embeddings [batch, t, width] in place of ids."""

    def embed_tokens(self, ids: Array) -> Array:
        return ids
