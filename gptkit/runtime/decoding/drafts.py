"""Guess the next few tokens cheaply, so that one pass can check them all.

A pass reads every weight once, whether for one token or several. Guesses never change the text:
see `Row.advance`.
"""

from gptkit.runtime.backends.ort.backend import OrtBackend
from gptkit.runtime.backends.ort.cache import Cache
from gptkit.runtime.backends.protocol import Feed
from gptkit.runtime.decoding.guesses import LONGEST, Guesses, echo
from gptkit.runtime.decoding.sampling import Sampler

_SURE_REPEAT = 12  # what followed one this long is not worth asking a twin about

# int8 moves logits by about this much. After a closer call, further guesses are likely wasted.
_CLOSE_CALL = 0.1

# A twin must win back its loading, and its reading of the text so far.
_TWIN_MIN_TOKENS, _TWIN_READS_PER_TOKEN = 8, 16


class Drafter:
    """Drafts for one sequence, which may grow to `limit` tokens."""

    def __init__(self, backend: OrtBackend, sampler: Sampler, limit: int) -> None:
        self._backend, self._sampler, self._limit = backend, sampler, limit
        self._twin: _Twin | None = None
        self._guesses = Guesses(backend, sampler)
        self.capture = self._guesses.capture  # the activations that `observe` needs
        self.observe = self._guesses.observe

    def propose(self, ids: list[int]) -> list[int]:
        """Guesses for the tokens after `ids`, which extends that of the last call."""
        left = self._limit - len(ids)
        room = min(left - 1, LONGEST)  # the pass itself adds a token
        pays = left >= _TWIN_MIN_TOKENS + len(ids) // _TWIN_READS_PER_TOKEN
        if self._twin is None and pays and self._backend.bundle.has_twin:
            self._twin = _Twin(self._backend.twin, self._sampler, self._limit)

        if self._twin is None:
            return self._guesses.after(ids, room)
        return echo(ids, room, _SURE_REPEAT) or self._twin.predict(ids, room)


class _Twin:
    """The int8 model, which samples with the same noise as the model that checks it."""

    def __init__(self, backend: OrtBackend, sampler: Sampler, limit: int) -> None:
        self._cache, self._sampler = Cache(backend, decoding=True), sampler
        self._guesses = Guesses(backend, sampler)
        self._slot = self._cache.join(limit)
        self._ids: list[int] = []  # as of its last draft, guesses included
        self._length = LONGEST

    def predict(self, ids: list[int], room: int) -> list[int]:
        # The cache holds all but the last guess, which may have been a close call.
        cached = self._ids[:-1]
        pairs = enumerate(zip(cached, ids, strict=False))
        wrong = next((n for n, (guess, token) in pairs if guess != token), None)
        self._cache.trim(self._slot, len(ids) - 1 if wrong is None else wrong)
        self._length = min(2 * self._length, LONGEST) if wrong is None else -(-self._length // 2)

        self._ids = list(ids)
        end, sure = len(ids) + min(self._length, room), True
        while sure and len(self._ids) < end:
            sure = self._advance(self._guesses.after(self._ids, end - len(self._ids) - 1))
        return self._ids[len(ids) :]

    def _advance(self, guesses: list[int]) -> bool:
        """Add one pass's tokens, as far as `guesses` were right. False after a close call."""
        start = self._slot.length
        feed = Feed(
            self._slot, self._ids[start:] + guesses, len(guesses) + 1, self._guesses.capture
        )
        [output] = self._cache.feed([feed])
        for scores, expected in zip(output.logits, [*guesses, None], strict=True):
            guess, lead = self._sampler.with_lead(scores, self._ids)
            self._ids.append(guess)
            if guess != expected or lead < _CLOSE_CALL:
                break
        self._cache.trim(self._slot, len(self._ids) - 1)
        kept = {name: x[: self._slot.length - start] for name, x in output.activations.items()}
        self._guesses.observe(kept, self._slot.length)
        return lead >= _CLOSE_CALL
