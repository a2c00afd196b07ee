"""An answer or a foil: one token, or a set of tokens.

It is held as it is typed in a command or a table. There a set is a JSON list, `[" is", " was"]`,
or a range of numbers, `00..32`.
"""

import json
import re
from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple

from gptkit.analysis.labels import shorten, token_labels
from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError
from gptkit.bundle.tokenizer import Tokenizer
from gptkit.datasets.formats.rows import as_text
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import one_token

# A token or a set of tokens for all the prompts, or a list with one of those for each prompt.
Answers = str | Set[str] | Iterable[str | Iterable[str]] | None

_RANGE = re.compile(r"(\d{1,9})\.\.(\d{1,9})", re.ASCII)
_WHOLE_NUMBER = re.compile(r"\s*(\d{1,18})(\.0*)?\s*")  # pandas writes 389.0 in a column with gaps
_LIKE_A_SET = re.compile(r"[\[{(].*\w.*[\]})]", re.DOTALL)
HOW_TO_WRITE_A_SET = (
    'In a command or a file, a set is a JSON list, [" is", " was"], or a range, 00..32. '
    'In Python it is also {" is", " was"}.'
)


class IdText(str):
    """A cell of a table that gives tokens by their ids."""


class TokenSet(NamedTuple):
    ids: tuple[int, ...]
    is_set: bool = False  # whether it was written as a set, which may hold just one token

    def label(self, model: Model) -> str:
        """`␣Mary`, `{␣is, ␣was}` or `{33, 34 … 99}`."""
        many = len(self.ids) > 3
        labels = token_labels(model.tokenizer, self.ids[:2] + self.ids[-1:] if many else self.ids)
        if not self.is_set:
            return labels[0]
        short = [shorten(label, 12) for label in labels]
        return "{" + ("{}, {} … {}".format(*short) if many else ", ".join(short)) + "}"


def as_typed(role: str, given: object) -> str | None:
    """What a command takes for one prompt's answer or foil, as Python gave it."""
    if given is None or isinstance(given, str):
        return given
    members = list(given) if isinstance(given, Iterable) else [given]
    for member in members:
        if not isinstance(member, str):
            raise GptkitError(f"The {role} must be text, not {type(member).__name__}.")
    if not members:
        raise GptkitError(f"The set for `{role}` is empty.")
    return json.dumps(sorted(members) if isinstance(given, Set) else members, ensure_ascii=False)


def read_tokens(model: Model, role: str, text: str) -> TokenSet:
    members = _members(model, role, text)
    token = _token_by_id if isinstance(text, IdText) else one_token
    if members is None:
        try:
            return TokenSet((token(model.tokenizer, role, text),))
        except GptkitError as error:
            if not _LIKE_A_SET.fullmatch(text.strip()):
                raise
            raise GptkitError(
                f"The {role} {text!r:.40} is neither a token nor a set. {HOW_TO_WRITE_A_SET}"
            ) from error
    ids = (token(model.tokenizer, f"{role} {member!r:.40}", member) for member in members)
    return TokenSet(tuple(dict.fromkeys(ids)), is_set=True)


def _members(model: Model, role: str, text: str) -> Sequence[str] | None:
    """Those of a set, or None if `text` is not one."""
    if ends := _RANGE.fullmatch(text.strip()):
        numbers = range(int(ends[1]), int(ends[2]) + 1)
        check_int(f"The size of the {role} {ends[0]}", len(numbers), 1, model.tokenizer.size)
        return [str(number).zfill(len(ends[1])) for number in numbers]
    try:
        members = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(members, list) or not members:  # "[]" is a token of GPT-2's
        return None
    return [as_text(member) for member in members]


def _token_by_id(tokenizer: Tokenizer, role: str, text: str) -> int:
    if not (number := _WHOLE_NUMBER.fullmatch(text)):
        raise GptkitError(f"The {role} is in a column for token ids, and {text!r:.40} is not one.")
    return check_int(f"The {role}'s token id", int(number[1]), 0, tokenizer.size - 1)
