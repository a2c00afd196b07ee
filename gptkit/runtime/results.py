"""What a model's methods return."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from gptkit.base.arrays import Array

FinishReason = Literal["length", "eos", "stop", "context"]


@dataclass(frozen=True, eq=False)
class Forward:
    """One pass over a prompt."""

    token_ids: list[int]  # the tokens that were read
    logits: Array = field(repr=False)  # [tokens, vocab], or only the rows that were asked for
    activations: dict[str, Array] = field(repr=False)  # those that `capture` named
    _states: Array = field(repr=False)  # the hidden states, then the last before the final norm
    # [layers, heads, tokens, tokens], with `attentions=True`
    attentions: Array | None = field(repr=False)

    @property
    def hidden_states(self) -> Array:
        """[layers + 1, tokens, width], as in transformers: the last is after the final norm."""
        return self._states[:-1]

    @cached_property
    def residual_stream(self) -> Array:
        """[layers + 1, tokens, width]: the same, but the last is before that norm."""
        return np.delete(self._states, -2, axis=0)


@dataclass(frozen=True)
class Completion:
    """A prompt's continuation."""

    prompt: str  # as text, even if it was given as ids
    text: str  # without the prompt, and cut before a stop string
    prompt_ids: list[int]  # the tokens that the model read
    token_ids: list[int]  # without the end token; with the tokens that made up a stop string
    finish_reason: FinishReason  # "length", "eos", "stop", or "context" when that is full
    # [layers + 1, prompt and new tokens, width], with `hidden_states=True`
    hidden_states: Array | None = field(default=None, repr=False, compare=False)
    # [new tokens], with `logprobs`: natural logarithms, and the model's own, before any option
    log_probs: Array | None = field(default=None, repr=False, compare=False)
    top_ids: Array | None = field(default=None, repr=False, compare=False)  # [new tokens, logprobs]
    top_log_probs: Array | None = field(default=None, repr=False, compare=False)  # of top_ids
    # Those that `capture` named, for the prompt and the new tokens
    activations: dict[str, Array] = field(default_factory=dict, repr=False, compare=False)


@dataclass(frozen=True)
class Piece:
    """The next part of a streamed continuation. The last one carries the whole result."""

    text: str  # in whole characters
    completion: Completion | None = None  # in the last piece only


@dataclass(frozen=True, eq=False)
class Score:
    """How well a model predicts a text. The first token follows nothing, so it has no score."""

    token_ids: Array = field(repr=False)  # [n_tokens + 1]
    log_probs: Array = field(repr=False)  # [n_tokens], natural logarithms, for token_ids[1:]
    top_ids: Array = field(repr=False)  # [n_tokens, alternatives], the likeliest first
    top_log_probs: Array = field(repr=False)  # of top_ids
    perplexity: float  # exp(-mean of log_probs)
    n_tokens: int  # how many were scored
