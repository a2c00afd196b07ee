"""A text's numbered lines, as they arrive."""

import io
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from gptkit.files.textfile import TextPath, read_text

Line = tuple[int, str]  # its number, from 1, and its text

MAX_LINE_CHARS = 10_000_000


def read_lines(path: TextPath) -> Iterator[Line]:
    """Each line that is not blank, without its end."""
    return ((n, without_end(line)) for n, line in Lines(read_text(path)) if line.strip())


def without_end(line: str) -> str:
    return line.removesuffix("\n").removesuffix("\r")


class Lines(Iterator[Line]):
    """Each line keeps its end: LF, CRLF or CR. No piece may stop in the middle of a CRLF.

    A line of over MAX_LINE_CHARS is cut short, though still over it, for its reader to refuse.
    """

    def __init__(self, pieces: Iterable[str]) -> None:
        self._pieces = iter(pieces)
        self._held: deque[Line] = deque()
        self._count, self._unfinished = 0, ""
        self.first_end = "\n"  # how the first line ends, once it is read

    @classmethod
    def of(cls, numbered: Sequence[Line]) -> "Lines":
        lines = cls(())
        lines.put_back(numbered)
        return lines

    def __next__(self) -> Line:
        if not self._hold(1):
            raise StopIteration
        return self._held.popleft()

    def peek(self, count: int, wait: bool = True) -> list[Line]:
        """The next `count` lines. Unless `wait`, only those that came with the first of them."""
        self._hold(count if wait else 1)
        return list(islice(self._held, count))

    def put_back(self, lines: Sequence[Line]) -> None:
        self._held.extendleft(reversed(lines))

    def ready(self) -> bool:
        return any(line.strip() for _, line in self._held)

    def _hold(self, count: int) -> bool:
        while len(self._held) < count and (piece := next(self._pieces, None)) is not None:
            for part in io.StringIO(piece, newline=""):
                if part.endswith(("\n", "\r")):
                    self._finish(part)
                elif len(self._unfinished) <= MAX_LINE_CHARS:
                    self._unfinished += part
        if len(self._held) < count and self._unfinished:
            self._finish("")
        return len(self._held) >= count

    def _finish(self, last_part: str) -> None:
        if not self._count and last_part:
            self.first_end = last_part.removeprefix(without_end(last_part))
        self._count += 1
        self._held.append((self._count, self._unfinished + last_part))
        self._unfinished = ""
