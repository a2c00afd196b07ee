"""A run over the static graphs, whose cache and mask are kept on the host."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from gptkit.arrays import Array
from gptkit.bundle import STATIC_CHUNK, Graph, Tensor, masked_score
from gptkit.runtime.runs import Rows, Run, Step, cache_names, state_names
from gptkit.runtime.session import failures

if TYPE_CHECKING:
    from gptkit.runtime.engine import Engine


class StaticRun(Run):
    """Feeds one row at a time, in chunks of a fixed size, of which the last is padded."""

    def __init__(self, engine: "Engine", batch: int) -> None:
        super().__init__(engine, batch)
        config = self.config
        self._past, self._present = zip(*cache_names(config), strict=True)
        shape = (batch, len(self._past), 1, config.n_head, config.n_positions, config.head_size)
        self._cache = np.zeros(shape, np.float32)

    def feed(self, rows: Rows, logits: int, states: bool = False) -> Step:
        names = state_names(self.config) if states else []
        step = Step([], [], [])
        for n, row in enumerate(rows):
            row_logits = [np.empty((0, self.config.vocab_size), np.float32)]
            row_states = [np.empty((len(names), 0, self.config.n_embd), np.float32)]
            for start in range(0, len(row), STATIC_CHUNK):
                chunk_logits, *chunk_states = self._run(n, row[start : start + STATIC_CHUNK], names)
                row_logits.append(chunk_logits[max(0, len(row) - logits - start) :].copy())
                row_states.append(np.array(chunk_states))
            step.logits.append(np.concatenate(row_logits))
            if states:
                step.states.append(np.concatenate(row_states, axis=1))
        return step

    def _run(self, row: int, tokens: Sequence[int], names: list[str]) -> list[Array]:
        """The logits and the outputs called `names`, each [tokens, ...]."""
        count, length, capacity = len(tokens), self.lengths[row], self.config.n_positions
        graph, size = (
            (Graph.STATIC_PREFILL, STATIC_CHUNK) if count > 1 else (Graph.STATIC_DECODE, 1)
        )
        ids = np.zeros((1, size), np.int64)
        ids[0, :count] = tokens
        positions = np.minimum(length + np.arange(size, dtype=np.int64), capacity - 1)
        bias = np.full((size, capacity + size), masked_score(np.float32), np.float32)
        bias[:, :length] = 0
        bias[:, capacity:][np.tri(size, dtype=bool)] = 0
        inputs = {
            Tensor.INPUT_IDS: ids,
            Tensor.POSITION_IDS: positions[None],
            Tensor.ATTENTION_BIAS: bias[None, None],
            **dict(zip(self._past, self._cache[row], strict=True)),
        }
        session = self.engine.session(graph)
        with failures(f"The {self.engine.provider.name} provider failed"):
            results = session.run([*self._present, Tensor.LOGITS, *names], inputs)
        for stored, new in zip(self._cache[row], results, strict=False):
            stored[:, :, length : length + count] = new[:, :, :count]
        self.lengths[row] += count
        return [result[0, :count] for result in results[len(self._present) :]]
