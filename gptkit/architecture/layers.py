"""Each layer of the model, described once: its sizes, its biases, its window and its rounding.

`block.py` says how the layers are joined. Tensors bear GPT-2's names in every family.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gptkit.architecture.rotary import Rotary

_MOST_WEIGHTS_TO_COPY = 200_000_000


class Norm(NamedTuple):
    width: int
    biased: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width,)


class Linear(NamedTuple):
    inputs: int
    parts: tuple[int, ...]  # the widths of the outputs that lie side by side
    biased: bool
    # In integers, the norm before it is folded, so that its inputs lie from about -1 to 1.
    norm: str | None = None
    mixed: bool = True  # in int8, the outliers of its inputs are spread over their neighbours
    takes_int4: bool = True

    @property
    def outputs(self) -> int:
        return sum(self.parts)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inputs, self.outputs


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The sizes and switches from which the layers follow."""

    vocab_size: int
    n_positions: int
    n_embd: int
    n_layer: int
    n_head: int
    n_kv_head: int
    head_size: int
    n_inner: int
    tie_word_embeddings: bool
    rotary: Rotary | None  # None for learned positions
    windows: tuple[int | None, ...] = ()  # of each block, in a family that has any
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    rms_norm: bool = False  # a norm neither centres nor has a bias
    qk_norm: bool = False  # each head's queries and keys are normed, before they are rotated
    gated: bool = False
    parallel: bool = False
    qkv_bias: bool = True
    attention_output_bias: bool = True
    mlp_bias: bool = True

    def _block(self, h: str) -> dict[str, Norm | Linear]:
        width, inner = self.n_embd, self.n_inner
        queries, keys = self.n_head * self.head_size, self.n_kv_head * self.head_size
        norm, head_norm = Norm(width, not self.rms_norm), Norm(self.head_size, not self.rms_norm)
        layers: dict[str, Norm | Linear] = {
            "ln_1": norm,
            # In 4 bits, it can nearly double the KL on a long context.
            "attn.c_attn": Linear(
                width, (queries, keys, keys), self.qkv_bias, f"{h}.ln_1", takes_int4=False
            ),
            **({"attn.q_norm": head_norm, "attn.k_norm": head_norm} if self.qk_norm else {}),
            "attn.c_proj": Linear(queries, (width,), self.attention_output_bias, mixed=False),
            "ln_2": norm,
            "mlp.c_fc": Linear(
                width, (inner, inner) if self.gated else (inner,), self.mlp_bias, f"{h}.ln_2"
            ),
            "mlp.c_proj": Linear(inner, (width,), self.mlp_bias),
        }
        return {f"{h}.{name}": layer for name, layer in layers.items()}

    @cached_property
    def layers(self) -> dict[str, Norm | Linear]:
        """All but the embeddings and the head, by name, in the order of their use."""
        blocks = (self._block(f"h.{n}") for n in range(self.n_layer))
        in_blocks = {name: layer for block in blocks for name, layer in block.items()}
        return in_blocks | {"ln_f": Norm(self.n_embd, not self.rms_norm)}

    @cached_property
    def linears(self) -> dict[str, Linear]:
        return {name: layer for name, layer in self.layers.items() if isinstance(layer, Linear)}

    @property
    def unfolded_norms(self) -> list[str]:
        """The norms that int8 and int4 keep as they are."""
        rounded = {*self.linears, *(linear.norm for linear in self.linears.values())}
        return [name for name in self.layers if name not in rounded]

    def output_widths(self, linear: str) -> tuple[int, ...]:
        """The `parts` of a `linear` layer, such as `attn.c_attn`, which every block has alike."""
        return self.linears[f"h.0.{linear}"].parts

    def window(self, layer: int) -> int | None:
        """How many tokens a token sees in this block, itself included. None is all so far."""
        return self.windows[layer] if self.windows else None

    def attention_scale(self, layer: int) -> float:
        """What the products of queries and keys are multiplied by."""
        scale = 1 / math.sqrt(self.head_size) if self.scale_attn_weights else 1.0
        return scale / (layer + 1) if self.scale_attn_by_inverse_layer_idx else scale

    @property
    def unembedding(self) -> str:
        """The name of the [vocab, width] matrix that turns the last state into logits."""
        return "wte.weight" if self.tie_word_embeddings else "lm_head.weight"

    @property
    def weight_count(self) -> int:
        return sum(map(math.prod, self.weight_shapes().values()))

    @property
    def is_large(self) -> bool:
        """Whether a spare copy of the weights costs more in memory than it gains in speed."""
        return self.weight_count > _MOST_WEIGHTS_TO_COPY

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor. Linear layers are [inputs, outputs]."""
        shapes: dict[str, tuple[int, ...]] = {"wte.weight": (self.vocab_size, self.n_embd)}
        if not self.rotary:
            shapes["wpe.weight"] = (self.n_positions, self.n_embd)
        for name, layer in self.layers.items():
            shapes[f"{name}.weight"] = layer.shape
            if layer.biased:
                shapes[f"{name}.bias"] = layer.shape[-1:]
        return shapes | {self.unembedding: (self.vocab_size, self.n_embd)}
