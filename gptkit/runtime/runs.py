"""A run: a batch of sequences in progress, with their cache of keys and values."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime as ort

from gptkit.arrays import Array
from gptkit.bundle import Graph, Tensor
from gptkit.config import Config
from gptkit.runtime.edits import Edit, edit_inputs
from gptkit.runtime.session import failures

if TYPE_CHECKING:
    from gptkit.runtime.engine import Engine

Rows = Sequence[Sequence[int]]

_PART = 128


@dataclass(frozen=True)
class Step:
    """What one pass gave for each row. A list that was not asked for is empty."""

    logits: list[Array]  # [last tokens, vocab]
    states: list[Array]  # [layers + 2, tokens, width]: the hidden states, then the last before ln_f
    attentions: list[Array]  # [layers, heads, tokens, tokens]


class Run:
    """The interface that one decoding loop sees, whatever the graph and the provider."""

    def __init__(self, engine: "Engine", batch: int) -> None:
        self.engine, self.config = engine, engine.config
        self.lengths = [0] * batch  # tokens in each row's cache

    def feed(self, rows: Rows, logits: int, states: bool = False) -> Step:
        """Append tokens to each row, and return the logits at its last `logits` tokens.

        After the first call, rows of a batch take one token each, or none once they have ended.
        """
        raise NotImplementedError


def state_names(config: Config) -> list[str]:
    return [*map(Tensor.hidden, range(config.n_layer + 1)), Tensor.FINAL_RESIDUAL]


def cache_names(config: Config) -> list[tuple[str, str]]:
    """Each cache input, with the output that succeeds it."""
    return [
        pair
        for layer in range(config.n_layer)
        for pair in zip(Tensor.past(layer), Tensor.present(layer), strict=True)
    ]


class _BoundRun(Run):
    """Pads rows on the right, and has ONNX Runtime write results straight into NumPy arrays."""

    def __init__(self, engine: "Engine", graph: Graph, batch: int) -> None:
        super().__init__(engine, batch)
        self._session = engine.session(graph)
        self._binding = self._session.io_binding()
        self._on_cpu = engine.provider.name == "cpu"

    def feed(self, rows: Rows, logits: int, states: bool = False) -> Step:
        counts = [len(row) for row in rows]
        wanted = [min(count, logits) for count in counts]
        inputs = self._tokens(rows) | self._chosen_rows(counts, wanted, states)
        self.lengths = [length + count for length, count in zip(self.lengths, counts, strict=True)]

        all_logits = np.empty((len(inputs[Tensor.LOGIT_ROWS]), self.config.vocab_size), np.float32)
        outputs, kept = self._state_buffers(counts) if states else ({}, [])
        attentions = self._run(inputs, outputs | {Tensor.LOGITS: all_logits}, counts)
        spans = pairwise(accumulate(wanted, initial=0))
        return Step(
            [all_logits[start:end] for start, end in spans],
            [row.astype(np.float32, copy=False) for row in kept],
            attentions,
        )

    def _tokens(self, rows: Rows) -> dict[str, Array]:
        """The ids and their positions, each [batch, longest row]."""
        ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
        for padded, row in zip(ids, rows, strict=True):
            padded[: len(row)] = row
        positions = np.add.outer(self.lengths, np.arange(ids.shape[1]))
        embedding = self.engine.embedding
        return {
            **(embedding.inputs(ids) if embedding else {Tensor.INPUT_IDS: ids}),
            Tensor.POSITION_IDS: np.minimum(positions, self.config.n_positions - 1),  # of padding
        }

    def _chosen_rows(self, counts: list[int], wanted: list[int], states: bool) -> dict[str, Array]:
        """Where, in the flattened batch, the last block and the head must run."""
        width = max(counts)
        ends = [n * width + count for n, count in enumerate(counts)]
        chosen = [at for end, n in zip(ends, wanted, strict=True) for at in range(end - n, end)]
        if not chosen and not self._on_cpu:
            chosen = [0]  # only the CPU is known to take an empty tensor
        if states:
            state_rows, logit_rows = np.arange(len(counts) * width), np.array(chosen, np.int64)
        else:
            state_rows, logit_rows = np.array(chosen or [0]), np.arange(len(chosen))
        return {Tensor.STATE_ROWS: state_rows, Tensor.LOGIT_ROWS: logit_rows}

    def _state_buffers(self, counts: list[int]) -> tuple[dict[str, Array], list[Array]]:
        """One block of memory for the states, as the graph's outputs and as each row's part."""
        names, width = state_names(self.config), self.config.n_embd
        stack = np.empty((len(names), len(counts), max(counts), width), self.engine.dtype)
        outputs = dict(zip(names, [*stack[:-2], *stack[-2:].reshape(2, -1, width)], strict=True))
        return outputs, [stack[:, n, :count] for n, count in enumerate(counts)]

    def _run(
        self, inputs: dict[str, Array], outputs: dict[str, Array], counts: list[int]
    ) -> list[Array]:
        """Add what this graph needs, and call `_call`. Returns each row's attention maps."""
        raise NotImplementedError

    def _call(self, inputs: dict[str, Array], outputs: dict[str, Array]) -> None:
        binding = self._binding
        with failures(f"The {self.engine.provider.name} provider failed"):
            for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
                for name, array in arrays.items():
                    assert array.flags.c_contiguous
                    bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
            self._session.run_with_iobinding(binding)

    def _empty_cache(self, capacity: int) -> list[ort.OrtValue]:
        """Keys and values for each layer, in one block, which takes fewer page faults."""
        config, device = self.config, self.engine.provider.device
        shape = (2 * config.n_layer, len(self.lengths), config.n_head, capacity, config.head_size)
        zeros = np.zeros(shape, self.engine.dtype)
        return [ort.OrtValue.ortvalue_from_numpy(part, device, 0) for part in zeros]


