"""The form that a text is to have: a JSON schema, a regex, or choices, which become a regex."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gptkit.base.defaults import MAX_GRAMMAR_CHARS
from gptkit.base.errors import GptkitError


class Pattern(NamedTuple):
    option: str  # the one that gave it
    text: str


def pattern_of(schema: object, regex: object, choices: object) -> Pattern | None:
    """From the one that is not None."""
    if sum(given is not None for given in (schema, regex, choices)) > 1:
        raise GptkitError("Give only one of schema, regex and choices.")
    if schema is not None:
        return _bounded("schema", _schema_text(schema))
    if choices is not None:
        return _bounded("choices", _alternatives(choices))
    if not isinstance(regex, str | None):
        raise GptkitError(f"regex must be a string, not {type(regex).__name__}.")
    return None if regex is None else _bounded("regex", regex)


def _bounded(option: str, text: str) -> Pattern:
    if len(text) > MAX_GRAMMAR_CHARS:
        raise GptkitError(f"The {option} must come to at most {MAX_GRAMMAR_CHARS:,} characters.")
    return Pattern(option, text)


def _schema_text(schema: object) -> str:
    try:
        if isinstance(schema, str):
            schema = json.loads(_bounded("schema", schema).text)
        if isinstance(schema, Mapping):
            return json.dumps(dict(schema), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise GptkitError(f"The schema is not valid JSON: {error}.") from None
    raise GptkitError(
        'schema must be a JSON schema, such as {"type": "object"}. '
        "A pydantic class gives its own with model_json_schema()."
    )


def _alternatives(choices: object) -> str:
    listed = choices if isinstance(choices, Sequence) and not isinstance(choices, str) else ()
    if not listed or not all(isinstance(choice, str) for choice in listed):
        raise GptkitError('choices must be a list of strings, such as [" yes", " no"].')
    return "|".join("".join(map(_literal, choice)) for choice in listed)


def _literal(character: str) -> str:
    return character if character.isalnum() or character == " " else f"\\x{{{ord(character):x}}}"
