"""Which graph is meant, and the names of its inputs and outputs. This imports no onnx."""

from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from gptkit.architecture import activations
from gptkit.architecture.config import Config
from gptkit.architecture.mask import visible
from gptkit.base.arrays import Array
from gptkit.bundle.layout import FOR_LOADERS


class Form(StrEnum):
    """How a graph attends, and keeps its keys and values. docs/bundle.md has their interfaces."""

    STANDARD = "model"  # the interface that other loaders expect: the cache grows by concatenation
    FUSED = "fused"  # one operator, which writes the cache in place
    PORTABLE = "portable"  # standard operators, which do the same
    STATIC = "static_decode"  # fixed shapes; the host stores the new keys and values


@dataclass(frozen=True)
class Graph:
    """All that a graph depends on, besides its model and weights."""

    form: Form
    twin: bool = False
    captured: frozenset[str] = frozenset()  # besides `always_captured`
    edited: frozenset[str] = frozenset()  # by inputs of the graph
    hooked: frozenset[str] = frozenset()  # by the host, between the graph's stages
    tokens: int = 0  # in a static graph, those of a pass
    capacity: int = 0  # and those of its cache

    @property
    def tapped(self) -> frozenset[str]:
        return self.captured | self.changed

    @property
    def changed(self) -> frozenset[str]:
        return self.edited | self.hooked

    @property
    def name(self) -> str:
        """What it is called in a bundle that ships it."""
        return "twin" if self.twin else self.form.value


def can_fuse(config: Config) -> bool:
    """Whether GroupQueryAttention takes this model's heads."""
    if config.rotary:
        return config.head_size % 16 == 0 and config.rotary.size % 16 == 0
    return config.head_size % 8 == 0


def plain_form(config: Config) -> Form:
    """What generates on the CPU."""
    return Form.FUSED if can_fuse(config) else Form.PORTABLE


def shipped(config: Config, precision: str, twin: bool) -> list[Graph]:
    """The graphs that a bundle comes with. Any other is written when it is first needed."""
    form = plain_form(config)
    for_others = [Graph(Form.STANDARD)] if precision in FOR_LOADERS else []
    return [Graph(form), *for_others, *([Graph(form, twin=True)] if twin else [])]


@lru_cache(8)
def always_captured(config: Config) -> dict[str, str]:
    """The activations that every graph returns, with the names of their outputs."""
    states = enumerate(activations.hidden_states(config))
    last = activations.residual_stream(config)[-1]
    return {name: Tensor.hidden(n) for n, name in states} | {last: Tensor.FINAL_RESIDUAL}


def masked_score(dtype: DTypeLike) -> float:
    """What is added to an attention score to hide it. The sum must stay finite."""
    return -3e4 if dtype == np.float16 else -1e30


def attention_biases(
    config: Config,
    queries: Array,
    keys: Array,
    dtype: type[np.floating],
    rivals: Array | None = None,
) -> dict[str, Array]:
    """The inputs that mask a graph's scores: [batch, 1, t, s].

    `queries` [batch, t] and `keys` [batch, s] are positions. In a tree, `rivals` [batch, t, s]
    marks the keys that lie on another branch.
    """
    biases = {}
    for window in set(map(config.window, range(config.n_layer))):
        hidden = ~visible(queries, keys, window)
        if rivals is not None:
            hidden |= rivals
        biases[Tensor.bias(window)] = hidden[:, None] * dtype(masked_score(dtype))
    return biases


class Tensor:
    """The names of the graphs' inputs and outputs."""

    INPUT_IDS = "input_ids"
    POSITION_IDS = "position_ids"
    ATTENTION_MASK = "attention_mask"
    CACHE_PLACES = "cache_places"
    LAST_POSITIONS = "seqlens_k"
    TOTAL_LENGTH = "total_sequence_length"
    STATE_ROWS = "state_rows"
    LOGIT_ROWS = "logit_rows"
    EMBEDDING = "wte.weight"
    EMBEDDED = "inputs_embeds"  # in place of the ids, where the host looks them up
    LOGITS = "logits"
    FINAL_RESIDUAL = "final_residual"
    TO_HOOK, FROM_HOOK = "to_hook.", "from_hook."  # each before an activation's name

    @staticmethod
    def bias(window: int | None) -> str:
        """The additive mask of the blocks that have this window."""
        return f"attention_bias.{window}" if window else "attention_bias"

    @staticmethod
    def past(layer: int) -> tuple[str, str]:
        return f"past_key_values.{layer}.key", f"past_key_values.{layer}.value"

    @staticmethod
    def present(layer: int) -> tuple[str, str]:
        return f"present.{layer}.key", f"present.{layer}.value"

    @staticmethod
    def hidden(layer: int) -> str:
        return f"hidden_states.{layer}"

    @staticmethod
    def edit(activation: str) -> tuple[str, str]:
        """The activation becomes `add`, plus its own value where `keep` is true."""
        return f"keep.{activation}", f"add.{activation}"


def cache_names(config: Config) -> list[tuple[str, str]]:
    """Each cache input, with the output that succeeds it."""
    return [
        pair
        for layer in range(config.n_layer)
        for pair in zip(Tensor.past(layer), Tensor.present(layer), strict=True)
    ]
