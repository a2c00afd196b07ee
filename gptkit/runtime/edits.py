"""Interventions: changes to a model's insides while it runs.

A layer of the residual stream counts as `residual_stream` does: 0 is the embeddings, and `n` is
the output of block `n - 1`. A head's layer is its block.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gptkit.arrays import Array
from gptkit.bundle import Tensor
from gptkit.checks import check_int
from gptkit.config import Config
from gptkit.errors import GptkitError


@dataclass(frozen=True, eq=False)
class AddVector:
    """Add `vector` [width] to the residual stream at `layer`, at all or only some positions."""

    layer: int
    vector: ArrayLike
    positions: Sequence[int] | None = None


@dataclass(frozen=True, eq=False)
class ReplaceState:
    """Set the residual stream at `layer` and `position` to `state` [width]."""

    layer: int
    position: int
    state: ArrayLike


@dataclass(frozen=True)
class SilenceHead:
    """Set the output of one attention head to zero."""

    layer: int
    head: int


Edit = AddVector | ReplaceState | SilenceHead


def check_edits(edits: Sequence[Edit], config: Config, length: int) -> None:
    """Refuse edits that do not fit the model, or a text of `length` tokens."""
    if not isinstance(edits, Sequence) or not all(isinstance(edit, Edit) for edit in edits):
        raise GptkitError("edits must be a list of AddVector, ReplaceState or SilenceHead.")
    for edit in edits:
        if isinstance(edit, SilenceHead):
            check_int("A head's layer", edit.layer, 0, config.n_layer - 1)
            check_int("A head", edit.head, 0, config.n_head - 1)
            continue
        check_int("An edit's layer", edit.layer, 0, config.n_layer)
        wanted = f"An edit's vector must be {config.n_embd} finite numbers, the model's width."
        try:
            positions, vector = _target(edit)
        except (TypeError, ValueError):
            raise GptkitError(wanted) from None
        if vector.shape != (config.n_embd,) or not np.isfinite(vector).all():
            raise GptkitError(f"{wanted} This one has shape {vector.shape}.")
        if not isinstance(positions, Sequence | np.ndarray | None):
            raise GptkitError(f"An edit's positions must be a list, not {positions!r}.")
        for position in () if positions is None else positions:
            check_int("An edit's position", position, 0, length - 1)


def edit_inputs(
    edits: Sequence[Sequence[Edit]],
    config: Config,
    positions: Array,
    state_rows: Array,
    dtype: DTypeLike,
) -> dict[str, Array]:
    """The probe graph's inputs for each row's `edits`, at positions [batch, tokens]."""
    layers = config.n_layer
    keep = np.ones((layers + 1, *positions.shape, 1), dtype)
    add = np.zeros((layers + 1, *positions.shape, config.n_embd), dtype)
    gain = np.ones((layers, len(positions), config.n_head, 1, 1), dtype)
    for row, own in enumerate(edits):
        for edit in own:
            if isinstance(edit, SilenceHead):
                gain[edit.layer, row, edit.head] = 0
                continue
            chosen, vector = _target(edit)
            where = slice(None) if chosen is None else np.isin(positions[row], chosen)
            if isinstance(edit, ReplaceState):
                keep[edit.layer, row, where] = add[edit.layer, row, where] = 0
            add[edit.layer, row, where] += vector

    inputs = {Tensor.head_gain(layer): gain[layer] for layer in range(layers)}
    for layer in range(layers + 1):
        for name, values in zip(Tensor.edit(layer), (keep[layer], add[layer]), strict=True):
            flat = values.reshape(positions.size, -1)
            inputs[name] = flat[state_rows] if layer == layers else values
    return inputs


def _target(edit: AddVector | ReplaceState) -> tuple[Sequence[int] | None, Array]:
    if isinstance(edit, AddVector):
        return edit.positions, np.asarray(edit.vector, np.float32)
    return [edit.position], np.asarray(edit.state, np.float32)
