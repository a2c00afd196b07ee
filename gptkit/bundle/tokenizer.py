"""Text to token ids and back, exactly or with an error that says why not."""

import json
import re
import secrets
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain

import tokenizers

from gptkit.base.errors import GptkitError
from gptkit.bundle import tokenizer_variants as variants
from gptkit.bundle.chunks import encode_in_parts
from gptkit.bundle.tokenizer_classes import infer_class

_FALLBACK = re.compile("<0x([0-9A-Fa-f]{2})>")
_NEVER_IN_UTF8 = (0xC0, 0xC1, *range(0xF5, 0x100))
_STAND_IN = 2**32 - 1  # an id that no vocabulary has


class Tokenizer:
    """A `tokenizer.json`, for a model whose embedding has `rows` rows."""

    def __init__(self, definition: str, rows: int) -> None:
        self._inner = tokenizers.Tokenizer.from_str(definition)
        infer_class(self._inner)
        # A training script's settings are saved with its tokenizer, and would cut prompts short.
        self._inner.no_truncation()
        self._inner.no_padding()
        self.opening = _opening(self._inner)  # the ids that transformers puts before each text
        self._inner.post_processor = None  # it would also trim the spaces off offsets
        self._rows = rows
        self._bytes: dict[int, bytes] = {}
        # Copies that know some tokens by secret names only, so that no text can spell them.
        self._renamed: dict[tuple[str, ...], tuple[dict[str, str], Tokenizer]] = {}
        self._byte_level = isinstance(self._inner.decoder, tokenizers.decoders.ByteLevel)
        decoder = self._inner.decoder
        self._decoder_steps: bytes = decoder.__getstate__() if decoder else b""  # JSON

    @cached_property
    def size(self) -> int:
        """How many ids have both a token and a row. Any rows beyond are padding."""
        size = self._rows
        while size and self._inner.id_to_token(size - 1) is None:
            size -= 1
        return size

    @cached_property
    def special_ids(self) -> frozenset[int]:
        """The tokens that mark something, such as a text's end, and are no part of a text."""
        added = self._inner.get_added_tokens_decoder()
        return frozenset(n for n, token in added.items() if token.special)

    def encode(self, text: str) -> list[int]:
        """The ids of `text` as typed, with no start token."""
        return self._encode(text, 0, len(text))

    def encode_continuation(self, text: str) -> list[int]:
        """The ids of `text` where it follows other text, so with no space put before it."""
        return self._continuing.encode(text)

    def encode_chat(self, text: str, controls: tuple[str, ...], spelt: Container[int]) -> list[int]:
        """The ids of `text`, in which `controls` are ordinary text at the indices `spelt`."""
        names = re.compile("|".join(map(re.escape, sorted(controls, key=len)[::-1])) or "(?!)")
        meant = [found[0] for found in names.finditer(text) if found.start() not in spelt]
        ids = self.encode(text)
        if not spelt and meant == [self.added[n] for n in ids if self.added.get(n) in controls]:
            return ids
        if controls not in self._renamed:
            secret = secrets.token_hex(8)
            new = {name: f"<{secret}{n}>" for n, name in enumerate(controls)}
            self._renamed[controls] = new, Tokenizer(variants.renamed(self._inner, new), self._rows)
        new, renamed = self._renamed[controls]
        return renamed.encode(names.sub(lambda x: x[0] if x.start() in spelt else new[x[0]], text))

    def offsets(self, text: str) -> list[int]:
        """For each token of `encode(text)`, the index in `text` of its first character."""
        return [start for start, _ in self._inner.encode(text).offsets]

    def id_of(self, token: str) -> int | None:
        """The id of a token as the vocabulary spells it, if it has a row."""
        number: int | None = self._inner.token_to_id(token)
        return number if number is not None and number < self._rows else None

    def encode_chunks(self, chunks: Iterable[str]) -> Iterator[list[int]]:
        """Encode text of any length in bounded memory. The lists join to `encode` of the whole."""
        return encode_in_parts(chunks, self._encode)

    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`, special tokens included. Bytes that form no character give U+FFFD."""
        if self._byte_level:  # the library would read an added token's letters as byte symbols
            return b"".join(map(self.token_bytes, ids)).decode(errors="replace")
        text: str = self._inner.decode(list(ids), skip_special_tokens=False)
        return text

    def token_bytes(self, token: int) -> bytes:
        """One token's bytes as they stand inside a text, with any space that it brings.

        They may be only a part of a character. A spare row has none.
        """
        if token not in self._bytes:  # a stream asks for each several times
            self._bytes[token] = self._spell(token)
        return self._bytes[token]

    def _spell(self, token: int) -> bytes:
        symbols: str = self._inner.id_to_token(token) or ""
        if self.is_fallback(token):
            return bytes.fromhex(symbols[3:5])
        if b'"ByteLevel"' not in self._decoder_steps:
            letter, before, after = self._surroundings
            text = self.decode([letter, token, letter])
            return text[before : len(text) - after].encode()
        if token in self.added:
            return self.added[token].encode()
        try:
            return bytes(map(_byte_of_symbol().__getitem__, symbols))
        except KeyError:  # written into the vocabulary as plain text
            return symbols.encode()

    def is_fallback(self, token: int) -> bool:
        """Whether `token` is one of SentencePiece's `<0xE7>`, which spell unknown characters."""
        falls_back = b'"ByteFallback"' in self._decoder_steps
        return falls_back and bool(_FALLBACK.fullmatch(self._inner.id_to_token(token) or ""))

    @cached_property
    def _continuing(self) -> "Tokenizer":
        if not variants.puts_space_first(self._inner):
            return self
        return Tokenizer(variants.without_first_space(self._inner), self._rows)

    @cached_property
    def _surroundings(self) -> tuple[int, int, int]:
        """A plain token, and how long it is at the start of a text and at the end.

        A decoder treats the ends of a text apart, so a token is read between two of these.
        """
        plain = (n for n in range(self._rows) if (self._inner.id_to_token(n) or "").isalnum())
        letter = next(plain, 0)
        alone = len(self.decode([letter]))
        return letter, alone, len(self.decode([letter, letter])) - alone

    def _encode(self, text: str, start: int, stop: int) -> list[int]:
        """The ids of `text`, unless the library would lose a part of text[start:stop]."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise GptkitError(
                f"The text is not valid UTF-8 at character {error.start + 1}. "
                "Save its file in the UTF-8 encoding, or set the terminal to it."
            ) from None
        try:
            ids: list[int] = self._inner.encode_batch_fast([text], add_special_tokens=False)[0].ids
        except Exception as error:  # it has no unknown token. Its errors have no type of their own.
            self._check_known(text, 0, len(text))
            raise GptkitError(f"This model's tokenizer cannot encode the text: {error}.") from None
        if not self._knows_every_byte:
            if self._unknown is not None and self._unknown in ids:
                self._check_unknown_tokens(self._unknown, text, start, stop)
            elif self._unknown is None and self._by_character:
                self._check_known(text, start, stop)
        if ids and max(ids) >= self._rows:
            raise GptkitError(
                f"The token {self.decode([max(ids)])!r} (id {max(ids)}) has no row in "
                f"the model's embedding, which has {self._rows}. Leave it out, or resize the "
                "embedding and export again."
            )
        return ids

    @cached_property
    def added(self) -> dict[int, str]:
        """The tokens that are found by their names, before the rest of a text is split."""
        return {n: token.content for n, token in self._inner.get_added_tokens_decoder().items()}

    @cached_property
    def _by_character(self) -> bool:
        """BPE builds on characters, and drops those that it lacks. The others look up words."""
        return isinstance(self._inner.model, tokenizers.models.BPE)

    @cached_property
    def _knows_every_byte(self) -> bool:
        symbols = (s for s, byte in _byte_of_symbol().items() if byte not in _NEVER_IN_UTF8)
        return self._byte_level and all(self._inner.token_to_id(s) is not None for s in symbols)

    @cached_property
    def _unknown(self) -> int | None:
        model = self._inner.model
        if isinstance(model, tokenizers.models.Unigram):
            number: int | None = json.loads(model.__getstate__())["unk_id"]
        else:
            number = model.token_to_id(model.unk_token) if model.unk_token else None
        return number

    def _check_unknown_tokens(self, unknown: int, text: str, start: int, stop: int) -> None:
        """The unknown token may stand only for itself, typed out."""
        encoding = self._inner.encode(text, add_special_tokens=False)
        name = re.compile(rf"\s*{re.escape(self._inner.id_to_token(unknown) or '')}\s*", re.I)
        for token, (first, last) in zip(encoding.ids, encoding.offsets, strict=True):
            lost = token == unknown and start <= first < stop
            if lost and (unit := name.sub("", text[first:last])):
                raise _not_in_vocabulary(unit)

    def _check_known(self, text: str, start: int, stop: int) -> None:
        """Refuse what a vocabulary with no unknown token lacks."""
        added = "|".join(map(re.escape, sorted(self.added.values(), key=len, reverse=True)))
        found = re.finditer(added, text) if added else ()
        edges = [0, *(edge for token in found for edge in token.span()), len(text)]
        spans = zip(edges[::2], edges[1::2], strict=True)
        parts = (text[max(first, start) : min(last, stop)] for first, last in spans)
        units = (part if self._by_character else self._words(part) for part in parts)
        for unit in dict.fromkeys(chain.from_iterable(units)):
            pieces = "".join(self._words(unit)) if self._by_character else [unit]
            if not all(map(self._has_token_for, pieces)):
                raise _not_in_vocabulary(unit)

    def _words(self, text: str) -> list[str]:
        """`text` as the vocabulary is asked for it: normalised, and split without separators."""
        if self._inner.normalizer:
            text = self._inner.normalizer.normalize_str(text)
        if not self._inner.pre_tokenizer:
            return [text] if text else []
        return [word for word, _ in self._inner.pre_tokenizer.pre_tokenize_str(text)]

    def _has_token_for(self, piece: str) -> bool:
        try:
            return bool(self._inner.model.tokenize(piece))
        except Exception:
            return False


def _opening(tokenizer: tokenizers.Tokenizer) -> list[int]:
    """What the post-processor puts first. What it puts last would close a text that is to go on."""
    text = tokenizer.encode("", add_special_tokens=False)
    text.pad(1, pad_id=_STAND_IN)
    ids: list[int] = tokenizer.post_process(text).ids
    return ids[: ids.index(_STAND_IN)]


def _not_in_vocabulary(unit: str) -> GptkitError:
    what = f"character {unit!r} (U+{ord(unit):04X})" if len(unit) == 1 else f"word {unit[:40]!r}"
    return GptkitError(f"The {what} is not in this model's vocabulary. Remove or replace it.")


@cache
def _byte_of_symbol() -> dict[str, int]:
    """GPT-2's alphabet: visible Latin-1 bytes stand for themselves, the rest count up from 256."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
    hidden = [byte for byte in range(256) if byte not in visible]
    return {chr(b): b for b in visible} | {chr(256 + n): b for n, b in enumerate(hidden)}
