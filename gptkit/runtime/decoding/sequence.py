"""One prompt on its way to a completion."""

import copy
from collections import abc
from typing import TYPE_CHECKING, Self

import numpy as np

from gptkit.architecture import activations
from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.bundle import Bundle
from gptkit.runtime.decoding import processors
from gptkit.runtime.decoding.logprobs import TokenScore, as_arrays, score_token
from gptkit.runtime.decoding.options import Options
from gptkit.runtime.decoding.sampling import Sampler
from gptkit.runtime.decoding.text import TextStream
from gptkit.runtime.edits import fit_edits
from gptkit.runtime.results import Completion, FinishReason

if TYPE_CHECKING:
    from gptkit.runtime.decoding.grammar import Grammar

DEAD_END = (
    "The options rule out every token. Loosen min_new_tokens, no_repeat_ngram_size, logit_bias, "
    "logits_processor or the pattern."
)


class Sequence:
    def __init__(
        self,
        prompt: str,
        ids: list[int],
        options: Options,
        bundle: Bundle,
        score_prompt: bool = False,
    ) -> None:
        config, tokenizer = bundle.config, bundle.tokenizer
        self.ids, self.start = list(ids), len(ids)
        self.options = options.for_sample(0) if options.seed is None else options
        self.sampler = Sampler(self.options, tokenizer.size)
        self.finish_reason: FinishReason | None = None
        self.error: Exception | None = None
        self.pieces: list[str] = []
        self.scores: list[TokenScore] = []  # with `logprobs`; the end token has one too
        self.score_prompt = score_prompt
        self.prompt_scores: list[TokenScore] = []  # of all but its first token
        self.unscored = len(ids) - 1 if score_prompt else 0  # how many of those are still due
        self.capture = activations.hidden_states(config) if options.hidden_states else []
        self.states: list[Array] = []  # each [captured, tokens, width]
        self.reused = 0  # tokens of the prompt that were read for another row
        self.offset = 0  # tokens that have slid out of the context

        self._prompt, self._tokenizer, self._context = prompt, tokenizer, config.n_positions
        self._end = len(ids) + options.max_new_tokens
        if options.overflow != "slide":
            self._end = min(self._end, self._context)
        elif score_prompt and len(ids) >= self._context:
            raise GptkitError("A prompt that has to slide cannot be scored here. Use `score`.")
        self.changes = fit_edits(options.edits, config, len(ids), self._end)
        self.ends = () if options.ignore_eos else config.eos_token_ids
        self._text = TextStream(tokenizer, ids, options.stops)
        self._grammar = self._new_grammar()
        self._built_in = processors.built_in(options, len(ids), self.ends, tokenizer.size)
        self._processors = self._built_in + processors.users(options)
        if self._grammar:
            self._processors.append(self._grammar)  # last, so that nothing can undo it
        self._check_end()

    @property
    def limit(self) -> int:
        """The most tokens that the present window will hold."""
        return min(self._end - self.offset, self._context)

    @property
    def done(self) -> bool:
        """Finished or failed. States, and a prompt's scores, may still be due after the text."""
        if not self.finish_reason or self.error:
            return self.error is not None
        states = sum(part.shape[1] for part in self.states)
        return not self.unscored and (not self.capture or states == len(self.ids))

    def read_prompt_logits(self, logits: Array) -> None:
        """Score the prompt's next tokens, each by its row of logits [tokens, vocab]."""
        tokens = self.ids[1 + len(self.prompt_scores) : self.start]
        self.prompt_scores += map(self._score, logits, tokens)
        self.unscored -= len(logits)

    def advance(self, logits: Array, draft: abc.Sequence[int]) -> None:
        """Choose a token from each of logits [draft + 1, vocab], while the draft guessed right.

        The draft decides only how many of these rows are valid, never which token is chosen.
        """
        for raw, guess in zip(logits, [*draft, None], strict=True):
            scores = raw
            if self._processors and (scores := self.process(raw)).max() == -np.inf:
                raise GptkitError(DEAD_END)
            token = self.sampler(scores, self.ids)
            self.take(token, raw)
            if self.finish_reason or token != guess:
                return

    def process(self, logits: Array) -> Array:
        """The logits of the next token, as the options change them."""
        return processors.process(self._processors, self.ids, logits[: self._tokenizer.size])

    def take(self, token: int, logits: Array) -> None:
        """Append `token`, for which the model gave `logits` [vocab]."""
        if self.options.logprobs is not None:
            self.scores.append(self._score(logits, token))
        if token in self.ends:
            return self._finish("eos")
        self.ids.append(token)
        self.pieces.append(self._text.add(token))
        if self._text.stopped:
            return self._finish("stop")
        if self._grammar and self._grammar.is_complete(self.ids):
            return self._finish("eos")
        return self._check_end()

    def guesser(self) -> Sampler:
        """Chooses as this row would, short of a user's function, and changes nothing in it."""
        chosen = list(self._built_in)
        if self._grammar:
            chosen.append(self._grammar.copy())
        if not chosen and not self.offset:
            return self.sampler
        size = self._tokenizer.size
        return processors.Guesser(self.options, size, chosen, self.ids[: self.offset])

    def branch(self) -> Self:
        """A copy that can go another way."""
        other = copy.copy(self)
        other.ids, other.pieces, other.scores = self.ids[:], self.pieces[:], self.scores[:]
        other._text = copy.deepcopy(self._text, {id(self._tokenizer): self._tokenizer})
        return other

    def completion(self) -> Completion:
        assert self.finish_reason
        states = np.concatenate(self.states, axis=1) if self.states else None
        prompt_ids, new_ids = self.ids[: self.start], self.ids[self.start :]
        text, count = "".join(self.pieces), self.options.logprobs
        scores: abc.Sequence[Array] = ()
        if count is not None:
            scores = as_arrays(self.scores[: len(new_ids)], min(count, self._tokenizer.size))
        return Completion(
            self._prompt, text, prompt_ids, new_ids, self.finish_reason, states, *scores
        )

    def _new_grammar(self) -> "Grammar | None":
        if self.options.pattern is None:
            return None
        from gptkit.runtime.decoding.grammar import compile_grammar

        return compile_grammar(self.options.pattern, self._tokenizer, self.start, self.ends)

    def _score(self, logits: Array, token: int) -> TokenScore:
        return score_token(logits, token, self.options.logprobs or 0, self._tokenizer.size)

    def _check_end(self) -> None:
        if len(self.ids) == self._end:
            asked = self.start + self.options.max_new_tokens
            self._finish("length" if self._end == asked else "context")
        elif len(self.ids) - self.offset >= self._context:
            # Windows begin half a context apart, as they do in scoring.
            stride = max(1, self._context // 2)
            slides = (len(self.ids) - self._context) // stride + 1
            self.offset = min(slides * stride, len(self.ids) - 1)

    def _finish(self, reason: FinishReason) -> None:
        self.finish_reason = reason
        self.pieces.append(self._text.finish())
        self._grammar, self._processors = None, []  # a batch keeps its finished rows
