"""Activations on their way into and out of a pass, in the layouts that the graphs have."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from gptkit.architecture import activations
from gptkit.architecture.config import Config
from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.graphs.spec import Tensor, masked_score
from gptkit.runtime.backends.ort.sessions import Sessions
from gptkit.runtime.backends.protocol import Feed
from gptkit.runtime.edits import Change


def buffer_shape(config: Config, name: str, batch: int, tokens: int, keys: int) -> tuple[int, ...]:
    """An activation's shape in a graph, where heads mostly lie side by side."""
    own = activations.features(config)[name]
    if activations.is_map(name):
        return batch, *own, tokens, keys
    return batch, tokens, *(own if name.endswith("hook_result") else [math.prod(own)])


def captured(config: Config, name: str, row: Array, feed: Feed) -> Array:
    """One row of a graph's output, without its padding and in the activation's own shape."""
    count, start = len(feed.tokens), feed.slot.length
    if not activations.is_map(name):
        own = row[:count].reshape(count, *activations.features(config)[name])
        return own.astype(np.float32, copy=False)
    own = row[:, :count, : start + count].astype(np.float32, copy=False)
    if row.dtype == np.float16 and np.isnan(own).any():
        raise GptkitError(
            f"The attention scores are too large for fp16 to give {name}. Use the model in fp32."
        )
    if name.endswith(activations.SCORES):  # they are tapped before the mask, which no edit lifts
        hidden = ~np.tri(count, start + count, start, bool) | (own == _knocked_out(row.dtype))
        np.copyto(own, -np.inf, where=hidden)
    return own


def edit_inputs(
    sessions: Sessions, name: str, feeds: Sequence[Feed], tokens: int, keys: int
) -> dict[str, Array]:
    """The inputs that make each row's changes to the activation `name`."""
    config = sessions.config
    shape = buffer_shape(config, name, len(feeds), tokens, keys)
    keep, add = np.ones(shape, bool), np.zeros(shape, np.float32)
    heads = math.prod(activations.features(config)[name][:-1])
    for feed, *rows in zip(feeds, keep, add, strict=True):
        is_map = activations.is_map(name)
        views = [row.swapaxes(0, 1) if is_map else row.reshape(tokens, heads, -1) for row in rows]
        with np.errstate(over="ignore"):  # the logits will show it
            for change in feed.slot.changes:
                if change.name == name:
                    _apply(change, feed.slot.length, *(view[: len(feed.tokens)] for view in views))
        if is_map:  # a token never sees a later one
            later = np.arange(keys) > feed.slot.length + np.arange(tokens)[:, None]
            rows[0][:, later], rows[1][:, later] = True, 0
    if name.endswith(activations.SCORES):
        out = add <= _knocked_out(sessions.dtype)
        keep[out], add[out] = False, _knocked_out(sessions.dtype)
    with np.errstate(over="ignore"):
        return dict(
            zip(Tensor.edit(name), (keep, add.astype(sessions.dtype, copy=False)), strict=True)
        )


def _knocked_out(dtype: DTypeLike) -> float:
    """The score that stands for -inf. It still outranks that of a later token."""
    return masked_score(dtype) / 2


def _apply(change: Change, start: int, keep: Array, add: Array) -> None:
    """On keep and add [tokens, heads, features], for tokens from the position `start` on."""
    where, values = change.target(start, keep.shape)
    if not change.add:
        keep[where], add[where] = False, 0
    add[where] += values