class FusedRun(_BoundRun):
    """The cache is allocated once, and bound as both past and present: it is written in place."""

    def __init__(self, engine: "Engine", graph: Graph, batch: int, capacity: int) -> None:
        super().__init__(engine, graph, batch)
        self._cache = dict(zip(cache_names(self.config), self._empty_cache(capacity), strict=True))
        self._bound_outputs = 0
        for (past, _), buffer in self._cache.items():
            self._binding.bind_ortvalue_input(past, buffer)

    def feed(self, rows: Rows, logits: int, states: bool = False) -> Step:
        if self._on_cpu and len(rows) == 1 and not states:
            # A long prompt goes in parts, since ONNX Runtime keeps the memory of its largest pass.
            while len(rows[0]) >= _PART + max(logits, _PART // 2):
                super().feed([rows[0][:_PART]], logits=0)
                rows = [rows[0][_PART:]]
        return super().feed(rows, logits, states)

    def rewind(self, length: int) -> None:
        """Forget all but the first `length` tokens of a single row."""
        self.lengths = [min(self.lengths[0], length)]

    def _run(
        self, inputs: dict[str, Array], outputs: dict[str, Array], counts: list[int]
    ) -> list[Array]:
        if len(outputs) != self._bound_outputs:  # or a stale binding would write to freed memory
            self._bound_outputs = len(outputs)
            self._binding.clear_binding_outputs()
            for (_, present), buffer in self._cache.items():
                self._binding.bind_ortvalue_output(present, buffer)
        # A row that has ended overwrites its last slot, which nothing reads again.
        inputs[Tensor.LAST_POSITIONS] = np.array([n - 1 for n in self.lengths], np.int32)
        inputs[Tensor.TOTAL_LENGTH] = np.array([max(self.lengths)], np.int32)
        self._call(inputs, outputs)
        return []


class PortableRun(_BoundRun):
    """Each pass returns a longer cache, which stays on the device. The mask hides padding."""

    def __init__(
        self,
        engine: "Engine",
        graph: Graph,
        batch: int,
        edits: Sequence[Sequence[Edit]] = (),
        attentions: bool = False,
    ) -> None:
        super().__init__(engine, graph, batch)
        self._probing, self._edits, self._attentions = graph is Graph.PROBE, edits, attentions
        self._names = cache_names(self.config)
        self._cache = self._empty_cache(0)
        self._mask = np.zeros((batch, 0), np.int64)

    def _run(
        self, inputs: dict[str, Array], outputs: dict[str, Array], counts: list[int]
    ) -> list[Array]:
        config, binding, dtype = self.config, self._binding, self.engine.dtype
        width = max(counts)
        self._mask = np.hstack([self._mask, np.arange(width) < np.array(counts)[:, None]])
        inputs[Tensor.ATTENTION_MASK] = self._mask
        if self._probing:
            positions, rows = inputs[Tensor.POSITION_IDS], inputs[Tensor.STATE_ROWS]
            inputs |= edit_inputs(self._edits, config, positions, rows, dtype)
        kept: list[Array] = []
        if self._attentions:
            shape = (config.n_layer, len(counts), config.n_head, width, self._mask.shape[1])
            maps = np.empty(shape, dtype)
            outputs |= {Tensor.attention(layer): values for layer, values in enumerate(maps)}
            kept = [maps[:, n, :, :count, :count] for n, count in enumerate(counts)]

        binding.clear_binding_outputs()
        for (past, present), buffer in zip(self._names, self._cache, strict=True):
            binding.bind_ortvalue_input(past, buffer)
            binding.bind_output(present, self.engine.provider.device)
        self._call(inputs, outputs)
        self._cache = binding.get_outputs()[: len(self._names)]
        self._binding = self._session.io_binding()  # those values live in the old one
        return [row.astype(np.float32, copy=False) for row in kept]
