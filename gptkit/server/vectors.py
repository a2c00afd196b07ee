"""The routes that read a text once and answer with numbers: embeddings and activations."""

import base64
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from starlette.responses import Response

from gptkit.architecture import activations as named
from gptkit.base.arrays import Array
from gptkit.runtime.edits import Edit, fit_edits
from gptkit.runtime.embedding import embedding_ids
from gptkit.runtime.forward import read_prompts
from gptkit.runtime.logits import check_finite
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import Prompt
from gptkit.server import bodies
from gptkit.server.endpoint import json_response
from gptkit.server.errors import ApiError
from gptkit.server.inputs import edits_of, ids_of, listed, numbers_in, too_long
from gptkit.server.service import Service
from gptkit.server.settings import MAX_ACTIVATIONS, MAX_INPUTS, MAX_PASS_TOKENS, MAX_WRITTEN_OUT
from gptkit.server.tokens import token_text


async def embeddings(service: Service, body: bodies.Embeddings, _: ExitStack) -> Response:
    model, texts = service.model, listed(body.input, "input", MAX_INPUTS)
    _check_embeddings(body, texts, model.config.n_embd)
    lengths = await service.aside(lambda: [_length(model, x, body.start_token) for x in texts])

    # Batch by batch, so that other requests get their turn, and a client that leaves is noticed.
    vectors = np.empty((len(texts), model.config.n_embd), np.float32)
    waiting = sorted(range(len(texts)), key=lambda n: -lengths[n])
    while waiting:
        count = MAX_PASS_TOKENS // lengths[waiting[0]]
        batch, waiting = waiting[:count], waiting[count:]
        options = body.layer, body.pooling, body.start_token
        vectors[batch] = await service.one_pass(
            partial(model.embed, [texts[n] for n in batch], *options)
        )
    if body.normalize:
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)

    def answer() -> Response:
        data = [
            {"object": "embedding", "index": n, "embedding": _written(vector, body.encoding_format)}
            for n, vector in enumerate(vectors)
        ]
        return _answer(service, "list", sum(lengths), data=data)

    return await service.aside(answer)


def _check_embeddings(body: bodies.Embeddings, texts: list[Prompt], width: int) -> None:
    if not all(texts):
        raise ApiError("An empty text has no tokens to embed.", param="input")
    if not body.own_token_ids and not all(isinstance(text, str) for text in texts):
        raise ApiError(
            "input holds token ids, which clients often make with OpenAI's tokenizer. Send text: "
            "in LangChain, give OpenAIEmbeddings check_embedding_ctx_length=False. If the ids are "
            "this model's, add `own_token_ids: true`.",
            param="input",
        )
    if body.dimensions not in (None, width):
        message = f"This model's vectors have {width} dimensions, and cannot be shortened."
        raise ApiError(message, param="dimensions")
    _check_size(len(texts) * width, body.encoding_format, "input")


def _length(model: Model, text: Prompt, start_token: bool) -> int:
    """How many tokens the model reads to embed `text`."""
    most = min(MAX_PASS_TOKENS, model.config.n_positions)
    ids_of(model, text, "input", most)  # which refuses a huge text early
    if len(ids := embedding_ids(model.bundle, text, start_token)) > most:
        raise too_long(most, "with the start token `input` has more. Shorten it.", "input")
    return len(ids)


async def activations(service: Service, body: bodies.Activations, _: ExitStack) -> Response:
    model, [prompt] = service.model, listed(body.prompt, "prompt", 1)
    ids = await service.aside(partial(ids_of, model, prompt, "prompt", MAX_PASS_TOKENS))
    names = await service.aside(partial(named.matching, model.config, body.capture))
    _check_size(numbers_in(model.config, names, len(ids)), body.encoding_format, "capture")
    edits = await edits_of(service, body, len(ids))
    found = await service.one_pass(partial(_captured, model, ids, names, edits))

    def answer() -> Response:
        arrays = {
            name: {"shape": values.shape, "data": _written(values, body.encoding_format)}
            for name, values in found.items()
        }
        tokens = [token_text(model.tokenizer, token) for token in ids]
        return _answer(
            service, "activations", len(ids), token_ids=ids, tokens=tokens, activations=arrays
        )

    return await service.aside(answer)


def _captured(
    model: Model, ids: list[int], names: list[str], edits: list[Edit]
) -> dict[str, Array]:
    """`Model.forward` would also keep every hidden state."""
    changes = fit_edits(edits, model.config, len(ids))
    [(_, output)] = read_prompts(model.backend, [ids], capture=names, changes=[changes])
    check_finite(*(values.max() for values in output.activations.values()))
    return output.activations


def _check_size(numbers: int, encoding: bodies.Encoding, param: str) -> None:
    if numbers > (MAX_WRITTEN_OUT if encoding == "float" else MAX_ACTIVATIONS):
        raise ApiError(
            f"The answer would hold {numbers:,} numbers. The limit is {MAX_WRITTEN_OUT:,}, or "
            f'{MAX_ACTIVATIONS:,} with encoding_format "base64".',
            param=param,
        )


def _written(values: Array, encoding: bodies.Encoding) -> Any:
    if encoding == "float":
        return values.tolist()
    return base64.b64encode(values.astype("<f4").tobytes()).decode()


def _answer(service: Service, kind: str, read: int, **contents: Any) -> Response:
    usage = {"prompt_tokens": read, "total_tokens": read}
    return json_response(
        {"object": kind, "model": service.settings.name, **contents, "usage": usage}
    )
