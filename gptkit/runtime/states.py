"""States of the residual stream that a user brings: checked, and read as logits."""

import numpy as np

from gptkit.architecture.block import final_norm
from gptkit.architecture.config import Config
from gptkit.architecture.numpy_ops import NumpyOps
from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.bundle import Bundle
from gptkit.runtime.prompts import check_result_size

_LARGEST = 1e16  # a norm sums squares, which must stay within float32


def checked_states(config: Config, name: str, given: object) -> Array:
    """`given` as float32, [..., width]."""
    wanted = f"{name} must be numbers, with a last axis of {config.n_embd:,}: the model's width."
    try:
        with np.errstate(over="ignore"):
            states = np.asarray(given, np.float32)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise GptkitError(f"{wanted} {error!s:.200}") from None
    if states.shape[-1:] != (config.n_embd,):
        raise GptkitError(f"{wanted} The shape given is {list(states.shape)}.")
    if not (states.min(initial=0) > -_LARGEST and states.max(initial=0) < _LARGEST):
        raise GptkitError(f"{name} must hold no NaN, and no number beyond ±{_LARGEST:g}.")
    return states


def unembed(bundle: Bundle, given: object) -> Array:
    """[..., width] -> [..., vocab]"""
    config, weights = bundle.config, bundle.weights()
    states = checked_states(config, "The states", given)
    rows = states.reshape(-1, config.n_embd)
    check_result_size(len(rows) * config.vocab_size, "The logits")
    logits: Array = final_norm(NumpyOps(config, weights), rows) @ weights[config.unembedding].T
    return logits.reshape(*states.shape[:-1], config.vocab_size)
