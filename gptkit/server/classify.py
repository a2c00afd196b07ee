"""The route that gives each choice's probability. Its prompts share the steps of generation."""

from contextlib import ExitStack

from starlette.responses import Response

from gptkit.runtime.decoding.choices import encoded
from gptkit.runtime.decoding.classification import Classification, classifying, overlap
from gptkit.runtime.decoding.options import Options
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import Prompt
from gptkit.server import bodies
from gptkit.server.endpoint import json_response
from gptkit.server.errors import ApiError
from gptkit.server.inputs import edits_of, ids_of, listed, too_long
from gptkit.server.places import Places
from gptkit.server.service import Service
from gptkit.server.settings import MAX_CHOICE_TOKENS, MAX_CHOICES


async def classify(service: Service, body: bodies.Classify, held: ExitStack) -> Response:
    model = service.model
    prompts = listed(body.prompt, "prompt", min(MAX_CHOICES, service.settings.queue))
    places = held.enter_context(Places(service.queue, len(prompts) - 1))
    options, rows, longest = await service.alone(lambda: _checked(model, prompts, body.choices))
    options = options.with_edits(await edits_of(service, body, longest, len(rows)))
    seqs = await service.alone(lambda: [Classification(ids, options, model.bundle) for ids in rows])
    request, salt = object(), service.salt(body)
    for seq in seqs:
        seq.request, seq.salt = request, salt
    async for _ in held.enter_context(service.loop.watching([*seqs], False, places)):
        pass

    data = [
        {
            "index": n,
            "choice": body.choices[seq.probabilities.argmax()],
            "probabilities": seq.probabilities.tolist(),
        }
        for n, seq in enumerate(seqs)
    ]
    read = sum(map(len, rows))
    usage = {"prompt_tokens": read, "total_tokens": read}
    return json_response(
        {"object": "list", "model": service.settings.name, "data": data, "usage": usage}
    )


def _checked(
    model: Model, prompts: list[Prompt], choices: list[str]
) -> tuple[Options, list[list[int]], int]:
    """The options, each prompt's ids, and the most tokens that a prompt and a choice come to."""
    context, options = model.config.n_positions, classifying(choices)
    if problem := overlap(options, model.tokenizer):
        raise ApiError(problem, param="choices")
    lengths = list(map(len, encoded(tuple(choices), model.tokenizer)))
    if len(prompts) * sum(lengths) > MAX_CHOICE_TOKENS:
        raise ApiError(
            f"The choices have {sum(lengths):,} tokens for each of {len(prompts):,} prompts, and "
            f"the limit is {MAX_CHOICE_TOKENS:,} in all. Send fewer prompts at a time.",
            param="choices",
        )
    rows = [ids_of(model, prompt, "prompt", context) for prompt in prompts]
    longest = max(map(len, rows)) + max(lengths)
    if longest > context:
        reason = f"a prompt and the longest choice have {longest:,}. Shorten the prompt."
        raise too_long(context, reason, "prompt")
    return options, rows, longest
