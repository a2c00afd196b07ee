"""The activations that one sequence keeps, gathered pass by pass."""

import math

import numpy as np

from gptkit.architecture import activations
from gptkit.architecture.config import Config
from gptkit.base.arrays import Array
from gptkit.runtime.decoding.options import Options


class Capture:
    def __init__(self, config: Config, options: Options) -> None:
        self._config = config
        self._named = activations.matching(config, options.capture)
        self._states = activations.hidden_states(config) if options.hidden_states else []
        self.names = list(dict.fromkeys(self._named + self._states))
        self.has_maps = any(map(activations.is_map, self.names))
        self.clear()

    def clear(self) -> None:
        self.tokens = 0  # whose activations it has
        self._passes: list[dict[str, Array]] = []

    def floats(self, tokens: int) -> int:
        """How many numbers the results for a text of `tokens` hold."""
        shapes = (activations.shape_of(self._config, x, tokens) for x in self._named + self._states)
        return sum(map(math.prod, shapes))

    def add(self, found: dict[str, Array], tokens: int) -> None:
        """Keep the activations of the next `tokens`."""
        self._passes.append(found)
        self.tokens += tokens

    def named(self) -> dict[str, Array]:
        return {name: self._joined(name) for name in self._named}

    def hidden_states(self) -> Array | None:
        return np.array([self._joined(name) for name in self._states]) if self._states else None

    def _joined(self, name: str) -> Array:
        parts = [found[name] for found in self._passes]
        if not activations.is_map(name):
            return np.concatenate(parts)
        shape = activations.shape_of(self._config, name, self.tokens)
        whole = np.full(shape, activations.hidden_value(name), np.float32)
        for part in parts:  # each reaches as far as its own last token
            _, tokens, end = part.shape
            whole[:, end - tokens : end, :end] = part
        return whole
