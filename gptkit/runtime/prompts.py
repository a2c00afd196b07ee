"""Check prompts, and turn them into ids. Here alone is it decided how a text begins."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral

from gptkit.architecture.config import Config
from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError
from gptkit.bundle import Bundle

Prompt = str | Sequence[int]

MAX_PROMPT_CHARS = 1_000_000
MAX_RESULT_BYTES = 4 << 30  # of arrays that one call returns


def prompt_ids(bundle: Bundle, prompt: Prompt, slide: bool = False) -> list[int]:
    """The ids that the model is fed. An empty prompt is the start token.

    Only a prompt that may `slide` can be longer than the context.
    """
    config = bundle.config
    if isinstance(prompt, str):
        if len(prompt) > MAX_PROMPT_CHARS:
            raise GptkitError(
                f"The prompt has over {MAX_PROMPT_CHARS:,} characters, and the model's context "
                f"holds {config.n_positions:,} tokens. Shorten it."
            )
        prompt = bundle.tokenizer.encode(prompt)
    ids = checked_ids(prompt, config)
    if len(ids) > config.n_positions and not slide:
        raise GptkitError(
            f"The prompt has {len(ids):,} tokens, and the model's context holds "
            f"{config.n_positions:,}. Shorten it."
        )
    if ids:
        return ids
    if config.bos_token_id is None:
        raise GptkitError("This model has no start token, so its prompt cannot be empty.")
    return [config.bos_token_id]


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
