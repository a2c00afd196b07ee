"""The form that a text is to have: a JSON schema, a regex, or choices."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gptkit.base.defaults import MAX_GRAMMAR_CHARS
from gptkit.base.errors import GptkitError

MAX_CHOICES = 20_000

_ANNOTATIONS = {"$schema", "$id", "$comment", "title", "description", "default", "examples"}
_TYPES: dict[type, tuple[str, ...]] = {
    str: ("string",),
    int: ("integer", "number"),
    float: ("number",),
    bool: ("boolean",),
    list: ("array",),
    dict: ("object",),
    type(None): ("null",),
}


class Pattern(NamedTuple):
    option: str  # the one that gave it
    text: str  # of choices, as a JSON list


def pattern_of(schema: object, regex: object, choices: object) -> Pattern | None:
    """From the one that is not None."""
    if sum(given is not None for given in (schema, regex, choices)) > 1:
        raise GptkitError("Give only one of schema, regex and choices.")
    if schema is not None:
        return _bounded("schema", _schema_text(schema))
    if choices is not None:
        return _bounded("choices", _choices_text(choices))
    if not isinstance(regex, str | None):
        raise GptkitError(f"regex must be a string, not {type(regex).__name__}.")
    return None if regex is None else _bounded("regex", regex)


def whole_texts(pattern: Pattern | None) -> tuple[str, ...] | None:
    """Every text that fits, if the pattern does no more than list them."""
    if pattern is None or pattern.option == "regex":
        return None
    given = json.loads(pattern.text)
    if pattern.option == "schema":
        given = [json.dumps(value, ensure_ascii=False) for value in _listed_values(given) or ()]
    if len(given) > MAX_CHOICES:
        raise GptkitError(
            f"The {pattern.option} may list at most {MAX_CHOICES:,} texts. For more, give a regex."
        )
    return tuple(given) or None


def _listed_values(schema: object) -> list[object] | None:
    """Those of a schema that is only an `enum`, however it is written."""
    if not isinstance(schema, dict):
        return None
    types = schema.get("type")
    rules = schema.keys() - _ANNOTATIONS - {"type"}
    if rules == {"enum"} and isinstance(schema["enum"], list):
        values = schema["enum"]
    elif rules == {"const"}:
        values = [schema["const"]]
    elif rules == {"anyOf"} and isinstance(schema["anyOf"], list):
        cases = [_listed_values(case) for case in schema["anyOf"]]
        if not all(cases):
            return None
        values = [value for case in cases for value in case or ()]
    elif not rules and types in ("boolean", "null"):
        values = [True, False, None]
    else:
        return None
    if types is None:
        return values
    allowed = types if isinstance(types, list) else [types]
    return [value for value in values if any(name in allowed for name in _TYPES[type(value)])]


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


def _choices_text(choices: object) -> str:
    listed = choices if isinstance(choices, Sequence) and not isinstance(choices, str) else ()
    if not listed or not all(isinstance(choice, str) for choice in listed):
        raise GptkitError('choices must be a list of strings, such as [" yes", " no"].')
    return json.dumps(list(listed), ensure_ascii=False)
