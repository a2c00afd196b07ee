"""Tokens and words as people should see them: nothing invisible, nothing that acts."""

import re
import unicodedata
from collections.abc import Iterable

from gptkit.bundle.tokenizer import Tokenizer

_WHITE_SPACE = {" ": "␣", "\n": "↵", "\t": "⇥"}
# Python calls these printable, but they leave no mark: variation selectors, fillers and the like.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def visible(text: str) -> str:
    r"""`text` with a sign for each space, newline and tab, and escapes such as `\x1b`.

    An accent that has no letter before it is put on a dotted circle.
    """
    signs = "".join(_WHITE_SPACE.get(character) or printable(character) for character in text)
    label = _BLANK.sub(lambda blank: _escape(blank[0]), signs)
    return "◌" + label if label and is_combining(label[0]) else label


def is_combining(character: str) -> bool:
    """Whether it is drawn on the character before it, and takes no room of its own."""
    return unicodedata.category(character) in ("Mn", "Me")


def printable(text: str) -> str:
    """`text` with escapes for the characters that print nothing. Spaces stay as they are."""
    return "".join(c if c.isprintable() else _escape(c) for c in text)


def token_label(tokenizer: Tokenizer, token: int) -> str:
    r"""One token, such as `␣Paris`. Bytes that are only a part of a character show as `\xe4`."""
    return visible(tokenizer.token_bytes(int(token)).decode(errors="backslashreplace"))


def token_labels(tokenizer: Tokenizer, tokens: Iterable[int]) -> list[str]:
    return [token_label(tokenizer, token) for token in tokens]


def shorten(label: str, length: int = 24) -> str:
    """`label`, cut to fit in a figure."""
    return label if len(label) <= length else label[: length - 1] + "…"


def quoted(text: str) -> str:
    """The opening of `text`, on one line and in quotation marks, for a heading."""
    return f"“{shorten(printable(' '.join(text.split())), 40)}”"


def _escape(character: str) -> str:
    r"""A no-break space is `\u00a0`, since `\xa0` is the label of a lone byte."""
    escape = character.encode("unicode_escape").decode()
    return escape if character.isascii() else escape.replace("\\x", "\\u00")
