"""Turn tokens into text as they arrive: whole characters only, and nothing of a stop string."""

from collections.abc import Sequence
from os.path import commonprefix

from gptkit.bundle.tokenizer import Tokenizer

_PARTIAL = "\ufffd"  # what the bytes of an unfinished character decode to


class TextStream:
    """The pieces that `add` and `finish` return are what the tokens add to the prompt's text."""

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int], stops: Sequence[str]) -> None:
        self.stopped = False
        self._tokenizer, self._stops = tokenizer, stops
        self._held = ""  # might be the start of a stop string
        self._waived = 0  # how much of what has not been released came too early to stop
        self._restart(prompt)

    def add(self, token: int, may_stop: bool = True) -> str:
        self._window.append(token)
        decoded = self._tokenizer.decode(self._window)
        whole = decoded.rstrip(_PARTIAL)
        new = self._unseen(whole)
        text = self._held + new
        if not may_stop:
            self._waived = len(text)
        elif (start := self._first_stop(text)) is not None:
            self.stopped = True
            return text[:start]
        if self._tokenizer.is_fallback(token):  # one bad byte would spoil its whole run
            return ""
        if whole == decoded:
            self._restart(self._window)
        elif new:
            self._seen = whole
        return self._release(text)

    def finish(self) -> str:
        """What was held back for a character or a stop string that never came."""
        if self.stopped:
            return ""
        return self._held + self._unseen(self._tokenizer.decode(self._window))

    def _first_stop(self, text: str) -> int | None:
        starts = (text.find(stop, max(0, self._waived - len(stop) + 1)) for stop in self._stops)
        return min((start for start in starts if start >= 0), default=None)

    def _restart(self, ids: Sequence[int]) -> None:
        """Keep the last character's tokens: a token may get its space only after another."""
        last = list(ids[-4:])  # a character has at most four bytes
        starts = (n for n in reversed(range(len(last))) if self._starts_character(last[n]))
        self._window = last[next(starts, 0) :]
        self._seen = self._tokenizer.decode(self._window)

    def _starts_character(self, token: int) -> bool:
        first = self._tokenizer.token_bytes(token)[:1]
        return bool(first) and not b"\x80" <= first < b"\xc0"

    def _unseen(self, decoded: str) -> str:
        return decoded[len(commonprefix([self._seen, decoded])) :]  # noqa: RUF071 (text, not paths)

    def _release(self, text: str) -> str:
        cut = next(
            (
                start
                for start in range(len(text))
                if any(stop.startswith(text[start:]) for stop in self._stops)
            ),
            len(text),
        )
        self._held, self._waived = text[cut:], max(0, self._waived - cut)
        return text[:cut]
