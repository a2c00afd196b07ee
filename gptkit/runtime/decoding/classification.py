"""Classify: score `choices` as generation does, but read them all and write none."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.bundle import Bundle
from gptkit.bundle.tokenizer import Tokenizer
from gptkit.runtime.decoding.choices import Choices, encoded
from gptkit.runtime.decoding.options import Options
from gptkit.runtime.decoding.sequence import Sequence
from gptkit.runtime.logits import log_softmax


class Classification(Sequence):
    probabilities: Array  # [choices], once it is done. They sum to 1

    def __init__(self, ids: list[int], options: Options, bundle: Bundle) -> None:
        super().__init__("", ids, options, bundle)
        assert self.choices
        self.choices.reads_all = True
        self.choices.need_the_rest()

    def _decide(self, choices: Choices) -> None:
        if not choices.need_the_rest():
            self.probabilities = np.exp(log_softmax(choices.log_probs))
            self._finish("eos")

    def _check_end(self) -> None:
        """It adds no token, so it never runs out of room."""


def classifying(choices: Iterable[str]) -> Options:
    """The options of a `Classification`."""
    ordered = isinstance(choices, Iterable) and not isinstance(choices, str | set | frozenset)
    options = Options(max_new_tokens=0, choices=list(choices) if ordered else ())
    texts = options.whole_texts or ()
    if "" in texts:
        raise GptkitError("A choice cannot be empty.")
    if len(set(texts)) < len(texts):
        raise GptkitError("Two of the choices are the same. List each once.")
    return options


def overlap(options: Options, tokenizer: Tokenizer) -> str | None:
    """What to tell the user if one choice's tokens begin another's, which then can never win."""
    texts = options.whole_texts or ()
    ranked = sorted(zip(encoded(texts, tokenizer), texts, strict=True))
    for (tokens, text), (longer_tokens, longer) in pairwise(ranked):
        if longer_tokens[: len(tokens)] == tokens:
            return (
                f"The choice {longer!r:.60} begins with the tokens of {text!r:.60}, so it can "
                "never be the likelier of the two. End every choice with a full stop."
            )
    return None
