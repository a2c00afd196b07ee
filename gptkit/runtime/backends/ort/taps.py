"""Activations on their way into and out of a pass, in the layouts that the graphs have."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from gptkit.architecture import activations
from gptkit.architecture.config import Config
from gptkit.architecture.mask import visible_from
from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.graphs.spec import Tensor, masked_score
from gptkit.runtime.backends.ort.sessions import Sessions
from gptkit.runtime.backends.protocol import Feed
from gptkit.runtime.edits import Assignment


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
            f"The attention scores are too large for fp16, at {name}. Use the model in fp32."
        )
    if name.endswith(activations.SCORES):  # they are tapped before the mask, which no edit lifts
        hidden = _hidden(config, name, own, feed) | (own == _knocked_out(row.dtype))
        np.copyto(own, -np.inf, where=hidden)
    return own


def edit_inputs(
    sessions: Sessions, name: str, feeds: Sequence[Feed], tokens: int, keys: int
) -> dict[str, Array]:
    """The inputs that make each row's changes to the activation `name`."""
    config = sessions.config
    shape = buffer_shape(config, name, len(feeds), tokens, keys)
    keep, add = np.ones(shape, bool), np.zeros(shape, np.float32)
    for feed, own_keep, own_add in zip(feeds, keep, add, strict=True):
        views = _by_token(config, name, own_keep, feed), _by_token(config, name, own_add, feed)
        with np.errstate(over="ignore"):  # the logits will show it
            for change in feed.slot.changes:
                if change.name == name and isinstance(change, Assignment):
                    _fold_in(change, feed.slot.length, *views)
        if activations.is_map(name):
            hidden = _hidden(config, name, own_keep, feed)
            own_keep[:, hidden], own_add[:, hidden] = True, 0
    if name.endswith(activations.SCORES):
        out = add <= _knocked_out(sessions.dtype)
        keep[out], add[out] = False, _knocked_out(sessions.dtype)
    with np.errstate(over="ignore"):
        return dict(
            zip(Tensor.edit(name), (keep, add.astype(sessions.dtype, copy=False)), strict=True)
        )


def after_hooks(config: Config, name: str, given: Array, feeds: Sequence[Feed]) -> Array:
    """A hooked activation once each row's changes to it are made, in their order."""
    x = given.astype(np.float32)
    for feed, row, before in zip(feeds, x, given, strict=True):
        for change in feed.slot.changes:
            if change.name == name:
                change.apply(_by_token(config, name, row, feed), feed.slot.length)
        if activations.is_map(name):
            np.copyto(row, before, where=_hidden(config, name, row, feed))
    if name.endswith(activations.SCORES):
        np.maximum(x, _knocked_out(given.dtype), out=x)
    with np.errstate(over="ignore"):  # the logits will show it
        return x.astype(given.dtype, copy=False)


def _by_token(config: Config, name: str, row: Array, feed: Feed) -> Array:
    """A view of one row of a graph's activation, less its padding: [tokens, heads, features]."""
    count = len(feed.tokens)
    if activations.is_map(name):
        return row[:, :count, : feed.slot.length + count].swapaxes(0, 1)
    return row[:count].reshape(count, -1, activations.features(config)[name][-1])


def _hidden(config: Config, name: str, row: Array, feed: Feed) -> Array:
    """Where in a map [heads, tokens, keys] a token may not look. No edit lets it."""
    return ~visible_from(feed.slot.length, row.shape, activations.window_of(config, name))


def _knocked_out(dtype: DTypeLike) -> float:
    """The score that stands for -inf. It still outranks that of a hidden token."""
    return masked_score(dtype) / 2


def _fold_in(change: Assignment, start: int, keep: Array, add: Array) -> None:
    """On keep and add [tokens, heads, features], for tokens from the position `start` on."""
    where, values = change.target(start, keep.shape)
    if not change.add:
        keep[where], add[where] = False, 0
    add[where] += values
