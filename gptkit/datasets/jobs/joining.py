"""Whether a space belongs between two parts of a text, such as a context and what follows it.

Cells hold no space at their ends, so it has to be put back where prose would have one.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

_REACH = 40  # characters on each side of the join, which are enough to judge by

# Scripts that put no spaces between words: Thai to Tibetan, Burmese, Khmer, Chinese and Japanese.
_UNSPACED = re.compile(
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff"
    "\uff00-\uff9f\U00020000-\U0003ffff]"
)
_QUOTE = "[\"'‘’‚“”„«»‹›]"  # languages differ on which way each faces, so its place decides
_OPENS = re.compile(
    rf"""( [(\[{{¿¡„‚]
         | (^|[\s(\[{{—]) {_QUOTE}+       # a quotation mark before its word
         | (^|\s) [$£€¥]
         | \w [-‐–—/]                     # well-, and/
         | \b ([cdjlmnst]|qu) ['’]        # l'homme
         | [\u3001-\u301f！（），：；？]   # these are as wide as a mark and its space
         )\Z""",
    re.VERBOSE | re.IGNORECASE,
)
_CLOSES = re.compile(
    r"""  [,;:!?…%)\]}،؛؟।॥\u3001-\u301f！（），：；？]
        | \. (?!\w)                                       # but not .5
        | (n['’]t | ['’](s|d|m|t|ll|re|ve)) \b            # a clitic
        | ['’”»›] (?!\w)
    """,
    re.VERBOSE | re.IGNORECASE,
)


def separator(context: str, text: str) -> str:
    """One space, unless either side brings its own or the two are written together."""
    return _separator(context[-_REACH:], text[:_REACH], _marks(context))


def spaced(parts: Iterable[str]) -> Iterator[str]:
    """Each of a text's parts, after its `separator` from all before it. A blank one is empty."""
    end, marks = "", Counter[str]()
    for part in parts:
        own = _separator(end, part[:_REACH], marks) + part if part.strip() else ""
        end = (end + own)[-_REACH:]
        marks.update(_marks(own))
        yield own


def _marks(text: str) -> Counter[str]:
    return Counter(re.findall('["„“]', text))


def _separator(end: str, start: str, marks: Counter[str]) -> str:
    """`marks` counts the quotation marks in all of the text that `end` ends."""
    if not end or not start or end[-1].isspace() or start[0].isspace():
        return ""
    unspaced = _UNSPACED.search(end.split()[-1]) and _UNSPACED.search(start.split()[0])
    together = unspaced or _OPENS.search(end) or _CLOSES.match(start) or _unquotes(marks, start)
    return "" if together else " "


def _unquotes(marks: Counter[str], text: str) -> bool:
    """Whether `text` begins by closing a quotation, with a mark that could as well open one."""
    if text[1:2].isalnum():
        return False
    if text[0] == '"':
        return marks['"'] % 2 == 1
    return text[0] == "“" and marks["„"] > marks["“"]
