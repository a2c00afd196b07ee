"""Messages into a prompt, by the model's own template. What a message says stays text."""

import re
import secrets
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

from gptkit.base.errors import GptkitError
from gptkit.bundle import Bundle
from gptkit.runtime.prompts import ChatPrompt
from gptkit.runtime.sandbox import run_template

_END_OF_FINAL = "CONTINUE_FINAL_MESSAGE_TAG "  # as in transformers


def render(
    bundle: Bundle,
    messages: Sequence[Mapping[str, Any]],
    continue_final_message: bool = False,
    enable_thinking: bool | None = None,
) -> ChatPrompt:
    """The prompt that ends where the assistant's reply begins, or where the last message ends."""
    source = template_of(bundle)
    _check_messages(messages)
    # A mark goes through the template with each control token that a message spells out, and so
    # tells it from the template's own. Digits come through any filter, and these cannot be guessed.
    mark = "9" + "".join(secrets.choice("012345678") for _ in range(20))
    marked = _marked(list(messages), _before_any(bundle.control_tokens), mark)
    if continue_final_message:
        marked[-1]["content"] += _END_OF_FINAL
    given = {"messages": marked, "add_generation_prompt": not continue_final_message}
    if enable_thinking is not None:  # otherwise the template has its own default
        given["enable_thinking"] = bool(enable_thinking)
    text = run_template(source, bundle.special_tokens | given | {"tools": None, "documents": None})
    parts = (_up_to_the_end(text) if continue_final_message else text).split(mark)
    return ChatPrompt("".join(parts), accumulate(map(len, parts[:-1])))


def template_of(bundle: Bundle) -> str:
    if not bundle.chat_template:
        raise GptkitError(
            "This model has no chat template, so it can only continue a text: use generate. "
            "Or choose a model that was tuned to chat, such as "
            'HuggingFaceTB/SmolLM2-135M-Instruct, or add a "chat_template" to this one\'s '
            "tokenizer_config.json."
        )
    return bundle.chat_template


def _check_messages(messages: object) -> None:
    shape = '{"role": "user", "content": "Hi"}'
    if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
        raise GptkitError(f"Expected a list of messages, such as [{shape}].")
    for number, message in enumerate(messages):
        if not isinstance(message, Mapping) or not all(
            isinstance(message.get(key), str) for key in ("role", "content")
        ):
            raise GptkitError(f"messages[{number}] needs a role and a content as text: {shape}.")


def _marked(value: Any, marks: re.Pattern[str], mark: str) -> Any:
    """A copy of the messages, with `mark` wherever `marks` matches in any of their strings."""
    if isinstance(value, str):
        return marks.sub(mark, value)
    if isinstance(value, Mapping):
        return {key: _marked(item, marks, mark) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_marked(item, marks, mark) for item in value]
    return value


@lru_cache(maxsize=8)
def _before_any(names: tuple[str, ...]) -> re.Pattern[str]:
    """Matches before each of `names`, and before a last part that what follows may make one."""
    whole = map(re.escape, names)
    begun = {re.escape(name[:end]) + r"\s*\Z" for name in names for end in range(1, len(name))}
    starts = "|".join({re.escape(name[0]) for name in names})  # tried first, for speed
    return re.compile(f"(?={starts})(?={'|'.join([*whole, *begun])})" if names else "(?!)")


def _up_to_the_end(text: str) -> str:
    """`text` as far as `_END_OF_FINAL`. A template that trims that would have trimmed the rest."""
    before, found, after = text.rpartition(_END_OF_FINAL.strip())
    if not found:
        raise GptkitError(
            "The model's chat template leaves out the end of the last message, so that message "
            "cannot be continued."
        )
    return before if after.startswith(" ") else before.rstrip()
