"""A row as one of an answer's `choices`: whole, or a part at a time."""

import codecs
from abc import ABC, abstractmethod
from collections import abc
from typing import Any, ClassVar

from gptkit.bundle.tokenizer import Tokenizer
from gptkit.runtime.decoding.logprobs import TokenScore
from gptkit.runtime.decoding.sequence import Sequence
from gptkit.server.bodies import Completion
from gptkit.server.loop import Progress, new_tokens
from gptkit.server.tokens import token_text

_REASONS = {"eos": "stop", "stop": "stop", "length": "length", "context": "length"}


class Choice(ABC):
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, seq: Sequence, index: int, tokenizer: Tokenizer, logprobs: bool) -> None:
        self.seq, self._index, self._tokenizer, self._logprobs = seq, index, tokenizer, logprobs
        self._sent = Progress(0, 0, False)
        self._first = True

    def up_to(self, progress: Progress, stream: bool) -> dict[str, Any] | None:
        """What has not been sent yet, if there is any."""
        seq, sent, self._sent = self.seq, self._sent, progress
        text = "".join(seq.pieces[sent.pieces : progress.pieces])
        scores = seq.scores[sent.scores : progress.scores]
        if not (text or scores or progress.done):
            return None
        reason = _REASONS[seq.finish_reason] if progress.done and seq.finish_reason else None
        own = self._contents(text, scores, reason is not None, stream)
        self._first = False
        return {"index": self._index, **own, "finish_reason": reason}

    @abstractmethod
    def _contents(
        self, text: str, scores: abc.Sequence[TokenScore], last: bool, stream: bool
    ) -> dict[str, Any]: ...


class TextChoice(Choice):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(
        self, seq: Sequence, index: int, tokenizer: Tokenizer, prompt: str, body: Completion
    ) -> None:
        super().__init__(seq, index, tokenizer, body.logprobs is not None)
        self._prompt, self._echo, self._detailed = prompt, body.echo, body.token_details
        self._offset = 0
        self._characters = codecs.getincrementaldecoder("utf-8")("replace")

    def _contents(
        self, text: str, scores: abc.Sequence[TokenScore], last: bool, stream: bool
    ) -> dict[str, Any]:
        seq = self.seq
        if self._first and self._echo:
            text = self._prompt + text
        if not self._logprobs:
            return {"text": text, "logprobs": None}
        read = [None, *seq.prompt_scores] if self._first and self._echo else []
        entries = list(map(self._entry, seq.ids, read))
        if self._first:
            self._offset = len(self._prompt)
        # With any end token: lm-eval drops the last entry.
        entries += [self._entry(score.token, score) for score in scores]
        keys = ("tokens", "token_logprobs", "top_logprobs", "text_offset")
        columns = {key: [entry[n] for entry in entries] for n, key in enumerate(keys)}
        if self._detailed:
            columns["details"] = list(map(self._details, [*read, *scores]))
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

    def _entry(self, token: int, score: TokenScore | None) -> tuple[Any, ...]:
        name, offset = token_text(self._tokenizer, token), self._offset
        self._offset += len(self._characters.decode(self._tokenizer.token_bytes(token)))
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
        self, text: str, scores: abc.Sequence[TokenScore], last: bool, stream: bool
    ) -> dict[str, Any]:
        message = {"role": "assistant", "content": text} if self._first else {"content": text}
        if last and len(self.seq.scores) > new_tokens(self.seq):
            scores = scores[:-1]  # the end token is no part of the message
        logprobs = {"content": list(map(self._entry, scores))} if self._logprobs else None
        return {"delta" if stream else "message": message, "logprobs": logprobs}

    def _entry(self, score: TokenScore) -> dict[str, Any]:
        top = list(map(self._token, score.top_ids, score.top_log_probs))
        return self._token(score.token, score.log_prob) | {"top_logprobs": top}

    def _token(self, token: int, log_prob: float) -> dict[str, Any]:
        name, raw = token_text(self._tokenizer, token), self._tokenizer.token_bytes(token)
        return {"token": name, "logprob": log_prob, "bytes": list(raw)}
