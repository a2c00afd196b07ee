"""The model as a graph. An edge is one part's output, as one later input reads it.

Senders write to the residual stream: the embeddings, each head and each MLP. Receivers read it:
each head's queries, keys and values, each MLP, and the logits.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gptkit.architecture.config import Config
from gptkit.architecture.numpy_ops import NumpyOps
from gptkit.architecture.outline import Outline
from gptkit.base.arrays import Array

EMBEDDINGS, LOGITS = "embeddings", "logits"


class Edge(NamedTuple):
    """Parts are named `embeddings`, `head 9.6`, `MLP 3` and `logits`."""

    sender: str
    receiver: str
    input: str  # q, k or v for a head, and else empty
    score: float
    spread: float | None  # its standard deviation over the pairs


@dataclass(frozen=True)
class Readers:
    """The receivers behind one norm."""

    activation: str  # the norm's input
    rows: slice  # of the receivers
    senders: int  # the first so many come before them


class EdgeGraph:
    """Values for the edges are matrices [receivers, senders]."""

    def __init__(self, config: Config) -> None:
        self.senders: list[str] = []
        self.receivers: list[tuple[str, str]] = []  # the part, and `q`, `k` or `v` for a head
        self.writings: dict[str, slice] = {}  # of the senders, by the activation that holds them
        self.readers: dict[str, Readers] = {}  # by the norm's name
        streams = Outline(config).streams
        first = next(iter(streams.values()))
        self._write(first.activation, [EMBEDDINGS])
        known = len(first.added)
        for norm, stream in streams.items():
            for activation in stream.added[known:]:
                self._write(*_senders(config, activation))
            known = len(stream.added)
            self._read(norm, stream.activation, _receivers(config, norm))

        self.exists = np.zeros((len(self.receivers), len(self.senders)), bool)
        for readers in self.readers.values():
            self.exists[readers.rows, : readers.senders] = True

    @property
    def activations(self) -> list[str]:
        """All that are written or read."""
        return [*self.writings, *(readers.activation for readers in self.readers.values())]

    def of_heads(self, values: Array) -> Array:
        """[..., senders] -> [..., layers, heads]"""
        parts = [values[..., at] for name, at in self.writings.items() if name.endswith("hook_z")]
        return np.stack(parts, axis=-2)

    def _write(self, activation: str, senders: list[str]) -> None:
        self.writings[activation] = slice(len(self.senders), len(self.senders) + len(senders))
        self.senders += senders

    def _read(self, norm: str, activation: str, receivers: list[tuple[str, str]]) -> None:
        rows = slice(len(self.receivers), len(self.receivers) + len(receivers))
        self.readers[norm] = Readers(activation, rows, len(self.senders))
        self.receivers += receivers


def _senders(config: Config, added: str) -> tuple[str, list[str]]:
    """For an activation `added` to the stream: the one that holds its senders, and their names."""
    layer = added.split(".")[1]
    if added.endswith("hook_attn_out"):
        return f"blocks.{layer}.attn.hook_z", _heads(config, layer)
    return added, [f"MLP {layer}"]


def _receivers(config: Config, norm: str) -> list[tuple[str, str]]:
    if norm == "ln_f":
        return [(LOGITS, "")]
    layer = norm.split(".")[1]
    if norm.endswith("ln_1"):
        return [(head, kind) for kind in "qkv" for head in _heads(config, layer)]
    return [(f"MLP {layer}", "")]


def _heads(config: Config, layer: str) -> list[str]:
    return [f"head {layer}.{head}" for head in range(config.n_head)]


def written(ops: NumpyOps, activation: str, change: Array) -> Array:
    """What a `change` [batch, t, features] in a writing adds: [its senders, batch, t, width]."""
    if not activation.endswith("hook_z"):
        return change[None]
    name = f"h.{activation.split('.')[1]}.attn.c_proj"
    by_head = ops.linear_by_head(name, change.reshape(-1, change.shape[-1])).swapaxes(0, 1)
    return by_head.reshape(-1, *change.shape[:2], ops.config.n_embd)


def by_receiver(ops: NumpyOps, name: str) -> Array:
    """The weights of a block's `c_attn`, as [3 * heads, width, head size]."""
    return ops.heads_first(ops.weights[f"{name}.weight"])
