"""`model.weights`: the checkpoint's values, under TransformerLens's names and in its shapes."""

from functools import cached_property

import numpy as np

from gptkit.architecture.config import Config
from gptkit.base.arrays import Array, Weights
from gptkit.base.errors import GptkitError


class Matrices:
    """Read-only arrays, each made on first use. A bias that the model lacks is zero.

    A key or value head that several heads share is repeated for each of them.
    """

    def __init__(self, config: Config, weights: Weights) -> None:
        self._config, self._weights = config, weights

    def __repr__(self) -> str:
        return f"<weights {', '.join(name for name in vars(Matrices) if name[0] != '_')}>"

    @property
    def W_E(self) -> Array:
        """[vocab, width]"""
        return self._weights["wte.weight"]

    @property
    def W_pos(self) -> Array:
        """[context, width]"""
        if self._config.rotary:
            raise GptkitError("This model's positions are rotary, so it has no W_pos.")
        return self._weights["wpe.weight"]

    @property
    def W_U(self) -> Array:
        """[width, vocab]"""
        return self._weights[self._config.unembedding].T

    @cached_property
    def W_Q(self) -> Array:
        """[layers, heads, width, head size]"""
        return self._by_head("weight", 0)

    @cached_property
    def W_K(self) -> Array:
        """[layers, heads, width, head size]"""
        return self._by_head("weight", 1)

    @cached_property
    def W_V(self) -> Array:
        """[layers, heads, width, head size]"""
        return self._by_head("weight", 2)

    @cached_property
    def W_O(self) -> Array:
        """[layers, heads, head size, width]"""
        config = self._config
        shape = (config.n_layer, config.n_head, config.head_size, config.n_embd)
        return self._stacked("attn.c_proj", "weight").reshape(shape)

    @cached_property
    def W_gate(self) -> Array:
        """[layers, width, MLP width]"""
        if not self._config.gated:
            raise GptkitError("This model's MLP has no gate, so it has no W_gate.")
        return self._stacked("mlp.c_fc", "weight")

    @cached_property
    def W_in(self) -> Array:
        """[layers, width, MLP width]"""
        return self._stacked("mlp.c_fc", "weight", self._config.gated)

    @cached_property
    def W_out(self) -> Array:
        """[layers, MLP width, width]"""
        return self._stacked("mlp.c_proj", "weight")

    @cached_property
    def b_Q(self) -> Array:
        """[layers, heads, head size]"""
        return self._by_head("bias", 0)

    @cached_property
    def b_K(self) -> Array:
        """[layers, heads, head size]"""
        return self._by_head("bias", 1)

    @cached_property
    def b_V(self) -> Array:
        """[layers, heads, head size]"""
        return self._by_head("bias", 2)

    @cached_property
    def b_O(self) -> Array:
        """[layers, width]"""
        return self._stacked("attn.c_proj", "bias")

    @cached_property
    def b_in(self) -> Array:
        """[layers, MLP width]"""
        return self._stacked("mlp.c_fc", "bias", self._config.gated)

    @cached_property
    def b_out(self) -> Array:
        """[layers, width]"""
        return self._stacked("mlp.c_proj", "bias")

    @cached_property
    def ln1_w(self) -> Array:
        """[layers, width]: the gain of the norm before attention"""
        return self._of_norms("ln_1.weight")

    @cached_property
    def ln1_b(self) -> Array:
        """[layers, width]: its bias"""
        return self._of_norms("ln_1.bias")

    @cached_property
    def ln2_w(self) -> Array:
        """[layers, width]: the gain of the norm before the MLP"""
        return self._of_norms("ln_2.weight")

    @cached_property
    def ln2_b(self) -> Array:
        """[layers, width]: its bias"""
        return self._of_norms("ln_2.bias")

    @property
    def ln_final_w(self) -> Array:
        """[width]: the gain of the final norm"""
        return self._weights["ln_f.weight"]

    @property
    def ln_final_b(self) -> Array:
        """[width]: its bias"""
        return self._of_norm("ln_f.bias")

    def _of_norm(self, name: str) -> Array:
        return self._weights.get(name, _read_only(np.zeros(self._config.n_embd, np.float32)))

    def _of_norms(self, tensor: str) -> Array:
        names = (f"h.{layer}.{tensor}" for layer in range(self._config.n_layer))
        return _read_only(np.stack([self._of_norm(name) for name in names]))

    def _stacked(self, linear: str, kind: str, part: int = 0) -> Array:
        """One of the parts of each block's `linear` layer: [layers, ..., the part's width]."""
        widths = self._config.output_widths(linear)
        start, zeros = sum(widths[:part]), np.zeros(sum(widths), np.float32)
        names = (f"h.{layer}.{linear}.{kind}" for layer in range(self._config.n_layer))
        columns = slice(start, start + widths[part])
        return _read_only(
            np.stack([self._weights.get(name, zeros)[..., columns] for name in names])
        )

    def _by_head(self, kind: str, part: int) -> Array:
        flat = self._stacked("attn.c_attn", kind, part)
        heads = np.moveaxis(flat.reshape(*flat.shape[:-1], -1, self._config.head_size), -2, 1)
        return _read_only(np.repeat(heads, self._config.n_head // heads.shape[1], axis=1))


def _read_only(array: Array) -> Array:
    array.flags.writeable = False  # writing to it would change nothing in the model
    return array
