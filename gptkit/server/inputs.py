"""A request's prompts and edits, as the library takes them and within the server's limits."""

import math
from collections.abc import Iterable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from gptkit.architecture import activations
from gptkit.architecture.config import Config
from gptkit.runtime.edits import AddVector, Edit, Patch
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import Prompt, text_ids
from gptkit.runtime.steering import steering_edit
from gptkit.server import bodies
from gptkit.server.errors import ApiError
from gptkit.server.service import Service
from gptkit.server.settings import MAX_ACTIVATIONS, MAX_PASS_TOKENS


def listed(given: Any, param: str, most: int) -> list[Prompt]:
    """OpenAI's four forms: a text, its token ids, or a list of either."""
    several = isinstance(given, list) and given and isinstance(given[0], str | list)
    prompts = given if several else [given]
    if (not given and given != "") or not all(isinstance(each, str | list) for each in prompts):
        raise ApiError(
            f"{param} must be a string, a list of token ids, or a list of either.", param=param
        )
    if len(prompts) > most:
        raise ApiError(
            f"{param} has {len(prompts):,} items, and the limit is {most:,}.", param=param
        )
    return prompts


def ids_of(model: Model, prompt: Prompt, param: str, most: int) -> list[int]:
    """The model's `prompt_ids`: at most `most`, and no more than the context holds."""
    most = min(most, model.config.n_positions)
    # A huge text is refused as soon as a part of it is far too long.
    parts = model.tokenizer.encode_chunks([prompt]) if isinstance(prompt, str) else [prompt]
    if all(count <= 2 * most for count in accumulate(map(len, parts))):
        ids = text_ids(model.bundle, prompt)
        if len(ids) <= most:
            return model.prompt_ids(ids)
    raise too_long(most, f"`{param}` has more. Shorten it.", param)


def too_long(most: int, reason: str, param: str) -> ApiError:
    """In OpenAI's words, by which clients such as LiteLLM know this error."""
    message = f"This model's maximum context length is {most} tokens, and {reason}"
    return ApiError(message, param=param, code="context_length_exceeded")


def numbers_in(config: Config, names: Iterable[str], tokens: int) -> int:
    return sum(math.prod(activations.shape_of(config, name, tokens)) for name in names)


async def edits_of(
    service: Service, body: bodies.Edited, tokens: int, count: int = 1
) -> list[Edit]:
    """The edits for each of `count` sequences, which have up to `tokens` tokens."""
    edits: list[Edit] = []
    if body.edits:
        edits += await service.aside(partial(_patches, service.model.config, body, tokens, count))
    if body.steer:
        edits.append(await service.one_pass(partial(_steering, service.model, body.steer)))
    return edits


def _patches(config: Config, body: bodies.Edited, tokens: int, count: int) -> list[Patch]:
    patches, numbers = [], 0
    for edit in body.edits:
        names = activations.matching(config, edit.name)
        chosen = edit.positions, edit.heads, edit.neurons
        most = tokens, config.n_head, max(tokens, config.n_embd, config.n_inner, config.head_size)
        if any(np.size(given or 0) > count for given, count in zip(chosen, most, strict=True)):
            message = "An edit lists more positions, heads or neurons than there are."
            raise ApiError(message, param="edits")
        try:
            value = np.array(edit.value, np.float64)
        except (TypeError, ValueError, OverflowError):
            raise ApiError("An edit's value must be an array of numbers.", param="edits") from None
        # A pass builds each edited activation in full, and each sequence has its own values.
        numbers += max(numbers_in(config, names, tokens), value.size * len(names) * count)
        patches.append(Patch(edit.name, value, edit.positions, edit.heads, edit.add, edit.neurons))
    if numbers > MAX_ACTIVATIONS:
        raise ApiError(
            f"The edits span {numbers:,} numbers, and the limit is {MAX_ACTIVATIONS:,}. "
            "Edit fewer activations, or ask for fewer tokens.",
            param="edits",
        )
    return patches


def _steering(model: Model, steer: bodies.Steer) -> AddVector:
    for text in (steer.toward, steer.away):
        ids_of(model, text, "steer", MAX_PASS_TOKENS)
    return steering_edit(model, steer.toward, steer.away, steer.layer, steer.strength)
