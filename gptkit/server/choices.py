"""A sequence as one of an answer's `choices`: whole, or a part at a time."""

from abc import ABC, abstractmethod
from collections import abc
from typing import Any, ClassVar, NamedTuple

from gptkit.bundle import Bundle
from gptkit.bundle.tokenizer import Tokenizer
from gptkit.runtime.decoding.logprobs import TokenScore
from gptkit.runtime.decoding.sequence import Sequence
from gptkit.runtime.prompts import Prompt, prompt_offsets
from gptkit.server.bodies import TextCompletion
from gptkit.server.loop import Progress, new_tokens
from gptkit.server.tokens import Offsets, token_text

_REASONS = {"eos": "stop", "stop": "stop", "length": "length", "context": "length"}


class Echo(NamedTuple):
    """A prompt's text, and where in it each token starts."""

    text: str
    offsets: list[int]

    @classmethod
    def of(cls, bundle: Bundle, prompt: Prompt) -> "Echo":
        prompt = prompt or ""
        if isinstance(prompt, str):
            return cls(prompt, prompt_offsets(bundle, prompt))
        text, offsets = bundle.tokenizer.decode(prompt), Offsets(bundle.tokenizer)
        starts = list(map(offsets.add, prompt))
        dropped = offsets.length - len(text)  # SentencePiece drops the first word's space
        return cls(text, [max(0, start - dropped) for start in starts])


class Written(NamedTuple):
    """A new token, and where it starts in the new text."""

    score: TokenScore
    offset: int


class Choice(ABC):
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, seq: Sequence, index: int, tokenizer: Tokenizer, logprobs: bool) -> None:
        self.seq, self.logprobs, self._index, self._tokenizer = seq, logprobs, index, tokenizer
        self._seen = Progress(0, 0, False)
        self._first = True
        self._length = 0  # of the text that has been sent
        self._offsets = Offsets(tokenizer)
        self._held: list[Written] = []

    def up_to(self, progress: Progress, stream: bool) -> dict[str, Any] | None:
        """What has not been sent yet, if there is any."""
        seq, seen, self._seen = self.seq, self._seen, progress
        text = "".join(seq.pieces[seen.pieces : progress.pieces])
        self._length += len(text)
        tokens = self._release(seq.scores[seen.scores : progress.scores], progress.done)
        if not (text or tokens or progress.done):
            return None
        reason = _REASONS[seq.finish_reason] if progress.done and seq.finish_reason else None
        own = self._contents(text, tokens, reason is not None, stream)
        self._first = False
        return {"index": self._index, **own, "finish_reason": reason}

    def _release(self, scores: abc.Sequence[TokenScore], done: bool) -> list[Written]:
        """A token that may be part of a stop string waits for its text, and so may never go."""
        tokens = self._held + [Written(x, self._offsets.add(x.token)) for x in scores]
        if not self.seq.options.stops or (done and self.seq.finish_reason != "stop"):
            return tokens
        count = sum(token.offset < self._length for token in tokens)
        self._held = tokens[count:]
        return tokens[:count]

    @abstractmethod
    def _contents(
        self, text: str, tokens: list[Written], last: bool, stream: bool
    ) -> dict[str, Any]: ...


class TextChoice(Choice):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(
        self, seq: Sequence, index: int, tokenizer: Tokenizer, prompt: Echo, body: TextCompletion
    ) -> None:
        super().__init__(seq, index, tokenizer, body.logprobs is not None)
        self._prompt, self._echo, self._detailed = prompt, body.echo, body.token_details

    def _contents(
        self, text: str, tokens: list[Written], last: bool, stream: bool
    ) -> dict[str, Any]:
        seq, prompt = self.seq, self._prompt
        if self._first and self._echo:
            text = prompt.text + text
        if not self.logprobs:
            return {"text": text, "logprobs": None}
        read = [None, *seq.prompt_scores] if self._first and self._echo else []
        entries = list(map(self._entry, seq.ids, read, prompt.offsets))
        # With any end token: lm-eval drops the last entry.
        entries += [self._entry(x.token, x, len(prompt.text) + offset) for x, offset in tokens]
        keys = ("tokens", "token_logprobs", "top_logprobs", "text_offset")
        columns = {key: [entry[n] for entry in entries] for n, key in enumerate(keys)}
        if self._detailed:
            scores = [*read, *(token.score for token in tokens)]
            columns["details"] = list(map(self._details, scores))
        return {"text": text, "logprobs": columns}

    def _details(self, score: TokenScore | None) -> dict[str, Any]:
        """A token's text does not lead back to its id. Only the prompt's first has no score."""

        def one(token: int, log_prob: float | None) -> dict[str, Any]:
            raw = self._tokenizer.token_bytes(token)
            return {"id": token, "bytes": list(raw), "logprob": log_prob}

        if score is None:
            return one(self.seq.ids[0], None) | {"top": []}
        top = list(map(one, score.top_ids, score.top_log_probs))
        return one(score.token, score.log_prob) | {"top": top}

    def _entry(self, token: int, score: TokenScore | None, offset: int) -> tuple[Any, ...]:
        name = token_text(self._tokenizer, token)
        if score is None:
            return name, None, None, offset
        top = {
            token_text(self._tokenizer, other): log_prob
            for other, log_prob in zip(score.top_ids, score.top_log_probs, strict=True)
        }
        return name, score.log_prob, top | {name: score.log_prob}, offset


class ChatChoice(Choice):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _contents(
        self, text: str, tokens: list[Written], last: bool, stream: bool
    ) -> dict[str, Any]:
        message = {"role": "assistant", "content": text} if self._first else {"content": text}
        if last and len(self.seq.scores) > new_tokens(self.seq):
            tokens = tokens[:-1]  # the end token is no part of the message
        logprobs = {"content": [self._entry(x.score) for x in tokens]} if self.logprobs else None
        return {"delta" if stream else "message": message, "logprobs": logprobs}

    def _entry(self, score: TokenScore) -> dict[str, Any]:
        top = list(map(self._token, score.top_ids, score.top_log_probs))
        return self._token(score.token, score.log_prob) | {"top_logprobs": top}

    def _token(self, token: int, log_prob: float) -> dict[str, Any]:
        name, raw = token_text(self._tokenizer, token), self._tokenizer.token_bytes(token)
        return {"token": name, "logprob": log_prob, "bytes": list(raw)}
