"""A text as it was laid out, cut into the spans that a view shades."""

from collections.abc import Iterable

from gptkit.analysis.labels import is_combining, printable
from gptkit.analysis.prompt import inside_character

_JOINERS = "\u200c\u200d"  # of emoji, and of Persian
# Ordinary prose holds these, and no-break and CJK spaces.
_LAYOUT = {"\n": "↵\n"} | {c: c for c in "\t\xa0\u2009\u202f\u3000" + _JOINERS}


def text_spans(pieces: Iterable[bytes]) -> list[tuple[str, int]]:
    """Each span's text and its number of tokens. Tokens that share a character share a span."""
    groups: list[list[bytes]] = []
    for piece in pieces:
        if not groups or not inside_character(piece, 0):
            groups.append([])
        groups[-1].append(piece)

    spans: list[list[bytes]] = []
    for group in groups:
        if not spans or _takes_room(b"".join(group)):
            spans.append([])
        spans[-1] += group
    return [(_shown(b"".join(span)), len(span)) for span in spans]


def _takes_room(piece: bytes) -> bool:
    """An accent or a joiner does not, so a span of its own could be neither seen nor pointed at."""
    return not all(is_combining(c) or c in _JOINERS for c in piece.decode(errors="replace"))


def _shown(piece: bytes) -> str:
    """With a sign for each line's end, and escapes for controls."""
    return "".join(_LAYOUT.get(c) or printable(c) for c in piece.decode(errors="replace"))
