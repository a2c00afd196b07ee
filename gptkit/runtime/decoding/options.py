"""The options of generation, defined and checked once for the API and the CLI."""

import copy
import math
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from gptkit.base.arrays import Array
from gptkit.base.checks import check_choice, check_int, check_number
from gptkit.base.defaults import MAX_NEW_TOKENS, OVERFLOWS
from gptkit.base.errors import GptkitError
from gptkit.runtime.decoding.patterns import Pattern, pattern_of, whole_texts
from gptkit.runtime.edits import Edit, Edits, check_edits

MAX_STOPS, MAX_STOP_CHARS = 64, 1000
MAX_LOGPROBS, MAX_SAMPLES, MAX_BEAMS = 100, 128, 32
_SEEDS = 2**64

Processor = Callable[[list[int], Array], Array]


@dataclass(frozen=True)
class Options:
    """The keywords of `generate`, `generate_batch`, `generate_samples`, `stream` and `chat`.

    Decoding is greedy unless a temperature above 0, or one of the three filters, is given.
    """

    max_new_tokens: int = MAX_NEW_TOKENS  # The most tokens to add; 512 in `chat`
    min_new_tokens: int = 0  # Neither the end token nor `stop` ends it within this many
    # End before the first of these: up to 64 strings of up to 1,000 characters
    stop: str | Sequence[str] = ()
    ignore_eos: bool = False  # Go on past the end token
    overflow: str = "stop"  # At the end of the context: "stop", or "slide" on and forget the start

    temperature: float | None = None  # 0, which is greedy, to 100. 1 if only a filter is given
    top_k: int | None = None  # Filter: the K likeliest tokens. 0 keeps all
    top_p: float | None = None  # Filter: the fewest likeliest tokens that sum to P; above 0, to 1
    min_p: float | None = None  # Filter: tokens at least P times as likely as the best; 0 to 1
    seed: int | None = None  # 0 to 2⁶⁴ - 1. By default a random one
    beams: int = 1  # Search with this many, up to 32, in place of sampling
    length_penalty: float = 1.0  # -10 to 10. Higher favours longer beams

    # {token id: amount} to add to the logits: -100 to 100, or -inf
    logit_bias: Mapping[Any, float] | None = None
    # 0.01 to 100. Above 1, each token of the prompt or the new text loses score, once
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0  # -2 to 2. Taken once from the logit of each token of new text
    frequency_penalty: float = 0.0  # -2 to 2. The same, for each time that the token came
    no_repeat_ngram_size: int = 0  # No run of this many tokens comes again, even from the prompt
    # A function f(ids, logits) that returns logits [vocab], or a list of them
    logits_processor: Processor | Sequence[Processor] = ()

    schema: Mapping[str, Any] | str | None = None  # A JSON schema that the text must fit
    regex: str | None = None  # A regular expression that it must match as a whole
    choices: Sequence[str] | None = None  # Texts of which it must be one, each scored whole

    # Keep each token's log-probability, and this many of the likeliest in its place: 0 to 100
    logprobs: int | None = None
    hidden_states: bool = False  # Keep every layer's state for every token
    capture: str | Sequence[str] = ()  # The activations to keep for every token, as in `forward`
    # A list of `Patch`, `Hook`, `AddVector`, `ReplaceState` or `SilenceHead`
    edits: Sequence[Edit] = ()

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> "Options":
        """A keyword that is None takes its default."""
        known = [field.name for field in fields(cls)]
        for name in keywords.keys() - known:
            raise GptkitError(f"There is no option {name!r}. The options: {', '.join(known)}.")
        given = {name: value for name, value in keywords.items() if value is not None}
        if isinstance(given.get("capture"), Iterable) and not isinstance(given["capture"], str):
            given["capture"] = list(given["capture"])  # each prompt of a batch reads it
        least = check_int("min_new_tokens", given.get("min_new_tokens", 0), 0)
        given.setdefault("max_new_tokens", max(MAX_NEW_TOKENS, least))
        return cls(**given)

    def __post_init__(self) -> None:
        check_int("max_new_tokens", self.max_new_tokens, 0)
        check_int("min_new_tokens", self.min_new_tokens, 0, self.max_new_tokens)
        check_choice("overflow", self.overflow, OVERFLOWS)
        if self.logprobs is not None:
            check_int("logprobs", self.logprobs, 0, MAX_LOGPROBS)
        self._check_sampling()
        self._check_processors()
        self._check_stops()
        self._check_beams()
        check_edits(self.edits)
        if self.captures and (self.beams > 1 or self.overflow == "slide"):
            raise GptkitError(
                'capture and hidden_states go with neither beams nor overflow="slide". '
                "Generate first, then pass the tokens to `forward`."
            )

    @property
    def captures(self) -> bool:
        return bool(self.capture or self.hidden_states)

    @property
    def stops(self) -> Sequence[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop

    @property
    def greedy(self) -> bool:
        if self.temperature is None:
            return self.top_k is None and self.top_p is None and self.min_p is None
        return self.temperature == 0

    @cached_property
    def biases(self) -> tuple[Array, Array]:
        """The tokens and amounts of `logit_bias`, whose ids may be in quotes, as JSON has them."""
        given = {} if self.logit_bias is None else self.logit_bias
        if not isinstance(given, Mapping):
            raise GptkitError("logit_bias must map token ids to numbers, as in {13: -100}.")
        tokens, amounts = map(_token_id, given), map(_amount, given.values())
        return np.fromiter(tokens, np.int64), np.fromiter(amounts, np.float32)

    @cached_property
    def pattern(self) -> Pattern | None:
        return pattern_of(self.schema, self.regex, self.choices)

    @cached_property
    def whole_texts(self) -> tuple[str, ...] | None:
        """The texts of `choices`, or of a schema that only lists them."""
        return whole_texts(self.pattern)

    @property
    def processors(self) -> Sequence[Processor]:
        given = self.logits_processor
        return given if isinstance(given, Sequence) else [given]

    def check_samples(self, count: int) -> None:
        """Refuse to give `count` texts for one prompt unless they can differ."""
        if self.beams > 1:
            check_int("With beams, the number of samples", count, 1, self.beams)
        elif check_int("The number of samples", count, 1, MAX_SAMPLES) > 1 and self.greedy:
            raise GptkitError("Greedy samples are all the same. Give a temperature, or beams.")

    def for_sample(self, number: int) -> "Options":
        """With the seed `number` places on from the one given, or with a random one."""
        seed = secrets.randbelow(_SEEDS) if self.seed is None else int(self.seed)
        return self.with_seed((seed + number) % _SEEDS)

    def with_seed(self, seed: int) -> "Options":
        """A copy that is not checked again, since a long `logit_bias` or `choices` takes time."""
        other = copy.copy(self)
        vars(other)["seed"] = check_int("seed", seed, 0, _SEEDS - 1)
        return other

    def with_edits(self, edits: Edits) -> "Options":
        other = copy.copy(self)
        vars(other)["edits"] = edits
        return other

    def _check_sampling(self) -> None:
        if self.temperature is not None:
            check_number("temperature", self.temperature, 0, 100)
        if self.top_k is not None:
            check_int("top_k", self.top_k, 0)
        if self.top_p is not None:
            check_number("top_p", self.top_p, 0, 1, above_low=True)
        if self.min_p is not None:
            check_number("min_p", self.min_p, 0, 1)
        if self.seed is not None:
            check_int("seed", self.seed, 0, _SEEDS - 1)

    def _check_processors(self) -> None:
        check_number("repetition_penalty", self.repetition_penalty, 0.01, 100)
        check_number("presence_penalty", self.presence_penalty, -2, 2)
        check_number("frequency_penalty", self.frequency_penalty, -2, 2)
        check_int("no_repeat_ngram_size", self.no_repeat_ngram_size, 0)
        if not all(map(callable, self.processors)):
            raise GptkitError("logits_processor must be a function of ids and logits, or a list.")
        _ = self.biases, self.whole_texts  # each checks itself

    def _check_stops(self) -> None:
        stops = self.stops if isinstance(self.stop, Sequence) else [None]
        fit = all(isinstance(stop, str) and 0 < len(stop) <= MAX_STOP_CHARS for stop in stops)
        if not fit or len(stops) > MAX_STOPS:
            raise GptkitError(
                f"stop must be at most {MAX_STOPS} strings of 1 to {MAX_STOP_CHARS:,} characters."
            )

    def _check_beams(self) -> None:
        check_int("beams", self.beams, 1, MAX_BEAMS)
        check_number("length_penalty", self.length_penalty, -10, 10)
        if self.beams > 1 and not self.greedy:
            raise GptkitError("beams do not sample. Leave out the temperature and the filters.")
        if self.beams == 1 and self.length_penalty != 1:
            raise GptkitError("length_penalty ranks beams, so it needs beams above 1.")


def _token_id(key: object) -> int:
    quoted = isinstance(key, str) and key.isdecimal() and len(key) < 12
    return check_int("A token of logit_bias", int(str(key)) if quoted else key, 0, 2**31)


def _amount(value: object) -> float:
    banned = isinstance(value, float) and value == -math.inf
    return -math.inf if banned else check_number("A value of logit_bias", value, -100, 100)
