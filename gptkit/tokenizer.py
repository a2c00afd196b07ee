"""Text to token ids and back, exactly or with an error that says why not."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property

import tokenizers

from gptkit.errors import GptkitError

# GPT-2 never joins a word to the white space after it, so text can be cut there.
_LAST_WORD_END = re.compile(r".*\S(?=[ \n])", re.DOTALL)
_CHUNK_CHARS = 1 << 16
_MAX_UNBROKEN_CHARS = 1 << 19


class Tokenizer:
    """A `tokenizer.json`, for a model whose embedding has `rows` rows."""

    def __init__(self, definition: str, rows: int) -> None:
        self._inner = tokenizers.Tokenizer.from_str(definition)
        # A training script's settings are saved with its tokenizer, and would cut prompts short.
        self._inner.no_truncation()
        self._inner.no_padding()
        self._rows = rows
        self._byte_level = isinstance(self._inner.decoder, tokenizers.decoders.ByteLevel)

    @cached_property
    def size(self) -> int:
        """How many ids have both a token and a row. Any rows beyond are padding."""
        last_added = max(self._inner.get_added_tokens_decoder(), default=-1)
        known: int = max(self._inner.get_vocab_size(with_added_tokens=False), last_added + 1)
        return min(known, self._rows)

    def encode(self, text: str) -> list[int]:
        """The ids of `text` as typed: no start token, no added space."""
        self._check_characters(text)
        ids: list[int] = self._inner.encode_batch_fast([text], add_special_tokens=False)[0].ids
        if ids and max(ids) >= self._rows:
            raise GptkitError(
                f"The token {self._inner.id_to_token(max(ids))!r} (id {max(ids)}) has no row in "
                f"the model's embedding, which has {self._rows}. Leave it out, or resize the "
                "embedding and export again."
            )
        return ids

    def encode_chunks(self, chunks: Iterable[str]) -> Iterator[list[int]]:
        """Encode text of any length in bounded memory. The pieces join to `encode` of the whole."""
        held = ""
        for chunk in chunks:
            for start in range(0, len(chunk), _CHUNK_CHARS):
                held += chunk[start : start + _CHUNK_CHARS]
                if len(held) < _CHUNK_CHARS:
                    continue
                words = _LAST_WORD_END.match(held)
                if words or len(held) > _MAX_UNBROKEN_CHARS:
                    cut = words.end() if words else len(held)
                    yield self.encode(held[:cut])
                    held = held[cut:]
        if held:
            yield self.encode(held)

    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`, special tokens included. Bytes that form no character give U+FFFD."""
        text: str = self._inner.decode(list(ids), skip_special_tokens=False)
        return text

    def token_bytes(self, token: int) -> bytes:
        """One token's bytes, which may be only a part of a character."""
        if self._byte_level and token not in self._added_ids:
            return bytes(_byte_of_symbol()[symbol] for symbol in self._inner.id_to_token(token))
        return self.decode([token]).encode()

    @cached_property
    def _added_ids(self) -> frozenset[int]:
        return frozenset(self._inner.get_added_tokens_decoder())

    def _check_characters(self, text: str) -> None:
        """Refuse what the library would drop in silence."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise GptkitError(
                f"The text is not valid UTF-8 at character {error.start + 1}. "
                "Check the encoding of the terminal or file that it came from."
            ) from None
        if self._byte_level and self._knows_every_byte:
            return
        for added in self._inner.get_added_tokens_decoder().values():
            text = text.replace(added.content, "")
        for character in dict.fromkeys(text):
            if not self._knows(character):
                raise GptkitError(
                    f"The character {character!r} (U+{ord(character):04X}) is not in this "
                    "model's vocabulary. Remove or replace it."
                )

    @cached_property
    def _knows_every_byte(self) -> bool:
        return all(self._inner.token_to_id(symbol) is not None for symbol in _byte_of_symbol())

    def _knows(self, character: str) -> bool:
        try:
            ids = self._inner.encode(character, add_special_tokens=False).ids
        except Exception:  # the library's error for an unknown piece has no type of its own
            return False
        if character.isspace() and self._inner.pre_tokenizer is not None and not self._byte_level:
            return True  # a separator of words needs no token
        lost = "\ufffd" in self.decode(ids) and character != "\ufffd"
        return (
            bool(ids) and not lost and self._added_ids.isdisjoint(ids) and self._unknown not in ids
        )

    @cached_property
    def _unknown(self) -> int | None:
        name = getattr(self._inner.model, "unk_token", None)
        return self._inner.token_to_id(name) if name else None


@cache
def _byte_of_symbol() -> dict[str, int]:
    """GPT-2's alphabet: visible Latin-1 bytes stand for themselves, the rest count up from 256."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
    hidden = [byte for byte in range(256) if byte not in visible]
    return {chr(b): b for b in visible} | {chr(256 + n): b for n, b in enumerate(hidden)}
