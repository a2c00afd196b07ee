"""A request's life: its body, its place in the queue, its answer, and a client that leaves."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any, Generic

from anyio import CancelScope, sleep_forever
from pydantic_core import to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from gptkit.server.bodies import Kind, parse
from gptkit.server.errors import ApiError
from gptkit.server.service import Service
from gptkit.server.settings import BODY_SECONDS, MAX_BODY_BYTES

# What a handler puts on the stack is held until its answer has been sent, or its client has left.
Handler = Callable[[Service, Kind, ExitStack], Awaitable[Response]]


class Endpoint(Generic[Kind]):
    """Starlette's own endpoints would go on working for a client that has left."""

    def __init__(self, service: Service, kind: type[Kind], handler: Handler[Kind]) -> None:
        self._service, self._kind, self._handler = service, kind, handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            raw = await _read(request)
        except ClientDisconnect:
            return
        except ApiError as refusal:
            return await refusal.send_early(receive, send)
        body = parse(self._kind, raw)
        address = request.client.host if request.client else ""
        with ExitStack() as held, CancelScope() as work:
            held.enter_context(self._service.queue.request_from(address))
            leaving = asyncio.ensure_future(receive())  # after the body, nothing else can come
            leaving.add_done_callback(lambda _: work.cancel())
            held.callback(leaving.cancel)
            response = await self._handler(self._service, body, held)
            await response(scope, _silence, send)


async def _silence() -> Message:
    await sleep_forever()
    raise AssertionError


async def _read(request: Request) -> bytes:
    too_large = f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB."
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise ApiError(too_large, 413, code="request_too_large")
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for part in request.stream():
                body += part
                if len(body) > MAX_BODY_BYTES:
                    raise ApiError(too_large, 413, code="request_too_large")
    except TimeoutError:
        late = f"The body took over {BODY_SECONDS} s to arrive."
        raise ApiError(late, 408, headers={"Connection": "close"}) from None
    return bytes(body)


def encoded(contents: Any) -> bytes:
    """JSON has no infinity, so a masked attention score is null."""
    return to_json(contents, inf_nan_mode="null")


def json_response(contents: Any) -> Response:
    return Response(encoded(contents), media_type="application/json")
