"""The model as a graph. An edge is one part's output, as one later input reads it.

Senders write to the residual stream: the embeddings, each head and each MLP. Receivers read it:
each head's queries, keys and values, each MLP, and the logits.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gptkit.architecture.config import Config
from gptkit.architecture.numpy_ops import NumpyOps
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
        self._write("blocks.0.hook_resid_pre", [EMBEDDINGS])
        for layer in range(config.n_layer):
            at, mlp = f"blocks.{layer}", f"MLP {layer}"
            heads = [f"head {layer}.{head}" for head in range(config.n_head)]
            inputs = [(head, kind) for kind in "qkv" for head in heads]
            self._read(f"h.{layer}.ln_1", f"{at}.hook_resid_pre", inputs)
            if config.parallel:
                self._read(f"h.{layer}.ln_2", f"{at}.hook_resid_pre", [(mlp, "")])
            self._write(f"{at}.attn.hook_z", heads)
            if not config.parallel:
                self._read(f"h.{layer}.ln_2", f"{at}.hook_resid_mid", [(mlp, "")])
            self._write(f"{at}.hook_mlp_out", [mlp])
        self._read("ln_f", f"blocks.{config.n_layer - 1}.hook_resid_post", [(LOGITS, "")])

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
