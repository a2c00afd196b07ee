"""Guesses that cost almost nothing: repeats of the context, and the ridge's."""

import math
from typing import NamedTuple

import numpy as np

from gptkit.architecture import activations
from gptkit.base.arrays import Array
from gptkit.graphs.spec import Form, Graph, Tensor
from gptkit.runtime.backends.ort.backend import OrtBackend
from gptkit.runtime.decoding.sampling import Sampler

LONGEST = 15
_MIN_REPEAT = 3  # what followed a shorter one comes again too rarely to pay

# What the ridge adds to the logit of a token that has followed the last one, two or more before.
# If it has no logit for that token, it takes one this far below its highest.
_BONUS, _UNKNOWN = (3.5, 6.0, 8.0), 3.0

# A guess costs this share of a step, and more as the cache grows: attention is much slower on two
# rows than on one. The second figure multiplies the cache's floats over the model's weights.
_COST, _CACHE_COST = 0.2, 2.5
_MEMORY, _RETRY = 32, 8  # guesses that the hit rate reflects; tokens between tries while it is low


class Repeat(NamedTuple):
    """The last `size` tokens also stand earlier, where they end at `end`."""

    size: int = 0
    end: int = 0

    def echo(self, ids: list[int], count: int) -> list[int]:
        """What followed them there."""
        return [ids[self.end + n % (len(ids) - self.end)] for n in range(count)]


def repeats(ids: list[int]) -> dict[int, Repeat]:
    """For each token that has followed the last one before, its longest and latest repeat."""
    found: dict[int, Repeat] = {}
    end = ids.index(ids[-1]) + 1
    while end < len(ids):
        size, most = 1, min(end, LONGEST + 1)
        while size < most and ids[end - 1 - size] == ids[-1 - size]:
            size += 1
        found[ids[end]] = max(Repeat(size, end), found.get(ids[end], Repeat()))
        end = ids.index(ids[-1], end) + 1
    return found


def echo(ids: list[int], room: int, shortest: int) -> list[int]:
    """What followed the last tokens before, if at least `shortest` of them are a repeat."""
    longest = max(repeats(ids).values(), default=Repeat())
    # The longer a repeat has lasted, the longer it is likely to go on.
    return longest.echo(ids, min(longest.size, room) if longest.size >= shortest else 0)


class Guesses:
    """For one sequence. They depend only on its text, never on a clock."""

    def __init__(self, backend: OrtBackend, sampler: Sampler) -> None:
        self._backend, self._sampler = backend, sampler
        config = backend.config
        # The ridge was fitted to the integer model, and would save an fp32 one too little.
        self.capture = (
            [activations.FINAL] if backend.bundle.has_ridge and backend.in_integers else []
        )
        self._shortest = 1 if backend.is_twin and not self.capture else _MIN_REPEAT
        self._token_cost = _CACHE_COST * 2 * config.n_layer * config.n_embd / config.weight_count
        self._logits = np.full(config.vocab_size, -np.inf, np.float32)
        self._state, self._known = self._logits, 0  # the final state of the last of so many tokens
        self._hit_rate, self._last = 0.4, (0, 0)  # the last guess: its position and its token

    def observe(self, captured: dict[str, Array], length: int) -> None:
        """The activations of the last tokens that were cached, of `length` in all."""
        states = captured.get(activations.FINAL) if self.capture else None
        if states is not None and len(states):
            self._state, self._known = states[-1], length

    def after(self, ids: list[int], room: int) -> list[int]:
        """Up to `room` tokens."""
        position, token = self._last
        if 0 < position < len(ids):
            self._hit_rate += ((ids[position] == token) - self._hit_rate) / _MEMORY
            self._last = 0, 0
        pays = self._hit_rate > _COST + self._token_cost * len(ids)
        if not room or not self._known == len(ids) - 1 > 0 or not (pays or len(ids) % _RETRY == 0):
            return echo(ids, room, self._shortest)

        found = repeats(ids)
        guess = self._guess(ids, found)
        self._last = len(ids), guess
        repeat = found.get(guess, Repeat())
        if repeat.size >= _MIN_REPEAT:
            return repeat.echo(ids, min(repeat.size - 1, room))
        return [guess] if pays else []

    def _guess(self, ids: list[int], found: dict[int, Repeat]) -> int:
        backend, logits = self._backend, self._logits
        given = np.concatenate([self._state, backend.embed(ids[-1])])
        session = backend.session(Graph(Form.FUSED, ridge=True))
        with session.running():
            [common] = session.ort.run(None, {Tensor.RIDGE_INPUT: given})
        if not math.isfinite(highest := float(common.max())):
            return 0
        logits[backend.bundle.ridge_tokens] = common
        for token, repeat in found.items():
            own = highest - _UNKNOWN if logits[token] == -np.inf else logits[token]
            logits[token] = own + _BONUS[min(repeat.size, len(_BONUS)) - 1]
        guess, _ = self._sampler.with_lead(logits, ids)  # with the noise that the model will get
        logits[list(found)] = -np.inf
        return guess
