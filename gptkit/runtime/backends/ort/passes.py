"""One pass of a graph over neighbouring slots. Rows are padded on the right."""

from collections.abc import Hashable, Sequence
from itertools import accumulate, pairwise

import numpy as np
import onnxruntime as ort

from gptkit.base.arrays import Array
from gptkit.graphs.spec import Form, Graph, Tensor, always_captured, cache_names, masked_score
from gptkit.runtime.backends.ort import taps
from gptkit.runtime.backends.ort.storage import Storage
from gptkit.runtime.backends.protocol import Feed, Output

_MOST_PLANS = 8


class Passes:
    """Decoding repeats a few shapes of pass, and each is prepared only once."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._plans: dict[Hashable, _Plan] = {}

    def run(self, first: int, feeds: Sequence[Feed]) -> list[Output]:
        """The feeds' slots lie side by side, from the place `first` on."""
        storage = self._storage
        key = (
            *(storage.address, storage.slots, storage.capacity, first),
            *(
                (len(f.tokens), f.logits, *f.capture, None, *(c.name for c in f.slot.changes))
                for f in feeds
            ),
        )
        plan = self._plans.get(key)
        if not plan or plan.session is not storage.sessions.of(plan.graph):
            graph = self._graph(feeds)
            if graph.tapped or len(self._plans) == _MOST_PLANS:  # which frees their sessions
                self._plans.clear()
            plan = self._plans[key] = _Plan(storage, graph, first, feeds)
        return plan.run(feeds)

    def _graph(self, feeds: Sequence[Feed]) -> Graph:
        sessions = self._storage.sessions
        captured = frozenset(name for feed in feeds for name in feed.capture)
        captured = captured.difference(always_captured(sessions.config))
        edited = frozenset(change.name for feed in feeds for change in feed.slot.changes)
        form = Form.PORTABLE if sessions.form is Form.STATIC else sessions.form
        return Graph(form, sessions.twin, captured, edited)


class _Plan:
    """For feeds of the same sizes, to the same slots.

    ONNX Runtime writes the storage in place, and its results straight into NumPy arrays.
    """

    def __init__(self, storage: Storage, graph: Graph, first: int, feeds: Sequence[Feed]) -> None:
        self._storage, self._sessions = storage, storage.sessions
        self._config = storage.sessions.config
        self.graph, self.session = graph, self._sessions.of(graph)
        self._first, self._count = first, len(feeds)
        self._width = max(len(feed.tokens) for feed in feeds)
        self._captured = {name for feed in feeds for name in feed.capture}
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
        self._inputs = {name: places[name] for name in places.keys() & self.session.inputs}
        self._inputs |= self._chosen_rows(feeds, wanted)
        if self._sessions.embedding:
            shape = *self._ids.shape, self._config.n_embd
            self._inputs[Tensor.EMBEDDED] = np.empty(shape, np.float32)
        else:
            self._inputs[Tensor.INPUT_IDS] = self._ids
        self._binding: ort.IOBinding | None = None

    def run(self, feeds: Sequence[Feed]) -> list[Output]:
        config, sessions = self._config, self._sessions
        total = self._total[0] = self._fill(feeds)
        varying = self._masks(total) if Tensor.CACHE_PLACES in self.session.inputs else {}
        for name in self.graph.edited:
            varying |= taps.edit_inputs(sessions, name, feeds, self._width, total)

        logits = np.empty((len(self._inputs[Tensor.LOGIT_ROWS]), config.vocab_size), np.float32)
        sizes = self._count, self._width, total
        buffers = {
            name: np.empty(taps.buffer_shape(config, name, *sizes), sessions.dtype)
            for name in self._captured
        }
        outputs = {always_captured(config).get(name, name): buffers[name] for name in buffers}
        outputs[Tensor.LOGITS] = logits
        self._call(varying, outputs)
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
        if self._captured or self.graph.edited:
            states = np.arange(self._ids.size).reshape(self._ids.shape)
            return {Tensor.STATE_ROWS: states, Tensor.LOGIT_ROWS: np.array(chosen, np.int64)}
        states = np.array([chosen or [0]])
        return {Tensor.STATE_ROWS: states, Tensor.LOGIT_ROWS: np.arange(len(chosen))}

    def _fill(self, feeds: Sequence[Feed]) -> int:
        """Write the tokens and their places into the inputs. Returns the longest row's length."""
        ends = [feed.slot.length + len(feed.tokens) for feed in feeds]
        for n, feed in enumerate(feeds):
            self._ids[n, : len(feed.tokens)] = feed.tokens
            self._positions[n] = self._steps + feed.slot.length
            self._last[n] = ends[n] - 1
        if self._sessions.embedding:
            self._inputs[Tensor.EMBEDDED][:] = self._sessions.embedding(self._ids)
        return max(ends)

    def _masks(self, total: int) -> dict[str, Array]:
        """Where the tokens stand, for attention in standard operators."""
        dtype = self._sessions.dtype
        places = np.indices((self._count, self._config.n_kv_head, self._width))
        places[2] = self._positions[:, None]
        later = np.arange(total) > self._positions[:, None, :, None]
        return {
            Tensor.CACHE_PLACES: np.ascontiguousarray(np.moveaxis(places, 0, -1)),
            Tensor.ATTENTION_BIAS: later * dtype(masked_score(dtype)),
        }

    def _call(self, inputs: dict[str, Array], outputs: dict[str, Array]) -> None:
        with self.session.running():
            # The CPU reads a bound array where it lies. A device is sent a copy at each binding.
            if not self._binding or self._sessions.provider.device != "cpu":
                inputs = self._inputs | inputs
            binding = self._binding = self._binding or self._bind_cache()
            for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
                for name, array in arrays.items():
                    assert array.flags.c_contiguous
                    bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
            self.session.run(binding)

    def _bind_cache(self) -> ort.IOBinding:
        storage, binding = self._storage, self.session.ort.io_binding()
        shape = storage.shape(self._count, storage.capacity)[1:]
        memory = self._sessions.provider.device, 0, self._sessions.dtype, shape
        names = cache_names(self._config)
        for (past, present), address in zip(names, storage.addresses(self._first), strict=True):
            binding.bind_input(past, *memory, address)
            binding.bind_output(present, *memory, address)
        if self.graph.twin:  # it may read the model's own embeddings, which the bundle has mapped
            for name in self.session.inputs & {Tensor.EMBEDDING, self._config.unembedding}:
                table = self._sessions.bundle.weights()[name]
                binding.bind_input(name, "cpu", 0, table.dtype, table.shape, table.ctypes.data)
        return binding
