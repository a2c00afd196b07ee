"""Check prompts, and turn them into ids. Here alone is it decided how a text begins."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, dropwhile
from numbers import Integral

from gptkit.architecture.config import Config
from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError
from gptkit.bundle import Bundle
from gptkit.bundle.tokenizer import Tokenizer
from gptkit.files.textfile import join_up_to

Prompt = str | Sequence[int]

MAX_PROMPT_CHARS = 1_000_000
MAX_RESULT_BYTES = 4 << 30  # of arrays that one call returns
_OPENING_CHARS = 1024  # enough to hold a start token that was typed out


class ChatPrompt(str):
    """A template's text, which knows where a message only spells out a control token.

    It opens as the template opens it. Adding text with `+` keeps all this.
    """

    spelt: frozenset[int]  # the indices at which no control token begins

    def __new__(cls, text: str, spelt: Iterable[int] = ()) -> "ChatPrompt":
        prompt = super().__new__(cls, text)
        prompt.spelt = frozenset(spelt)
        return prompt

    def __add__(self, more: str) -> "ChatPrompt":
        later = more.spelt if isinstance(more, ChatPrompt) else ()
        return ChatPrompt(super().__add__(more), self.spelt | {len(self) + n for n in later})

    def __radd__(self, before: str) -> "ChatPrompt":
        return ChatPrompt("" + before) + self


def prompt_ids(bundle: Bundle, prompt: Prompt, slide: bool = False) -> list[int]:
    """The ids that the model is fed: `text_ids`, or the start token for an empty prompt.

    Only a prompt that may `slide` can be longer than the context.
    """
    context = bundle.config.n_positions
    if isinstance(prompt, str) and len(prompt) > MAX_PROMPT_CHARS:
        raise GptkitError(
            f"The prompt has over {MAX_PROMPT_CHARS:,} characters, and the model's context "
            f"holds {context:,} tokens. Shorten it."
        )
    ids = text_ids(bundle, prompt) or document_ids(bundle, [])
    if len(ids) > context and not slide:
        raise GptkitError(
            f"The prompt has {len(ids):,} tokens, and the model's context holds "
            f"{context:,}. Shorten it."
        )
    if not ids:
        raise GptkitError("This model has no start token, so its prompt cannot be empty.")
    return ids


def text_ids(bundle: Bundle, text: Prompt) -> list[int]:
    """A text of any length, opened as its tokenizer opens it in transformers. Ids stay as given."""
    return _opened(bundle, bundle.tokenizer.opening, text)


def text_pieces(bundle: Bundle, chunks: Iterable[str]) -> Iterator[list[int]]:
    """Lists that join to `text_ids` of the joined `chunks`, of which few are held at a time."""
    opening, rest = bundle.tokenizer.opening, iter(chunks)
    start = join_up_to(rest, _OPENING_CHARS)
    yield opening
    yield from bundle.tokenizer.encode_chunks(chain([_after(bundle, opening, start)], rest))


def document_ids(bundle: Bundle, text: Prompt) -> list[int]:
    """A text of any length, or its ids, after exactly one start token if the model has one."""
    start = [] if bundle.start_token is None else [bundle.start_token]
    ids = _opened(bundle, bundle.tokenizer.opening or start, text)
    return start + list(dropwhile(start.__contains__, ids))


def typed_ids(bundle: Bundle, text: Prompt) -> list[int]:
    """A text of any length, with nothing put before it. Ids stay as given."""
    if not isinstance(text, str):
        return checked_ids(text, bundle.config)
    if isinstance(text, ChatPrompt):
        return bundle.tokenizer.encode_chat(text, bundle.control_tokens, text.spelt)
    return list(chain.from_iterable(bundle.tokenizer.encode_chunks([text])))


def prompt_offsets(bundle: Bundle, prompt: str) -> list[int]:
    """For each of `prompt_ids`, where in `prompt` it starts. What was put first starts at 0."""
    opening = bundle.tokenizer.opening
    rest = _after(bundle, opening, prompt)
    skipped = len(prompt) - len(rest)
    return [0] * len(opening) + [skipped + n for n in bundle.tokenizer.offsets(rest)] or [0]


def one_token(tokenizer: Tokenizer, name: str, text: str) -> int:
    """The id of the option `name`'s `text`, which must be one token where it follows a text."""
    if not isinstance(text, str):
        raise GptkitError(f"The {name} must be text, not {type(text).__name__}.")
    encode = tokenizer.encode_continuation
    ids = encode(text)
    if len(ids) == 1:
        return ids[0]
    pieces = ", ".join(repr(tokenizer.token_bytes(n).decode(errors="replace")) for n in ids[:8])
    if not ids:
        advice = "it is empty."
    elif " " not in text and len(encode(f" {text}")) == 1:
        advice = f"it is {len(ids)}: {pieces}. With a space before it, it is one."
    else:
        advice = f"it is {len(ids):,}, beginning {pieces}. Give the first of them."
    raise GptkitError(f"The {name} must be one token, and {advice}")


