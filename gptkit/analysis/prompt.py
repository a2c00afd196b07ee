"""The text that a view is about: its tokens, and what to call them."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

from gptkit.analysis.labels import visible
from gptkit.base.errors import GptkitError
from gptkit.bundle import Bundle
from gptkit.bundle.tokenizer import Tokenizer
from gptkit.runtime import prompts
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import MAX_PROMPT_CHARS

_PART = "⋯"


def text_ids(
    model: Model,
    text: str,
    limit: int,
    view: str,
    encode: Callable[[Bundle, str], list[int]] = prompts.text_ids,
) -> list[int]:
    """The ids of `text`, by default as a prompt's, if it has any and there are at most `limit`."""
    if not isinstance(text, str):
        raise GptkitError(f"Expected text, not {type(text).__name__}.")
    huge = len(text) > MAX_PROMPT_CHARS
    ids = [] if huge or not text else encode(model.bundle, text)
    if huge or len(ids) > limit:
        size = f"over {MAX_PROMPT_CHARS:,} characters" if huge else f"{len(ids):,} tokens"
        raise GptkitError(f"The text has {size}, and {view} takes {limit:,} tokens. Shorten it.")
    if not ids:
        raise GptkitError(f"The text is empty, and {view} needs at least one token.")
    return ids


def labels_in_text(tokenizer: Tokenizer, ids: Sequence[int]) -> list[str]:
    """Each token's label. One that holds a part of a character shows all of it: `猫⋯`, `⋯猫`."""
    pieces = [tokenizer.token_bytes(token) for token in ids]
    text = b"".join(pieces)
    labels = []
    for start, end in pairwise(accumulate(map(len, pieces), initial=0)):
        first, last = start, end
        while first and inside_character(text, first):
            first -= 1
        while inside_character(text, last):
            last += 1
        whole = visible(text[first:last].decode(errors="backslashreplace"))
        labels.append(_PART * (first < start) + whole + _PART * (last > end))
    return labels


def inside_character(text: bytes, offset: int) -> bool:
    """Whether the UTF-8 byte at `offset` continues a character."""
    return offset < len(text) and 0x80 <= text[offset] < 0xC0
