"""One pass of a graph over neighbouring slots. Rows are padded on the right."""

from collections.abc import Hashable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from gptkit.base.arrays import Array
from gptkit.graphs.spec import Form, Graph, Tensor, always_captured, attention_biases
from gptkit.runtime.backends.ort import taps
from gptkit.runtime.backends.ort.binding import Binding
from gptkit.runtime.backends.ort.storage import Storage
from gptkit.runtime.backends.protocol import Feed, Output
from gptkit.runtime.hooks import Callback

_MOST_PLANS = 8


class Passes:
    """Decoding repeats a few shapes of pass, and each is prepared only once."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._plans: dict[Hashable, _Plan] = {}

    def run(self, first: int, feeds: Sequence[Feed]) -> list[Output]:
        """The feeds' slots lie side by side, from the place `first` on."""
        storage = self._storage
        key = storage.address, storage.slots, storage.capacity, first, *map(_outline, feeds)
        plan = self._plans.get(key)
        if not plan or plan.stages is not storage.sessions.stages(plan.graph):
            graph = self._graph(feeds)
            if graph.tapped or len(self._plans) == _MOST_PLANS:  # which frees their sessions
                self._plans.clear()
            plan = self._plans[key] = _Plan(storage, graph, first, feeds)
        return plan.run(feeds)

    def _graph(self, feeds: Sequence[Feed]) -> Graph:
        sessions = self._storage.sessions
        captured = frozenset(name for feed in feeds for name in feed.capture)
        captured = captured.difference(always_captured(sessions.config))
        changes = [change for feed in feeds for change in feed.slot.changes]
        hooked = frozenset(change.name for change in changes if isinstance(change, Callback))
        edited = frozenset(change.name for change in changes) - hooked
        # Fused attention takes no mask, which a tree needs.
        needs_portable = sessions.form is Form.STATIC or any(feed.branches for feed in feeds)
        form = Form.PORTABLE if needs_portable else sessions.form
        return Graph(form, sessions.twin, captured, edited, hooked)


def _outline(feed: Feed) -> Hashable:
    """What a plan depends on."""
    changes = tuple((change.name, isinstance(change, Callback)) for change in feed.slot.changes)
    return len(feed.tokens), feed.logits, tuple(feed.capture), changes, feed.branches


def _ancestors(feed: Feed) -> Array:
    """[tokens, tokens]: whether a token is another, or follows it on their branch."""
    count, trunk = len(feed.tokens), feed.trunk
    seen = np.eye(count, dtype=bool)
    seen[:, :trunk] = np.tri(count, trunk, dtype=bool)
    for node, parent in enumerate(feed.parents):
        if parent >= 0:
            seen[trunk + node] |= seen[trunk + parent]
    return seen


