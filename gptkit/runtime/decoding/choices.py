"""Choose among whole texts, each by the probability of its ordinary tokens after the prompt.

A choice only loses probability with each token, so what has been read of it is an upper bound.
Only those that may still win are read to their end, which keeps a long list cheap. To classify,
all are read.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.bundle.tokenizer import Tokenizer
from gptkit.runtime.backends.protocol import MAX_TREE
from gptkit.runtime.decoding.logprobs import TokenScore, score_tokens
from gptkit.runtime.decoding.options import Options
from gptkit.runtime.decoding.processors import DEAD_END
from gptkit.runtime.decoding.sampling import Sampler
from gptkit.runtime.decoding.tree import Tree
from gptkit.runtime.logits import highest_first, log_softmax

Tokens = tuple[int, ...]


class Choices:
    """One sequence's search. `read` takes logits, and `next_tree` says which are needed."""

    def __init__(self, texts: tuple[str, ...], options: Options, tokenizer: Tokenizer) -> None:
        self.choices = encoded(texts, tokenizer)
        self.rank = 0  # with beams, the place in the order of probability that is sought
        self.reads_all = False  # in place of seeking a winner
        self.winner: Tokens | None = None
        self._options, self._size = options, tokenizer.size
        self._sampler = Sampler(options, len(self.choices))
        self.log_probs = np.zeros(len(self.choices))  # of as much of each as has been read
        self._unread = np.array([len(choice) for choice in self.choices])
        # The choices whose next token follows each beginning, once that beginning is reached.
        self._waiting: dict[Tokens, list[int]] = {(): np.flatnonzero(self._unread).tolist()}
        self._scores: dict[Tokens, TokenScore] = {}  # of each beginning's last token
        self._needed: list[int] = []

    def read(self, begun: Tokens, logits: Array, process: Callable[[Array], Array]) -> None:
        """`logits` [vocab] follow the prompt and `begun`. `process` applies the options."""
        numbers = self._waiting.pop(begun, None)
        if not numbers:
            return
        tokens = [self.choices[n][len(begun)] for n in numbers]
        with np.errstate(invalid="ignore"):  # the options may have ruled out every token
            self.log_probs[numbers] += np.fmax(log_softmax(process(logits))[tokens], -np.inf)
        self._unread[numbers] -= 1
        for n, token in zip(numbers, tokens, strict=True):
            if self._unread[n]:
                self._waiting.setdefault((*begun, token), []).append(n)
        if self._options.logprobs is not None:
            for score in score_tokens(logits, tokens, self._options.logprobs, self._size):
                self._scores[*begun, score.token] = score

    def decide(self, prompt: list[int]) -> None:
        """Set `winner` if no unread token can change it."""
        if self.log_probs.max() == -np.inf:
            raise GptkitError(DEAD_END)
        if self._options.greedy:
            contenders = highest_first(self.log_probs, self.rank + 1)
            leader = contenders[-1]
        else:
            leader = self._sampler(self.log_probs, prompt)
            contenders = np.array([leader, *self._filtered()])
        unsettled = (self._unread > 0) & (self.log_probs > -np.inf)
        self._needed = [n for n in contenders.tolist() if unsettled[n]]
        if self._needed:  # others may be needed next, and can share the pass
            runners_up = highest_first(np.where(unsettled, self.log_probs, -np.inf), MAX_TREE)
            self._needed += [n for n in runners_up.tolist() if unsettled[n]]
        else:
            self.winner = self.choices[leader]

    def need_the_rest(self) -> bool:
        """Have `next_tree` go on with any choices that are not read yet. False if all are."""
        self._needed = np.flatnonzero(self._unread).tolist()
        return bool(self._needed)

    def next_tree(self, branching: bool) -> Tree:
        """What to feed after the prompt. A choice's last token predicts nothing."""
        tree = Tree()
        for n in self._needed:
            tokens = self.choices[n][:-1]
            if len(tree) and (not branching or len(tree) + len(tokens) > MAX_TREE):
                break
            tree.add(-1, tokens)
        return tree

    def score(self, begun: Tokens) -> TokenScore | None:
        return self._scores.get(begun)

    def _filtered(self) -> list[int]:
        """The choices whose probabilities decide what the sampler's filters let through."""
        options = self._options
        if (options.top_p or 1) < 1:  # which depends on the sum of them all
            return list(range(len(self.choices)))
        if options.top_k or options.min_p:
            passed: list[int] = self._sampler.candidates(self.log_probs)[0].tolist()
            return passed
        return []


@lru_cache(4)  # each sample of a prompt has the same ones
def encoded(texts: tuple[str, ...], tokenizer: Tokenizer) -> list[Tokens]:
    return list(dict.fromkeys(_tokens_of(text, tokenizer) for text in texts))


def _tokens_of(text: str, tokenizer: Tokenizer) -> Tokens:
    tokens: list[int] = []
    for token in tokenizer.encode_continuation(text):
        if token in tokenizer.special_ids:  # a choice is text, so the name is spelt out
            name = tokenizer.decode([token])
            tokens += tokenizer.encode_continuation(name[:1])
            tokens += tokenizer.encode_continuation(name[1:])
        else:
            tokens.append(token)
    if b"".join(map(tokenizer.token_bytes, tokens)) != text.encode():
        raise GptkitError(f"This model's tokens cannot spell one of the choices: {text[:40]!r}.")
    return tuple(tokens)
