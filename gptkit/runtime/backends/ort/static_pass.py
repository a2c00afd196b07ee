"""Passes of the static graphs, which take one slot and a fixed number of tokens at a time."""

from collections.abc import Sequence

import numpy as np

from gptkit.architecture.config import Config
from gptkit.base.arrays import Array
from gptkit.graphs.spec import Form, Graph, Tensor, always_captured, attention_biases, cache_names
from gptkit.runtime.backends.ort.sessions import Sessions
from gptkit.runtime.backends.ort.storage import HostStorage, Storage
from gptkit.runtime.backends.protocol import Feed, Output

CHUNK = 64  # tokens of a prompt in one pass, of which the last is padded
_LEAST_CAPACITY = 1024


def capacity_for(config: Config, tokens: int) -> int:
    """One of a few sizes, since each is compiled apart."""
    return min(config.n_positions, max(_LEAST_CAPACITY, 1 << (tokens - 1).bit_length()))


def suffices(sessions: Sessions, feeds: Sequence[Feed]) -> bool:
    """Whether these feeds need no tap: a graph for each set of taps would take long to compile."""
    free = always_captured(sessions.config).keys()
    return all(not feed.slot.changes and free >= set(feed.capture) for feed in feeds)


def run(storage: Storage, first: int, feeds: Sequence[Feed]) -> list[Output]:
    assert isinstance(storage, HostStorage)
    outputs = []
    for place, feed in enumerate(feeds, first):
        logits, states = [], []
        for start in range(0, len(feed.tokens), CHUNK):
            own_logits, *own_states = _run_chunk(storage, place, feed, start)
            logits.append(own_logits[max(0, len(feed.tokens) - feed.logits - start) :].copy())
            states.append(own_states)
        joined = map(np.concatenate, zip(*states, strict=True))
        outputs.append(Output(np.concatenate(logits), dict(zip(feed.capture, joined, strict=True))))
    return outputs


def _run_chunk(storage: HostStorage, place: int, feed: Feed, start: int) -> list[Array]:
    """The logits and the captured activations, each [tokens, ...]."""
    config, capacity = storage.sessions.config, storage.capacity
    tokens, length = feed.tokens[start : start + CHUNK], feed.slot.length + start
    count = len(tokens)
    size = CHUNK if count > 1 else 1
    ids = np.zeros((1, size), np.int64)
    ids[0, :count] = tokens
    positions = length + np.arange(size)
    unused = np.full(capacity - length, length + size)  # as if they held later tokens
    keys = np.concatenate([np.arange(length), unused, positions])
    past, present = zip(*cache_names(config), strict=True)
    cache = storage.array[:, place, None]
    inputs = {
        Tensor.INPUT_IDS: ids,
        Tensor.POSITION_IDS: np.minimum(positions, capacity - 1)[None],
        **attention_biases(config, positions[None], keys[None], np.float32),
        **dict(zip(past, cache, strict=True)),
    }
    session = storage.sessions.of(Graph(Form.STATIC, tokens=size, capacity=capacity))
    names = map(always_captured(config).get, feed.capture)
    with session.running():
        results = session.ort.run([*present, Tensor.LOGITS, *names], inputs)
    for stored, new in zip(cache, results, strict=False):
        stored[:, :, length : length + count] = new[:, :, :count]
    return [result[0, :count] for result in results[len(present) :]]
