"""One prompt on its way to a completion."""

import copy
from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.bundle import Bundle
from gptkit.runtime.decoding import processors
from gptkit.runtime.decoding.capture import Capture
from gptkit.runtime.decoding.choices import Choices
from gptkit.runtime.decoding.logprobs import TokenScore, as_arrays, score_tokens
from gptkit.runtime.decoding.options import Options
from gptkit.runtime.decoding.sampling import Sampler
from gptkit.runtime.decoding.text import TextStream
from gptkit.runtime.decoding.tree import Tree
from gptkit.runtime.edits import fit_edits
from gptkit.runtime.prompts import check_result_size
from gptkit.runtime.results import Completion, FinishReason

if TYPE_CHECKING:
    from gptkit.runtime.decoding.grammar import Grammar
    from gptkit.runtime.decoding.mask_thread import MaskThread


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
        self.captured = Capture(config, options)
        self.capture = self.captured.names
        self.reused = 0  # tokens of the prompt that were read for another sequence
        self.offset = 0  # tokens that have slid out of the context
        self.request: Hashable = None  # requests share the running places equally
        self.salt: Hashable = None  # see `prefix_cache.shared_length`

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
        self.choices = self._new_choices()  # until one of them is taken
        check_result_size(self.captured.floats(self.limit), "The activations")
        self._check_end()

    @property
    def limit(self) -> int:
        """The most tokens that the present window will hold."""
        return min(max(self._end, self._longest_choice) - self.offset, self._context)

    @property
    def left(self) -> int:
        """The most tokens that it may still add."""
        return self._end - len(self.ids)

    @property
    def top(self) -> int:
        """How many of the highest logits decide its next token. 0 if it needs them all."""
        return 0 if self._processors or self.options.logprobs is not None else self.sampler.top

    @property
    def done(self) -> bool:
        """Finished or failed. Activations, and a prompt's scores, may be due after the text."""
        if not self.finish_reason or self.error:
            return self.error is not None
        return not self.unscored and (not self.capture or self.captured.tokens == len(self.ids))

    def compute_masks_on(self, thread: "MaskThread") -> None:
        """Follow any pattern on `thread`. The sequence then sits out steps while it `is_behind`."""
        if self._grammar:
            self._grammar.thread = thread

    def is_behind(self) -> bool:
        """Whether the mask for its next token is still being computed."""
        return self._grammar is not None and not self._grammar.is_ready(self.ids)

    def read_prompt_logits(self, logits: Array) -> None:
        """Score the prompt's next tokens, each by its row of logits [tokens, vocab]."""
        tokens = self.ids[1 + len(self.prompt_scores) : self.start]
        self.prompt_scores += map(self._score, logits, tokens)
        self.unscored -= len(logits)

    def advance(self, logits: Array, shortlist: Array | None = None) -> None:
        """Choose the next token from its logits [vocab], or from those of a `shortlist`."""
        if self.choices:
            self.choices.read((), logits, self.process)
            return self._decide(self.choices)
        scores = logits
        if self._processors:
            scores = self.process(logits)
            if scores.max() == -np.inf:
                raise GptkitError(processors.DEAD_END)
        return self.take(self.sampler(scores, self.ids, shortlist), logits)

    def read_choices(self, tree: Tree, first: int, logits: Array) -> None:
        """`logits` [nodes, vocab] follow the nodes from `first` on of what `next_tree` gave."""
        assert self.choices
        for node, own in enumerate(logits, first):
            begun = tree.path(node)
            self.choices.read(tuple(begun), own, partial(self.process, after=begun))
        if first + len(logits) == len(tree):
            self._decide(self.choices)

    def process(self, logits: Array, after: list[int] | None = None) -> Array:
        """The logits that follow its tokens, and any `after` them, as the options change them."""
        ids = self.ids + after if after else self.ids
        return processors.process(self._processors, ids, logits[: self._tokenizer.size])

    def take(self, token: int, logits: Array) -> None:
        """Append `token`, for which the model gave `logits` [vocab]."""
        if self.options.logprobs is not None:
            self.scores.append(self._score(logits, token))
        if token in self.ends:
            return self._finish("eos")
        self._append(token)
        if self._grammar and self._grammar.is_complete(self.ids):
            return self._finish("eos")
        return self._check_end()

    def rewind(self) -> None:
        """Forget what is gathered as the tokens are read, since they are to be read again."""
        self.captured.clear()
        if self.unscored:
            self.prompt_scores, self.unscored = [], self.start - 1

    def guesser(self) -> Sampler:
        """Chooses as this sequence would, short of a user's function, and changes nothing in it."""
        chosen = list(self._built_in)
        if self._grammar:
            chosen.append(self._grammar.copy())
        if not chosen:
            return self.sampler
        return processors.Guesser(self.options, self._tokenizer.size, chosen)

    def branch(self) -> Self:
        """A copy that can go another way."""
        other = copy.copy(self)
        other.ids, other.pieces, other.scores = self.ids[:], self.pieces[:], self.scores[:]
        other._text = copy.deepcopy(self._text, {id(self._tokenizer): self._tokenizer})
        return other

    def completion(self) -> Completion:
        assert self.finish_reason
        states, named = self.captured.hidden_states(), self.captured.named()
        prompt_ids, new_ids = self.ids[: self.start], self.ids[self.start :]
        text, count = "".join(self.pieces), self.options.logprobs
        scores: tuple[Array | None, Array | None, Array | None] = None, None, None
        if count is not None:
            scores = as_arrays(self.scores[: len(new_ids)], min(count, self._tokenizer.size))
        return Completion(
            self._prompt, text, prompt_ids, new_ids, self.finish_reason, states, *scores, named
        )

    def _new_grammar(self) -> "Grammar | None":
        if self.options.pattern is None or self.options.whole_texts is not None:
            return None
        from gptkit.runtime.decoding.grammar import compile_grammar

        return compile_grammar(self.options.pattern, self._tokenizer, self.start, self.ends)

    def _new_choices(self) -> Choices | None:
        self._longest_choice = 0
        if self.options.whole_texts is None:
            return None
        choices = Choices(self.options.whole_texts, self.options, self._tokenizer)
        self._longest_choice = self.start + max(map(len, choices.choices))
        if self._longest_choice > self._context:
            raise GptkitError(
                f"The prompt and the longest of the choices have {self._longest_choice:,} tokens, "
                f"and the model's context holds {self._context:,}. Shorten one of them."
            )
        return choices

    def _decide(self, choices: Choices) -> None:
        choices.decide(self.ids)
        if choices.winner is None:
            return
        winner = choices.winner
        for count, token in enumerate(winner, 1):
            if score := choices.score(winner[:count]):
                self.scores.append(score)
            self._append(token)
            if count < len(winner):
                self._check_end()
            if self.finish_reason:
                return
        self._finish("eos")

    def _append(self, token: int) -> None:
        self.ids.append(token)
        may_stop = len(self.ids) - self.start > self.options.min_new_tokens
        self.pieces.append(self._text.add(token, may_stop))
        if self._text.stopped:
            self._finish("stop")

    def _score(self, logits: Array, token: int) -> TokenScore:
        return score_tokens(logits, [token], self.options.logprobs or 0, self._tokenizer.size)[0]

    def _check_end(self) -> None:
        if self.finish_reason:
            return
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
        # A batch keeps its finished sequences.
        self._grammar, self.choices, self._processors = None, None, []
