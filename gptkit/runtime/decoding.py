"""The one decoding loop, for every graph, provider and batch, with or without drafts."""

from collections.abc import Iterator, Sequence

import numpy as np

from gptkit.arrays import Array
from gptkit.config import Config
from gptkit.runtime.drafts import Drafter
from gptkit.runtime.engine import Engine
from gptkit.runtime.options import Options
from gptkit.runtime.results import Completion, FinishReason
from gptkit.runtime.runs import FusedRun
from gptkit.runtime.sampling import Sampler
from gptkit.runtime.text import TextStream
from gptkit.tokenizer import Tokenizer


class Row:
    """One prompt on its way to a completion."""

    def __init__(
        self, prompt: str, ids: list[int], options: Options, config: Config, tokenizer: Tokenizer
    ) -> None:
        self.ids = list(ids)
        self.sampler = Sampler(options, tokenizer.size)
        self.limit = min(len(ids) + options.max_new_tokens, config.n_positions)
        self.finish_reason: FinishReason | None = None
        self.pieces: list[str] = []
        self.states: list[Array] = []
        self._prompt, self._start, self._options = prompt, len(ids), options
        self._ends = () if options.ignore_eos else config.eos_token_ids
        self._text = TextStream(tokenizer, ids, options.stops)
        self._check_limit()

    def advance(self, logits: Array, draft: Sequence[int]) -> None:
        """Choose a token from each of logits [draft + 1, vocab], while the draft guessed right.

        The draft decides only how many of these rows are valid, never which token is chosen.
        """
        for scores, guess in zip(logits, [*draft, None], strict=True):
            token = self.sampler(scores, self.ids)
            self._add(token)
            if self.finish_reason or token != guess:
                return

    def completion(self) -> Completion:
        assert self.finish_reason
        states = np.concatenate(self.states, axis=1)[:-1] if self.states else None
        prompt_ids, new_ids = self.ids[: self._start], self.ids[self._start :]
        text = "".join(self.pieces)
        return Completion(self._prompt, text, prompt_ids, new_ids, self.finish_reason, states)

    def _add(self, token: int) -> None:
        if token in self._ends:
            return self._finish("eos")
        self.ids.append(token)
        self.pieces.append(self._text.add(token))
        return self._finish("stop") if self._text.stopped else self._check_limit()

    def _check_limit(self) -> None:
        if len(self.ids) == self.limit:
            asked = self._start + self._options.max_new_tokens
            self._finish("length" if self.limit == asked else "context")

    def _finish(self, reason: FinishReason) -> None:
        self.finish_reason = reason
        self.pieces.append(self._text.finish())


def decode(engine: Engine, rows: list[Row], options: Options, speculate: bool) -> Iterator[None]:
    """Complete `rows`, yielding after each pass."""
    keep = options.hidden_states
    run = engine.start(len(rows), max(row.limit for row in rows), [options.edits] * len(rows))
    # Only a single row can take several tokens after a past, and only this cache can rewind.
    drafting = speculate and len(rows) == 1 and isinstance(run, FusedRun)
    drafter = Drafter(engine, rows[0].sampler, rows[0].limit) if drafting else None

    while True:
        # A finished row is fed once more if its last token's states are wanted.
        unseen = [
            row.ids[length:] if keep or not row.finish_reason else []
            for row, length in zip(rows, run.lengths, strict=True)
        ]
        if not any(unseen):
            return
        # The first pass takes no draft, so that the first token comes as early as it can.
        underway = run.lengths[0] and not rows[0].finish_reason
        draft = drafter.propose(rows[0].ids) if drafter and underway else []
        before = list(run.lengths)
        step = run.feed([tokens + draft for tokens in unseen], len(draft) + 1, keep)
        for n, row in enumerate(rows):
            if not row.finish_reason:
                row.advance(step.logits[n], draft)
        if draft and isinstance(run, FusedRun):
            run.rewind(len(rows[0].ids) - 1)
        for row, states, old, new in zip(rows, step.states, before, run.lengths, strict=False):
            row.states.append(states[:, : new - old])
        yield
