"""The route that gives the page its lens and its attention maps."""

import math
from contextlib import ExitStack
from functools import partial
from typing import Literal

from pydantic import Field
from starlette.responses import Response

from gptkit.server import bodies
from gptkit.server.endpoint import json_response
from gptkit.server.errors import ApiError
from gptkit.server.inputs import edits_of, ids_of, listed
from gptkit.server.service import Service
from gptkit.server.settings import MAX_ACTIVATIONS

MAX_VIEW_TOKENS = 128


class View(bodies.Cached):
    prompt: object
    view: Literal["lens", "attention"]
    token: str | None = Field(None, max_length=256)  # whose rank the lens gives


async def view(service: Service, body: View, _: ExitStack) -> Response:
    model, [prompt] = service.model, listed(body.prompt, "prompt", 1)
    config, precision = model.config, model.bundle.precision
    if body.view == "lens" and precision != "fp32":
        raise ApiError(
            f"The lens needs the model's exact weights, and this server has them in {precision}. "
            "Serve the fp32 bundle to see it.",
            code="view_unavailable",
        )
    ids = await service.aside(partial(ids_of, model, prompt, "prompt", config.n_positions))
    most = min(MAX_VIEW_TOKENS, math.isqrt(MAX_ACTIVATIONS // (config.n_layer * config.n_head)))
    if len(ids) > most:
        raise ApiError(
            f"This view takes up to {most} tokens, and the text has {len(ids):,}.",
            param="prompt",
            code="view_unavailable",
        )
    edits = await edits_of(service, body, len(ids))

    def answer() -> Response:
        # The studies bring matplotlib and SciPy, which a server that only generates is spared.
        from gptkit.server.workbench import views

        salt = service.salt(body)
        if body.view == "lens":
            return json_response(views.lens(model, ids, edits, salt, body.token))
        return json_response(views.attention(model, ids, edits, salt))

    return await service.one_pass(answer)
