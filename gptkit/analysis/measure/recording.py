"""Plain runs of the block in NumPy, kept so that patched runs can start from them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gptkit.architecture.block import transformer
from gptkit.architecture.config import Config
from gptkit.architecture.numpy_ops import NumpyOps
from gptkit.base.arrays import Array, Weights
from gptkit.runtime.batching import batches
from gptkit.runtime.model import Model

_TOKENS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Network:
    """What the block needs to run."""

    config: Config
    weights: Weights

    @classmethod
    def of(cls, model: Model) -> "Network":
        return cls(model.config, model.bundle.weights())

    def ungrouped(self) -> "Network":
        """The same function, with each head's own copy of the keys and values that it shares."""
        config, weights = self.config, dict(self.weights)
        group = config.n_head // config.n_kv_head
        if group == 1:
            return self
        columns = np.arange(sum(config.output_widths("attn.c_attn"))).reshape(-1, config.head_size)
        copies = np.where(np.arange(len(columns)) < config.n_head, 1, group)
        taken = np.repeat(columns, copies, axis=0).ravel()
        weights |= {n: w.take(taken, -1) for n, w in weights.items() if ".attn.c_attn." in n}
        return Network(replace(config, n_kv_head=config.n_head), weights)

    @property
    def ops(self) -> NumpyOps:
        """For the operations that know nothing of positions."""
        return NumpyOps(self.config, self.weights)

    def normed(self, final: Array) -> Array:
        """Final states [..., width], after the last norm."""
        return self.ops.norm("ln_f", final)


class Recording(NumpyOps):
    """A batch of prompts, run once. Shorter ones are padded at the end, which nothing sees."""

    def __init__(self, network: Network, prompts: Sequence[list[int]], keep: Iterable[str]) -> None:
        self.lengths = np.array([len(ids) for ids in prompts])
        super().__init__(network.config, network.weights, range(self.lengths.max()))
        # Each prompt's last token, in any array [prompts, the last so many positions, ...].
        self.ends = np.arange(len(prompts)), self.lengths - self.lengths.max() - 1
        self._last = f"blocks.{self.config.n_layer - 1}.hook_resid_post"
        self._keep = {*keep, self._last}
        self.kept: dict[str, Array] = {}  # [prompts, tokens, features], heads side by side
        self.past: list[tuple[Array, Array]] = []  # keys and values, by block
        transformer(self, self.padded(prompts))

    def padded(self, prompts: Sequence[list[int]]) -> Array:
        """[prompts, tokens]"""
        return np.array([ids + [0] * (len(self.positions) - len(ids)) for ids in prompts])

    @property
    def final(self) -> Array:
        """[prompts, width]: the state of each prompt's last token, before the last norm."""
        final: Array = self.kept[self._last][self.ends]
        return final

    def own(self, name: str, prompt: int) -> Array:
        """[tokens, features], without the padding."""
        return self.kept[name][prompt, : self.lengths[prompt]]

    def tap(self, activation: str, x: Array) -> Array:
        if activation in self._keep:
            self.kept[activation] = x
        return x

    def remember(self, layer: int, k: Array, v: Array) -> tuple[Array, Array]:
        self.past.append(super().remember(layer, k, v))
        return self.past[-1]


class Resumed(NumpyOps):
    """For later `positions` of some `prompts` of a recording, whose own run is seen before them."""

    def __init__(self, recording: Recording, prompts: int | slice, positions: range) -> None:
        super().__init__(recording.config, recording.weights, positions)
        self._past, self._before = recording.past, np.s_[prompts, :, : positions.start]

    def remember(self, layer: int, k: Array, v: Array) -> tuple[Array, Array]:
        known = (past[self._before] for past in self._past[layer])
        keys, values = (
            np.concatenate([np.broadcast_to(old, (len(new), *old.shape[-3:])), new], axis=-2)
            for old, new in zip(known, super().remember(layer, k, v), strict=True)
        )
        return keys, values


def prompt_batches(prompts: Sequence[list[int]]) -> list[list[int]]:
    """The prompts' numbers, as many at a time as a recording should hold."""
    return list(batches(range(len(prompts)), lambda n: len(prompts[n]), _TOKENS_AT_ONCE))
