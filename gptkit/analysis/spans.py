"""A text as it was laid out, cut into the spans that a view shades."""

from collections.abc import Iterable

from gptkit.analysis.labels import printable
from gptkit.analysis.prompt import inside_character

# Ordinary prose holds these: no-break and CJK spaces, and the joiners of emoji and of Persian.
_LAYOUT = {"\n": "↵\n"} | {c: c for c in "\t\xa0\u2009\u202f\u3000\u200c\u200d"}


def text_spans(pieces: Iterable[bytes]) -> list[tuple[str, int]]:
    """Each span's text and its number of tokens. Tokens that share a character share a span."""
    groups: list[list[bytes]] = []
    for piece in pieces:
        if not groups or not inside_character(piece, 0):
            groups.append([])
        groups[-1].append(piece)
    return [(_shown(b"".join(group)), len(group)) for group in groups]


def _shown(piece: bytes) -> str:
    """With a sign for each line's end, and escapes for controls."""
    return "".join(_LAYOUT.get(c) or printable(c) for c in piece.decode(errors="replace"))
