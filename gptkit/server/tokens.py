"""The tokenising routes, in the shapes that lm-eval reads, and how an answer shows a token."""

import codecs
from contextlib import ExitStack
from functools import partial

from starlette.responses import Response

from gptkit.bundle.tokenizer import Tokenizer
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import text_ids, typed_ids
from gptkit.server import bodies
from gptkit.server.endpoint import json_response
from gptkit.server.service import Service


async def tokenize(service: Service, body: bodies.Tokenize, _: ExitStack) -> Response:
    model, encode = service.model, text_ids if body.add_special_tokens else typed_ids
    ids = await service.aside(partial(encode, model.bundle, body.prompt))
    return json_response(
        {"tokens": ids, "count": len(ids), "max_model_len": model.config.n_positions}
    )


async def detokenize(service: Service, body: bodies.Detokenize, _: ExitStack) -> Response:
    return json_response({"prompt": await service.aside(lambda: service.model.decode(body.tokens))})


def tokenizer_info(model: Model) -> dict[str, object]:
    config = model.config
    special = {
        "bos_token": model.bundle.start_token,
        "eos_token": next(iter(config.eos_token_ids), None),
    }
    return {
        **{name: None if n is None else model.decode([n]) for name, n in special.items()},
        "chat_template": model.bundle.chat_template,
        "vocab_size": model.tokenizer.size,
        "max_model_len": config.n_positions,
    }


def token_text(tokenizer: Tokenizer, token: int) -> str:
    """A part of a character is spelt out as OpenAI does, so that no two tokens look the same."""
    raw = tokenizer.token_bytes(token)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in raw)


class Offsets:
    """Where tokens start in the text that they spell. The parts of a character share its offset."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._finished = 0  # characters

    @property
    def length(self) -> int:
        """Of the text so far, with any character that is unfinished."""
        return self._finished + bool(self._decoder.getstate()[0])

    def add(self, token: int) -> int:
        """The offset of the next token."""
        raw = self._tokenizer.token_bytes(token)
        self._finished += len(self._decoder.decode(raw[:1]))
        start = self.length - bool(raw)  # its first byte is in the last character
        self._finished += len(self._decoder.decode(raw[1:]))
        return start
