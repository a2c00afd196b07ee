"""Guess the next few tokens cheaply, so that one pass can check them all.

A pass reads every weight once, whether for one token or several. Guesses never change the text:
see `Row.advance`.
"""

from gptkit.bundle import Graph
from gptkit.runtime.engine import Engine
from gptkit.runtime.runs import FusedRun
from gptkit.runtime.sampling import Sampler

_LONGEST = 15
_MIN_MATCH, _MAX_MATCH = 3, 8
# The twin pays if it has this many tokens to win back its loading, and a token for each
# _PREFILL_RATIO that it must first read.
_TWIN_MIN_TOKENS, _PREFILL_RATIO = 8, 16


class Drafter:
    """Drafts for one sequence, which may grow to `limit` tokens."""

    def __init__(self, engine: Engine, sampler: Sampler, limit: int) -> None:
        self._engine, self._sampler, self._limit = engine, sampler, limit
        self._twin: FusedRun | None = None
        self._copied, self._predicted = _Length(3), _Length(7)
        self._last: tuple[_Length, int, list[int]] | None = None

    def propose(self, ids: list[int]) -> list[int]:
        """Guesses for the tokens after `ids`, which extends that of the last call."""
        if self._last:
            length, start, guesses = self._last
            length.adapt(
                len(guesses), ids[start : start + len(guesses)] == guesses, len(ids) - start - 1
            )
        room = self._limit - len(ids) - 1  # the pass itself adds one
        length, draft = self._copied, copy_from_context(ids, min(room, self._copied.tokens))
        if not draft and room > 0 and (twin := self._twin_for(ids)):
            length, draft = (
                self._predicted,
                self._predict(twin, ids, min(room, self._predicted.tokens)),
            )
        self._last = (length, len(ids), draft) if draft else None
        return draft

    def _twin_for(self, ids: list[int]) -> FusedRun | None:
        if self._twin is None and self._engine.bundle.has(Graph.DRAFT):
            if self._limit - len(ids) >= _TWIN_MIN_TOKENS + len(ids) // _PREFILL_RATIO:
                self._twin = FusedRun(self._engine, Graph.DRAFT, 1, self._limit)
                self._seen: list[int] = []
        return self._twin

    def _predict(self, twin: FusedRun, ids: list[int], count: int) -> list[int]:
        same = next((n for n, (a, b) in enumerate(zip(self._seen, ids)) if a != b), len(ids))
        twin.rewind(min(same, len(ids) - 1))
        self._seen = list(ids)
        for _ in range(count):
            logits = twin.feed([self._seen[twin.lengths[0] :]], logits=1).logits[0][0]
            self._seen.append(self._sampler(logits, self._seen))
        return self._seen[len(ids) :]


class _Length:
    """How many tokens to draft: more after a full success, fewer after a miss."""

    def __init__(self, tokens: int) -> None:
        self.tokens = tokens

    def adapt(self, drafted: int, all_right: bool, accepted: int) -> None:
        self.tokens = min(_LONGEST, 2 * self.tokens + 1) if all_right else max(3, self.tokens // 2)


def copy_from_context(ids: list[int], count: int) -> list[int]:
    """What followed the last time that the text ended as it does now, if it ever did."""
    best, source = _MIN_MATCH - 1, None
    for end in range(len(ids) - 1, 0, -1):
        size = 0
        while size < min(end, _MAX_MATCH) and ids[end - 1 - size] == ids[-1 - size]:
            size += 1
        if size > best:
            best, source = size, end
    if source is None:
        return []
    period = len(ids) - source  # past the end, the repetition is taken to go on
    return [ids[source + n % period] for n in range(count)]
