"""Statistics of each linear layer's inputs, from running the model over its own samples."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gptkit.architecture.block import attend, block, embed, final_norm
from gptkit.architecture.config import Config
from gptkit.architecture.numpy_ops import NumpyOps
from gptkit.base.arrays import Array, Weights
from gptkit.bundle.layout import HEAD

_CHUNK = 128
_OPENINGS = 64  # tokens that are also run alone, since any token may begin a text


@dataclass(frozen=True)
class Inputs:
    """What one linear layer is fed. Position 0 is an outlier, so it is kept apart."""

    mean: Array  # [inputs], over the later positions
    later: Array  # [samples, inputs], less the mean
    first: Array  # [openings, inputs], less the same mean

    @classmethod
    def of(cls, openings: Array, *windows: Array) -> "Inputs":
        """From [openings, 1, inputs], and [1, tokens, inputs] for each window."""
        later = np.concatenate([window[0, 1:] for window in windows])
        mean = later.mean(0)
        later -= mean
        return cls(mean, later, openings[:, 0] - mean)


class _Cached(NumpyOps):
    """Keeps one layer's keys and values from call to call."""

    _held: tuple[Array, Array] | None = None

    def remember(self, layer: int, k: Array, v: Array) -> tuple[Array, Array]:
        keys, values = super().remember(layer, k, v)
        if self._held:
            keys = np.concatenate([self._held[0], keys], axis=-2)
            values = np.concatenate([self._held[1], values], axis=-2)
        self._held = keys, values
        return self._held


class _Recorder(NumpyOps):
    """Adds each linear layer's inputs to `seen`."""

    def __init__(
        self, config: Config, weights: Weights, tokens: int, seen: dict[str, list[Array]]
    ) -> None:
        super().__init__(config, weights, range(tokens))
        self._seen = seen

    def attend_at_once(self, layer: int, packed: Array) -> Array:
        """In chunks, which need no scores for the tokens after them: that is half the work."""
        ops, parts = _Cached(self.config, self.weights), []
        for start in range(0, len(self.positions), _CHUNK):
            ops.positions = self.positions[start : start + _CHUNK]
            parts.append(attend(ops, layer, packed[:, start : start + _CHUNK]))
        return np.concatenate(parts, axis=1)

    def linear(self, name: str, x: Array) -> Array:
        self._seen.setdefault(name, []).append(x)
        return super().linear(name, x)


def block_inputs(config: Config, weights: Weights, windows: Array) -> Iterator[dict[str, Inputs]]:
    """For each block, then for the head, the inputs by layer name. windows: [count, tokens]."""
    seen: dict[str, list[Array]] = {}

    def for_each(states: list[Array], *prefixes: str) -> Iterator[tuple[NumpyOps, Array]]:
        own = {name: weights[name] for name in config.weight_shapes() if name.startswith(prefixes)}
        return ((_Recorder(config, own, x.shape[1], seen), x) for x in states)

    openings = windows.reshape(-1, 1)[:: max(1, windows.size // _OPENINGS)]
    states = [embed(*each) for each in for_each([openings, *windows[:, None]], "wte.", "wpe.")]
    for layer in range(config.n_layer):
        states = [block(ops, layer, x) for ops, x in for_each(states, f"h.{layer}.")]
        yield {name: Inputs.of(*seen.pop(name)) for name in list(seen)}
    yield {HEAD: Inputs.of(*(final_norm(*each) for each in for_each(states, "ln_f.")))}
