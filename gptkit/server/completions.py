"""The two routes that generate: from a request to sequences, and from those to an answer."""

import json
import time
import uuid
from collections import abc
from collections.abc import AsyncIterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from starlette.responses import Response, StreamingResponse

from gptkit.base.defaults import MAX_REPLY_TOKENS
from gptkit.runtime.decoding.options import Options
from gptkit.runtime.decoding.sequence import Sequence
from gptkit.runtime.prompts import Prompt
from gptkit.server import bodies
from gptkit.server.choices import ChatChoice, Choice, Echo, TextChoice
from gptkit.server.endpoint import encoded, json_response
from gptkit.server.errors import ApiError
from gptkit.server.inputs import edits_of, ids_of, listed, too_long
from gptkit.server.loop import Progress, Watch, new_tokens
from gptkit.server.places import Places
from gptkit.server.service import Service
from gptkit.server.settings import COMPLETION_TOKENS, MAX_CHOICES, MAX_LOGPROBS

# The library has these under the same names.
_PASSED_ON = {
    *("temperature", "top_k", "top_p", "min_p", "stop", "ignore_eos", "regex", "choices"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "no_repeat_ngram_size"),
    "logit_bias",
}


async def completions(service: Service, body: bodies.TextCompletion, held: ExitStack) -> Response:
    model, prompts = service.model, listed(body.prompt, "prompt", MAX_CHOICES)
    places = held.enter_context(_places(service, len(prompts) * body.n))
    seqs = await _sequences(service, body, prompts, COMPLETION_TOKENS, body.logprobs, body.echo)
    echoes = await service.aside(lambda: [Echo.of(model.bundle, each) for each in prompts])
    choices = [
        TextChoice(seq, n, model.tokenizer, echoes[n // body.n], body) for n, seq in enumerate(seqs)
    ]
    return await _answer(service, body, held, places, choices)


async def chat(service: Service, body: bodies.Chat, held: ExitStack) -> Response:
    model, logprobs = service.model, body.top_logprobs if body.logprobs else None
    places = held.enter_context(_places(service, body.n))

    def render() -> Prompt:
        messages = [message.plain() for message in body.messages]
        return model.chat_prompt(messages, body.continue_final_message, body.enable_thinking)

    prompt = await service.alone(render)
    seqs = await _sequences(service, body, [prompt], MAX_REPLY_TOKENS, logprobs, echo=False)
    choices = [ChatChoice(seq, n, model.tokenizer, body.logprobs) for n, seq in enumerate(seqs)]
    return await _answer(service, body, held, places, choices)


def _places(service: Service, count: int) -> Places:
    """For `count` sequences. The request itself already holds one."""
    if count > (most := min(MAX_CHOICES, service.settings.queue)):
        raise ApiError(f"This asks for {count:,} choices, and the limit is {most}.", param="n")
    return Places(service.queue, count - 1)


async def _sequences(
    service: Service,
    body: bodies.Generation,
    prompts: list[Prompt],
    default_tokens: int,
    logprobs: int | None,
    echo: bool,
) -> list[Sequence]:
    """`n` for each prompt, once the request is known to be within the limits."""
    model, count = service.model, len(prompts) * body.n
    context = model.config.n_positions
    param = "messages" if isinstance(body, bodies.Chat) else "prompt"
    ids = await service.aside(lambda: [ids_of(model, each, param, context) for each in prompts])
    longest = max(map(len, ids))
    _check_room(body, longest, context, param)
    new = max(default_tokens, body.min_tokens or 0) if body.max_tokens is None else body.max_tokens
    scored = count * min(new, context - min(map(len, ids))) + echo * body.n * sum(map(len, ids))
    if logprobs is not None and scored * (logprobs + 1) > MAX_LOGPROBS:
        raise ApiError(
            f"The answer could hold over {MAX_LOGPROBS:,} log-probabilities. Ask for fewer.",
            param="logprobs",
        )
    edits = await edits_of(service, body, min(longest + new, context), count)

    def make() -> list[Sequence]:
        own = {"max_new_tokens": new, "logprobs": logprobs, "edits": edits}
        options = Options.from_keywords(_keywords(body) | own)
        score_prompt = echo and logprobs is not None
        return [seq for each in ids for seq in model.sequences(each, options, body.n, score_prompt)]

    seqs = await service.alone(make)
    request, salt = object(), service.salt(body)
    for seq in seqs:
        seq.request, seq.salt = request, salt
    return seqs


def _check_room(body: bodies.Generation, read: int, context: int, param: str) -> None:
    """A chat client does not know how long its prompt is, so its `max_tokens` is only a bound."""
    if body.max_tokens is None or (isinstance(body, bodies.Chat) and body.max_tokens):
        least, advice = max(1, body.min_tokens or 0), "Shorten the prompt."
    else:
        least, advice = body.max_tokens, "Shorten the prompt, or lower max_tokens."
        param = "max_tokens"
    if read + least > context:
        asked = f"this asks for {read:,} in the prompt and {least:,} more."
        raise too_long(context, f"{asked} {advice}", param)


def _keywords(body: bodies.Generation) -> dict[str, Any]:
    keywords = body.model_dump(include=_PASSED_ON) | {"min_new_tokens": body.min_tokens}
    if body.seed is not None:
        keywords["seed"] = body.seed % 2**64
    if (wanted := body.response_format) and wanted.type != "text":
        keywords["schema"] = (
            wanted.json_schema.schema_ if wanted.json_schema else {"type": "object"}
        )
    return keywords


async def _answer(
    service: Service,
    body: bodies.Generation,
    held: ExitStack,
    places: Places,
    choices: abc.Sequence[Choice],
) -> Response:
    seqs, first = [choice.seq for choice in choices], choices[0]
    watch = held.enter_context(service.loop.watching(seqs, body.stream, places))
    head = {
        "id": f"{first.id_prefix}-{uuid.uuid4().hex}",
        "object": first.chunk_object if body.stream else first.whole_object,
        "created": int(time.time()),
        "model": service.settings.name,
    }
    if body.stream:
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}  # nginx would hold it
        events = _events(service, body, watch, choices, head)
        return StreamingResponse(events, headers=headers, media_type="text/event-stream")

    ends: dict[Sequence, Progress] = {}
    async for news in watch:
        ends |= news

    def whole() -> Response:
        written = [choice.up_to(ends[choice.seq], stream=False) for choice in choices]
        return json_response(head | {"choices": written, "usage": _usage(seqs, body.n)})

    return await service.aside(whole)


async def _events(
    service: Service,
    body: bodies.Generation,
    watch: Watch,
    choices: abc.Sequence[Choice],
    head: dict[str, Any],
) -> AsyncIterator[bytes]:
    def event(**contents: Any) -> bytes:
        return b"data: %b\n\n" % encoded(head | contents)

    def events(news: dict[Sequence, Progress]) -> bytes:
        parts = (by_seq[seq].up_to(progress, stream=True) for seq, progress in news.items())
        return b"".join(event(choices=[part]) for part in parts if part)

    by_seq = {choice.seq: choice for choice in choices}
    scored = choices[0].logprobs  # then one event may take long to write
    try:
        async for news in watch:
            if written := await service.aside(partial(events, news)) if scored else events(news):
                yield written
    except Exception as error:  # the status has been sent
        yield b"data: %b\n\n" % json.dumps(ApiError.of(error).contents()).encode()
    else:
        if body.stream_options.include_usage:
            yield event(choices=[], usage=_usage(watch.seqs, body.n))
    yield b"data: [DONE]\n\n"


def _usage(seqs: list[Sequence], n: int) -> dict[str, Any]:
    """A prompt counts once, however many samples it has."""
    samples = [seqs[start : start + n] for start in range(0, len(seqs), n)]
    read, written = sum(own[0].start for own in samples), sum(map(new_tokens, seqs))
    cached = sum(min(seq.reused for seq in own) for own in samples)
    return {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
