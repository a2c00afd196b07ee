"""Hold a text to a JSON schema, a regex or a list of choices, through llguidance."""

import re
from collections.abc import Sequence
from concurrent.futures import Future
from functools import lru_cache, partial

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.bundle.tokenizer import Tokenizer
from gptkit.runtime.decoding.mask_thread import MaskThread
from gptkit.runtime.decoding.patterns import Pattern

_MESSAGE_CHARS = 400
_TOO_COSTLY = re.compile("^lexer error: too many|^Too many items")
_INTERNAL = re.compile(r"^at \d+\(\d+\): |\n +\d+ \| start:.*|<state>.*", re.DOTALL)


class Grammar:
    """A processor that leaves only the tokens with which the text can still match."""

    def __init__(self, blank: LLMatcher, start: int, ends: Sequence[int]) -> None:
        self.thread: MaskThread | None = None  # with one, a call needs `is_ready` to be true
        self._blank, self._start, self._ends = blank, start, ends
        self._matcher: LLMatcher | None = None  # a sequence that waits its turn needs none yet
        self._consumed: list[int] = []
        self._asked: list[int] = []  # the tokens that `_coming` follows
        self._coming: Future[Array] | None = None

    def __call__(self, ids: list[int], logits: Array) -> Array:
        if not self.is_ready(ids):  # a draft model asks regardless, and then gives up its guess
            raise GptkitError("The pattern's mask is not ready.")
        allowed = self._coming.result() if self._coming else self._mask(ids)
        return np.where(allowed[: len(logits)], logits, np.float32(-np.inf))

    def is_ready(self, ids: list[int]) -> bool:
        """Whether the mask that follows `ids` can be had without a wait. Asking starts the work."""
        if self.thread is None:
            return True
        if self._coming is None or (self._coming.done() and self._asked != ids):
            self._asked = list(ids)
            self._coming = self.thread.start(partial(self._mask, self._asked))
        return self._coming.done() and self._asked == ids

    def is_complete(self, ids: list[int]) -> bool:
        """Whether the text matches, and nothing can be added to it."""
        return self._after(ids).is_stopped()

    def copy(self) -> "Grammar":
        other = Grammar(self._blank, self._start, self._ends)
        other.thread = self.thread
        return other

    def _mask(self, ids: list[int]) -> Array:
        """[vocab + 1]: which tokens may follow `ids`."""
        matcher = self._after(ids)
        allowed: Array = np.frombuffer(matcher.compute_logit_bias(), np.uint8) != 0
        _check(matcher)
        allowed[[end for end in self._ends if end < len(allowed)]] = matcher.is_accepting()
        return allowed

    def _after(self, ids: list[int]) -> LLMatcher:
        """The matcher, moved from wherever it was to the end of `ids`."""
        matcher = self._matcher = self._matcher or self._blank.deep_copy()
        new, same = ids[self._start :], len(self._consumed)
        while self._consumed[:same] != new[:same]:
            same -= 1
        if same < len(self._consumed):
            matcher.rollback(len(self._consumed) - same)
        self._consumed = new[: same + matcher.try_consume_tokens(new[same:])]
        _check(matcher)
        if len(self._consumed) < len(new):
            raise GptkitError("This model's tokens cannot spell what the pattern asks for.")
        return matcher


def compile_grammar(
    pattern: Pattern, tokenizer: Tokenizer, start: int, ends: Sequence[int]
) -> Grammar:
    """For the text after a prompt of `start` tokens. One of `ends` may follow once it matches."""
    return Grammar(_blank_matcher(tokenizer, pattern), start, ends)


@lru_cache(maxsize=16)
def _blank_matcher(tokenizer: Tokenizer, pattern: Pattern) -> LLMatcher:
    name, text = pattern
    try:
        if name == "schema":
            # Free to indent, a small model may write white space until its tokens run out.
            grammar = LLMatcher.grammar_from_json_schema(
                text,
                defaults={
                    "whitespace_flexible": False,
                    "item_separator": ", ",
                    "key_separator": ": ",
                },
            )
        else:
            grammar = LLMatcher.grammar_from_regex(text)
    except ValueError as error:
        raise GptkitError(f"The {name} cannot be used: {_brief(str(error))}") from None
    limits = LLParserLimits(verbose_errors=False)  # writing out its state would hold the GIL
    matcher = LLMatcher(_vocabulary(tokenizer), grammar, log_level=0, limits=limits)
    _check(matcher, f"The {name} cannot be used")
    return matcher


def _check(matcher: LLMatcher, what: str = "The pattern cannot be followed") -> None:
    if matcher.is_error():
        raise GptkitError(f"{what}: {_brief(matcher.get_error())}")


def _brief(message: str) -> str:
    """llguidance's message, less the parts about its own grammar and state."""
    if message.startswith("NoExtension"):
        return "no token of this model can continue it."
    if _TOO_COSTLY.search(message):
        return "it is too complex. Lower its counts, or do not nest one repetition in another."
    return _INTERNAL.sub("", message).strip()[:_MESSAGE_CHARS]


@lru_cache(maxsize=4)
def _vocabulary(tokenizer: Tokenizer) -> LLTokenizer:
    return LLTokenizer(TokenizerWrapper(_Vocabulary(tokenizer)))


class _Vocabulary:
    """Any of our tokenizers, in the shape that llguidance takes. Special tokens spell nothing."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._encode, special = tokenizer.encode, tokenizer.special_ids
        # It needs exactly one end token, so it gets one beyond the model's.
        self.eos_token_id = tokenizer.size
        self.special_token_ids = [self.eos_token_id]
        spelled = [b"" if n in special else tokenizer.token_bytes(n) for n in range(tokenizer.size)]
        self.tokens = [*spelled, b"<end>"]
        self._ids = {token: n for n, token in enumerate(spelled)}
        self._longest = max(map(len, spelled))

    def __call__(self, text: bytes) -> list[int]:
        """Tokens for a part that the pattern forces: those that the model is used to, if any."""
        try:
            ids = self._encode(text.decode())
        except GptkitError:
            ids = []
        # Some tokenizers put a space first, or change the case.
        return ids if b"".join(self.tokens[n] for n in ids) == text else self._longest_first(text)

    def _longest_first(self, text: bytes) -> list[int]:
        ids = []
        while text:
            size = next((n for n in range(self._longest, 1, -1) if text[:n] in self._ids), 1)
            ids.append(self._ids.get(text[:size], self.eos_token_id))
            text = text[size:]
        return ids
