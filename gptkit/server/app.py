"""The routes, and what stands in front of them."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gptkit.base.errors import GptkitError
from gptkit.runtime.model import Model
from gptkit.server import bodies, classify, completions, tokens, vectors
from gptkit.server.endpoint import Endpoint, Handler, json_response
from gptkit.server.errors import ApiError
from gptkit.server.guard import Guard
from gptkit.server.metrics import Counted
from gptkit.server.service import Service
from gptkit.server.settings import ServerSettings
from gptkit.server.workbench.page import page
from gptkit.server.workbench.routes import View, view


def make_app(model: Model, settings: ServerSettings, loopback: bool = True) -> Starlette:
    service = Service(model, settings)
    routes = _routes(service)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        with service.loop.running():
            yield

    async def failed(_: Request, error: Exception) -> Response:
        return ApiError.of(error).response()

    async def no_route(*_: object) -> Response:
        paths = ", ".join(route.path for route in routes if route.path.startswith("/v1/"))
        message = "There is no such route. A client's base URL ends in /v1, and these are served: "
        return ApiError(f"{message}{paths}.", 404, code="unknown_url").response()

    return Starlette(
        routes=routes,
        middleware=[
            Middleware(Counted, service.metrics, {route.path for route in routes}),
            Middleware(
                CORSMiddleware,
                settings.origins,
                allow_methods=["GET", "POST"],
                allow_headers=["*"],
                allow_private_network=True,
            ),
            Middleware(Guard, settings, loopback),
        ],
        exception_handlers={
            404: no_route,
            GptkitError: failed,
            HTTPException: failed,
            Exception: failed,
        },
        lifespan=lifespan,
    )


def _routes(service: Service) -> list[Route]:
    model, name = service.model, service.settings.name
    card = {
        "id": name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "gptkit",
        "precision": model.bundle.precision,
        "max_model_len": model.config.n_positions,
        "n_layer": model.config.n_layer,
        "n_head": model.config.n_head,
        "eos_token_ids": model.config.eos_token_ids,
    }

    def post(path: str, kind: type[bodies.Kind], handler: Handler[bodies.Kind]) -> Route:
        return Route(path, Endpoint(service, kind, handler), methods=["POST"])

    def fixed(path: str, contents: object) -> Route:
        async def answer(_: Request) -> Response:
            return json_response(contents)

        return Route(path, answer)

    async def one_model(request: Request) -> Response:
        if request.path_params["name"] != name:
            raise ApiError(f"The only model here is {name!r}.", 404, code="model_not_found")
        return json_response(card)

    async def responses(_: Request) -> Response:
        raise ApiError(
            "This server has no Responses API. Call /v1/chat/completions: in `openai` that is "
            "client.chat.completions.create, and in LangChain use_responses_api=False.",
            404,
            code="unknown_url",
        )

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return [
        post("/v1/completions", bodies.TextCompletion, completions.completions),
        post("/v1/chat/completions", bodies.Chat, completions.chat),
        post("/v1/classify", bodies.Classify, classify.classify),
        post("/v1/embeddings", bodies.Embeddings, vectors.embeddings),
        post("/v1/activations", bodies.Activations, vectors.activations),
        Route("/v1/responses", responses, methods=["POST"]),
        post("/tokenize", bodies.Tokenize, tokens.tokenize),
        post("/detokenize", bodies.Detokenize, tokens.detokenize),
        fixed("/tokenizer_info", tokens.tokenizer_info(model)),
        fixed("/v1/models", {"object": "list", "data": [card]}),
        Route("/v1/models/{name:path}", one_model),
        fixed("/health", {"status": "ok"}),
        Route("/metrics", metrics),
        Route("/", page),
        post("/workbench/view", View, view),
    ]