class _Plan:
    """For feeds of the same sizes, to the same slots.

    ONNX Runtime writes the storage in place, and its results straight into NumPy arrays.
    """

    def __init__(self, storage: Storage, graph: Graph, first: int, feeds: Sequence[Feed]) -> None:
        self._sessions, self._config = storage.sessions, storage.sessions.config
        self.graph, self.stages = graph, self._sessions.stages(graph)
        self._read = {name for stage in self.stages for name in stage.inputs}
        self._count = len(feeds)
        self._width = max(len(feed.tokens) for feed in feeds)
        standing = always_captured(self._config)
        # Each activation that is captured, with the name of its output.
        self._captured = {name: standing.get(name, name) for feed in feeds for name in feed.capture}
        wanted = [min(feed.logits, len(feed.tokens)) for feed in feeds]
        self._spans = list(pairwise(accumulate(wanted, initial=0)))

        self._ids, self._positions = np.zeros((2, self._count, self._width), np.int64)
        self._last, self._total = np.zeros(self._count, np.int32), np.zeros(1, np.int32)
        self._steps = np.arange(self._width)
        places: dict[str, Array] = {
            Tensor.POSITION_IDS: self._positions,
            Tensor.LAST_POSITIONS: self._last,
            Tensor.TOTAL_LENGTH: self._total,
        }
        self._inputs = {name: places[name] for name in places.keys() & self._read}
        self._inputs |= self._chosen_rows(feeds, wanted)
        if self._sessions.embedding:
            shape = *self._ids.shape, self._config.n_embd
            self._inputs[Tensor.EMBEDDED] = np.empty(shape, np.float32)
        else:
            self._inputs[Tensor.INPUT_IDS] = self._ids

        handed_on = self._read.union(Tensor.TO_HOOK + name for name in graph.hooked)
        handed_on.difference_update(self._captured.values())  # which have buffers
        slots = range(first, first + len(feeds))
        self._bindings = [
            Binding(stage, storage, slots, self._inputs, list(stage.outputs & handed_on))
            for stage in self.stages
        ]

    def run(self, feeds: Sequence[Feed]) -> list[Output]:
        config, sessions = self._config, self._sessions
        total = self._total[0] = self._fill(feeds)
        varying = self._masks(feeds, total) if Tensor.CACHE_PLACES in self._read else {}
        for name in self.graph.edited:
            varying |= taps.edit_inputs(sessions, name, feeds, self._width, total)

        logits = np.empty((len(self._inputs[Tensor.LOGIT_ROWS]), config.vocab_size), np.float32)
        sizes = self._count, self._width, total
        buffers = {
            name: np.empty(taps.buffer_shape(config, name, *sizes), sessions.dtype)
            for name in self._captured
        }
        outputs = {output: buffers[name] for name, output in self._captured.items()}
        outputs[Tensor.LOGITS] = logits
        self._run_stages(feeds, varying, outputs)
        return [
            Output(
                logits[start:end],
                {
                    name: taps.captured(config, name, buffers[name][n], feed)
                    for name in feed.capture
                },
            )
            for n, (feed, (start, end)) in enumerate(zip(feeds, self._spans, strict=True))
        ]

    def _chosen_rows(self, feeds: Sequence[Feed], wanted: list[int]) -> dict[str, Array]:
        """Where, in the flattened batch, the last block and the head must run."""
        ends = [n * self._width + len(feed.tokens) for n, feed in enumerate(feeds)]
        chosen = [at for end, n in zip(ends, wanted, strict=True) for at in range(end - n, end)]
        if not chosen and self._sessions.provider.name != "cpu":
            chosen = [0]  # only the CPU is known to take an empty tensor
        if self._captured or self.graph.changed:
            states = np.arange(self._ids.size).reshape(self._ids.shape)
            return {Tensor.STATE_ROWS: states, Tensor.LOGIT_ROWS: np.array(chosen, np.int64)}
        states = np.array([chosen or [0]])
        return {Tensor.STATE_ROWS: states, Tensor.LOGIT_ROWS: np.arange(len(chosen))}

    def _fill(self, feeds: Sequence[Feed]) -> int:
        """Write the tokens and their places into the inputs. Returns the longest row's length."""
        ends = [feed.slot.length + len(feed.tokens) for feed in feeds]
        for n, feed in enumerate(feeds):
            self._ids[n, : len(feed.tokens)] = feed.tokens
            self._positions[n] = feed.slot.length + self._steps
            if feed.branches:
                depths = _ancestors(feed).sum(1) - 1
                self._positions[n, : len(depths)] = feed.slot.length + depths
            self._last[n] = ends[n] - 1
        if self._sessions.embedding:
            self._inputs[Tensor.EMBEDDED][:] = self._sessions.embedding(self._ids)
        return max(ends)

    def _masks(self, feeds: Sequence[Feed], total: int) -> dict[str, Array]:
        """Where the tokens stand, for attention in standard operators."""
        places = np.indices((self._count, self._config.n_kv_head, self._width))
        keys = np.tile(np.arange(total), (self._count, 1))  # the position of each place's token
        rivals = np.zeros((self._count, self._width, total), bool)
        for n, feed in enumerate(feeds):
            start, count = feed.slot.length, len(feed.tokens)
            places[2, n] += start
            if feed.branches:
                keys[n, start : start + count] = self._positions[n, :count]
                rivals[n, :count, start : start + count] = ~_ancestors(feed)
        biases = attention_biases(self._config, self._positions, keys, self._sessions.dtype, rivals)
        return biases | {Tensor.CACHE_PLACES: np.ascontiguousarray(np.moveaxis(places, 0, -1))}

    def _run_stages(
        self, feeds: Sequence[Feed], inputs: dict[str, Array], outputs: dict[str, Array]
    ) -> None:
        values = inputs | outputs  # a later stage may read what an earlier one put out
        for binding in self._bindings:
            for name, value in binding.run(values, outputs).items():
                if name.startswith(Tensor.TO_HOOK):
                    activation = name.removeprefix(Tensor.TO_HOOK)
                    changed = taps.after_hooks(self._config, activation, value, feeds)
                    values[Tensor.FROM_HOOK + activation] = changed
                else:
                    values[name] = value
