"""Cut a text of any length into overlapping windows that fit the model's context."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gptkit.base.checks import check_int


class Window(NamedTuple):
    start: int  # its position in the text
    ids: list[int]
    overlap: int  # how many of its first tokens the window before also held


def windows(
    pieces: Iterable[Sequence[int]], context: int, stride: int | None = None
) -> Iterator[Window]:
    """The windows of the joined `pieces`, `stride` apart. Only one piece is held at a time."""
    stride = checked_stride(stride, context)
    held: list[int] = []
    start = overlap = 0
    for piece in pieces:
        held += piece
        passed = 0
        while len(held) - passed >= context:
            yield Window(start + passed, held[passed : passed + context], overlap)
            passed += stride
            overlap = context - stride
        start += passed
        held = held[passed:]
    if len(held) > overlap:
        yield Window(start, held, overlap)


def checked_stride(stride: int | None, context: int) -> int:
    """Half the context by default."""
    stride = check_int("stride", max(1, context // 2) if stride is None else stride, 1, context)
    return max(1, min(stride, context - 1))  # windows share a token, to predict the next from
