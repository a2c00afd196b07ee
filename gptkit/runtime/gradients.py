"""Gradients with respect to activations. They come from the tape, whatever the provider."""

import math
from collections.abc import Iterable, Sequence, Set
from numbers import Integral

import numpy as np
from numpy.typing import DTypeLike

from gptkit.architecture import activations
from gptkit.architecture.block import transformer
from gptkit.architecture.config import Config
from gptkit.architecture.tape import Tape, tape_size
from gptkit.base.arrays import Array
from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError
from gptkit.bundle import Bundle
from gptkit.runtime.logits import check_finite
from gptkit.runtime.metric import ProbabilityDifference
from gptkit.runtime.prompts import check_result_size, one_token

MAX_TAPE_BYTES = 8 << 30


def gradients(
    bundle: Bundle, ids: Sequence[int], wrt: str | Iterable[str], answer: object, foil: object
) -> dict[str, Array]:
    """As `Model.gradients` describes."""
    config, weights = bundle.config, bundle.weights()
    shapes = {
        name: activations.shape_of(config, name, len(ids))
        for name in activations.matching(config, wrt)
    }
    answers = _token_ids(bundle, "answer", answer)
    foils = [] if foil is None else _token_ids(bundle, "foil", foil)
    if set(answers) & set(foils):
        raise GptkitError("A token is both the answer and the foil. Name different ones.")
    check_result_size(sum(map(math.prod, shapes.values())), "The gradients")
    check_tape_size(config, len(ids))

    tape = Tape(config, weights, len(ids), wanted=shapes)
    normed = transformer(tape, np.array([ids]))
    check_finite(normed.min(), normed.max())
    head, cotangent = weights[config.unembedding], np.zeros_like(normed)
    if isinstance(answer, Set) or isinstance(foil, Set):
        metric = ProbabilityDifference(head, [answers], [foils])
        cotangent[:, -1] = metric.gradient(normed[:, -1], [0])
    else:
        cotangent[:, -1] = head[answers].sum(0) - head[foils].sum(0)

    found = {}
    for name, gradient in tape.pull_back(normed, cotangent):
        if name in shapes:  # copied, since the two terms of a sum share one array
            found[name] = gradient.reshape(shapes[name]).copy()
        if len(found) == len(shapes):
            break
    return {name: found[name] for name in shapes}


def check_tape_size(config: Config, tokens: int, dtype: DTypeLike = np.float32) -> None:
    if (needed := tape_size(config, tokens) * np.dtype(dtype).itemsize) > MAX_TAPE_BYTES:
        raise GptkitError(
            f"Gradients through {tokens:,} tokens would take {needed / 2**30:.1f} GiB of memory, "
            f"and the limit is {MAX_TAPE_BYTES >> 30} GiB. Shorten the prompt."
        )


def _token_ids(bundle: Bundle, role: str, given: object) -> list[int]:
    """Of a token or a set of tokens, each given as text or by its id."""

    def token_id(token: object) -> int:
        if isinstance(token, str):
            return one_token(bundle.tokenizer, role, token)
        if isinstance(token, Integral):
            return check_int(f"The {role}'s token id", token, 0, bundle.config.vocab_size - 1)
        raise GptkitError(
            f"The {role} must be a token's text, its id, or a set of those such as "
            f'{{" is", " was"}}, not {type(token).__name__}.'
        )

    if isinstance(given, Set) and not given:
        raise GptkitError(f"The set for `{role}` is empty.")
    return list(map(token_id, given if isinstance(given, Set) else [given]))
