"""From logits to the next token.

Sampling adds Gumbel noise to each candidate's score and takes the highest, which draws from the
softmax. The noise depends only on the seed, the position and the token. So a seed gives the same
text in any batch, and a draft model that sees the same noise guesses the same token.
"""

import math
import secrets
from functools import lru_cache

import numpy as np

from gptkit.base.arrays import Array
from gptkit.runtime.backends.protocol import MAX_TOP, Draw
from gptkit.runtime.decoding.options import Options
from gptkit.runtime.logits import check_finite, highest

_COLDEST = 1e-30  # any lower temperature gives the same tokens, but overflows
_NUCLEUS_GUESS = 256
_STARTS, _BLOCK = 16, 8192
# Noise is never below -3.61, and only lucky bits make it more than 4.27. So without them a token
# this far behind the likeliest cannot win.
_FAR_BEHIND, _LUCKY = 8, np.uint64(0.986 * 2**64)
# SplitMix64's constants, as arrays: NumPy would convert a number anew for each token drawn.
_STRIDE, _LAST_SHIFT = np.array(0x9E3779B97F4A7C15, np.uint64), np.array(31, np.uint64)
_ROUNDS = [
    (np.array(shift, np.uint64), np.array(factor, np.uint64))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
]


class Sampler:
    """Chooses among the first `size` tokens: any rows beyond have no token."""

    def __init__(self, options: Options, size: int) -> None:
        self._options, self._size = options, size
        self._seed = secrets.randbits(64) if options.seed is None else int(options.seed)
        top = 1 if options.greedy else options.top_k or 0
        self.top = top if top <= MAX_TOP else 0  # how many of the highest logits it needs; 0 is all

    def __call__(self, logits: Array, history: list[int], shortlist: Array | None = None) -> int:
        """The token that follows `history`, from logits [vocab] or those of a `shortlist`."""
        tokens, scores = self._race(logits, len(history), shortlist)
        return int(tokens[scores.argmax()])

    def with_lead(
        self, logits: Array, history: list[int], shortlist: Array | None = None
    ) -> tuple[int, float]:
        """The same token, and by how much its score leads the runner-up's."""
        tokens, scores = self._race(logits, len(history), shortlist)
        best = scores.argmax()
        rival = max(part.max(initial=-np.inf) for part in (scores[:best], scores[best + 1 :]))
        return int(tokens[best]), float(scores[best] - rival) * (self._options.temperature or 1)

    def draw(self, position: int) -> Draw:
        """What a drafter must know to foresee the token at `position`."""
        options = self._options
        if options.greedy:
            return Draw(0.0, 0)
        temperature = max(options.temperature or 1.0, _COLDEST)
        return Draw(temperature, int(self._noise(position)[0]))

    def _noise(self, position: int) -> Array:
        return _starts(self._seed, position // _STARTS)[position % _STARTS]

    def _race(
        self, logits: Array, position: int, shortlist: Array | None
    ) -> tuple[Array | range, Array]:
        """Tokens with their final scores, of which the highest wins."""
        options, scores = self._options, logits[: self._size]
        check_finite(scores.max())
        if options.greedy:
            return range(len(scores)) if shortlist is None else shortlist, scores
        start = self._noise(position)
        if options.top_k or options.min_p or (options.top_p or 1) < 1:
            tokens, scores = self.candidates(scores)
            tokens = tokens if shortlist is None else shortlist[tokens]
        else:  # noise for the whole vocabulary would take longer than this row's share of a pass
            near = scores >= scores.max() - _FAR_BEHIND * (options.temperature or 1)
            tokens = np.flatnonzero(near | _lucky(start, len(scores)))
            scores = self._tempered(scores[tokens])
        return tokens, scores + _gumbel(_bits(start, tokens))

    def candidates(self, logits: Array) -> tuple[Array, Array]:
        """The tokens that pass the filters, with their log-probabilities up to a constant.

        The order is transformers': temperature, top-k, top-p, min-p.
        """
        options = self._options
        tokens = highest(logits, options.top_k or len(logits))
        scores = self._tempered(logits[tokens])
        if options.top_p is not None and options.top_p < 1:
            kept = _nucleus(scores, options.top_p)
            tokens, scores = tokens[kept], scores[kept]
        if options.min_p:
            kept = scores >= math.log(options.min_p)
            tokens, scores = tokens[kept], scores[kept]
        return tokens, scores

    def _tempered(self, logits: Array) -> Array:
        scores = logits.astype(np.float64)
        scores -= scores.max()
        scores /= max(self._options.temperature or 1.0, _COLDEST)
        return scores


@lru_cache(256)
def _starts(seed: int, part: int) -> list[Array]:
    """Made several at a time: straight after a pass, this code is in none of the CPU's caches."""
    positions = range(part * _STARTS, (part + 1) * _STARTS)
    return [np.random.SeedSequence([seed, n]).generate_state(1, np.uint64) for n in positions]


def _bits(start: Array, tokens: Array) -> Array:
    """For just these tokens: SplitMix64 gives any place in its sequence directly."""
    bits = tokens.astype(np.uint64)
    bits *= _STRIDE
    bits += start
    for shift, factor in _ROUNDS:
        bits ^= bits >> shift
        bits *= factor
    bits ^= bits >> _LAST_SHIFT
    return bits


def _lucky(start: Array, size: int) -> Array:
    """[size] truth values. In blocks, since larger arrays are mapped afresh for each operation."""
    blocks = (np.arange(at, min(at + _BLOCK, size)) for at in range(0, size, _BLOCK))
    return np.concatenate([_bits(start, tokens) >= _LUCKY for tokens in blocks])


def _gumbel(bits: Array) -> Array:
    noise: Array = -np.log(-np.log(((bits >> 12) + 0.5) / 2**52))
    return noise


def _nucleus(scores: Array, top_p: float) -> Array:
    """The indices of the fewest highest scores that hold `top_p` of the probability."""
    weights = np.exp(scores)
    needed = top_p * weights.sum()
    top = highest(scores, _NUCLEUS_GUESS)  # sorting the whole vocabulary is slow
    if weights[top].sum() < needed:
        top = np.flatnonzero(weights >= (1 - top_p) / len(weights))  # the rest sum to less
    top = top[np.argsort(-scores[top])]
    return top[: np.searchsorted(np.cumsum(weights[top]), needed) + 1]