def _opened(bundle: Bundle, opening: list[int], text: Prompt) -> list[int]:
    if not isinstance(text, str) or isinstance(text, ChatPrompt):
        return typed_ids(bundle, text)
    return opening + typed_ids(bundle, _after(bundle, opening, text))


def _after(bundle: Bundle, opening: list[int], text: str) -> str:
    """`text` without an `opening` that was typed out, so that its first word is read as a first."""
    typed = re.escape("".join(bundle.tokenizer.added.get(token, "") for token in opening))
    return re.sub(f"^(?:{typed})+", "", text) if typed else text


def checked_ids(ids: object, config: Config) -> list[int]:
    """`ids` as a list, if each has a row: a quantised lookup would give zeros in silence."""
    _refuse_mapping(ids)
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise GptkitError(f"Expected a list of token ids, or text, not {type(ids).__name__}.")
    listed = list(ids)
    first = listed[0] if listed else None
    _refuse_mapping(first)
    if isinstance(first, Sequence) or getattr(first, "ndim", 0) > 0:
        raise GptkitError(
            "Expected one text or one list of token ids, and this is a list of "
            f"{'strings' if isinstance(first, str) else 'lists'}. For several prompts, call "
            "generate_batch, forward_batch or embed; any other method takes them one at a time."
        )
    return [check_int("A token id", token, 0, config.vocab_size - 1) for token in listed]


def _refuse_mapping(given: object) -> None:
    """Name the way to use what other libraries take in place of a prompt."""
    keys = given.keys() if isinstance(given, Mapping) else ()
    if "input_ids" in keys:
        raise GptkitError('This is all of a tokenizer\'s output. Pass its "input_ids" alone.')
    if any(key in keys for key in ("role", "content", "messages")):
        raise GptkitError(
            "A prompt is text or token ids, not messages. For a conversation, call "
            "model.chat(messages), or model.chat_prompt(messages) to get its text."
        )


def checked_prompts(prompts: Iterable[Prompt]) -> list[Prompt]:
    """Refuse a single prompt where a list of them belongs: it would be read letter by letter."""
    _refuse_mapping(prompts)
    if isinstance(prompts, Iterable) and not isinstance(prompts, str):
        listed = list(prompts)
        if not any(isinstance(prompt, Integral) for prompt in listed):
            return listed
    raise GptkitError("Expected a list of prompts. Put a single one in brackets.")


def check_result_size(floats: int, what: str) -> None:
    if 4 * floats > MAX_RESULT_BYTES:
        raise GptkitError(
            f"{what} would take {4 * floats / 2**30:.1f} GiB, and the limit is "
            f"{MAX_RESULT_BYTES >> 30} GiB. Ask for fewer or shorter prompts at a time."
        )
