"""Keep a spreadsheet from running a CSV cell as a formula, in a way that can be undone."""

import re

_FORMULA = re.compile(r"\s*(=|[-+@]\s*\S)")
_NUMBER = re.compile(r"\s*[-+][\d.,]+([eE][-+]?\d+)?%?\s*")


def escaped(text: str) -> str:
    """An apostrophe goes before a formula, and before text that looks like an escaped one."""
    return f"'{text}" if _is_formula(text.lstrip("'")) else text


def unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and _is_formula(text.lstrip("'")) else text


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text)
