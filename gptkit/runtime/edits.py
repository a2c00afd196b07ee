"""Interventions: changes to a model's activations while it runs.

A layer of the residual stream counts as `residual_stream` does: 0 is the embeddings, and `n` is
the output of block `n - 1`. A head's layer is its block.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gptkit.architecture import activations
from gptkit.architecture.config import Config
from gptkit.base.arrays import Array
from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError
from gptkit.runtime.hooks import Callback, Hook

Indices = int | Sequence[int] | slice | None


@dataclass(frozen=True, eq=False)
class Patch:
    """Set the activation `name` to `value`, or `add` that to it, in a chosen part.

    `value` is broadcast over the chosen `positions`, `heads` and `neurons`, which are places on the
    last axis. An array for all of them, as `forward` captures it, gives its chosen part, and leaves
    new tokens alone. A negative position counts from the prompt's end.
    """

    name: str
    value: ArrayLike
    positions: Indices = None
    heads: Indices = None
    add: bool = False
    neurons: Indices = None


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


Edit = Patch | Hook | AddVector | ReplaceState | SilenceHead
Edits = Sequence[Edit]


@dataclass(frozen=True, eq=False)
class Assignment:
    """A patch, checked and fitted to one text. An activation with no heads counts as one head."""

    name: str
    positions: Array | None  # None is all, now and later
    heads: Array
    columns: Array | None  # on the last axis. None is all
    values: Array  # [positions, or 1 for all; heads; columns, or 1 for all]
    add: bool

    def from_position(self, start: int) -> "Assignment":
        """The same change, for a window of the text that begins at `start`."""
        positions, columns = self.positions, self.columns
        if positions is not None:
            positions = positions - start
        if columns is not None and activations.is_map(self.name):
            columns = columns - start
        return replace(self, positions=positions, columns=columns)

    def target(self, start: int, shape: tuple[int, ...]) -> tuple[tuple[Any, ...], Array]:
        """Its index in [tokens, heads, features] that begin at `start`, and its values there."""
        rows, values = np.arange(shape[0]), self.values
        if self.positions is not None:
            here = (start <= self.positions) & (self.positions < start + shape[0])
            rows, values = self.positions[here] - start, values[here]
        if self.columns is None:
            return np.ix_(rows, self.heads), values
        here = (self.columns >= 0) & (self.columns < shape[2])
        return np.ix_(rows, self.heads, self.columns[here]), values[..., here]

    def apply(self, x: Array, start: int) -> None:
        """Change x [tokens, heads, features], whose tokens begin at `start`."""
        where, values = self.target(start, x.shape)
        with np.errstate(over="ignore", invalid="ignore"):  # the logits will show it
            x[where] = x[where] + values if self.add else values


Change = Assignment | Callback  # an edit, as a back end takes it


def check_edits(edits: Edits) -> None:
    if not isinstance(edits, Sequence) or not all(isinstance(edit, Edit) for edit in edits):
        raise GptkitError(
            "edits must be a list of Patch, Hook, AddVector, ReplaceState or SilenceHead."
        )
    for edit in edits:
        if isinstance(edit, Hook) and not callable(edit.fn):
            raise GptkitError(
                f"The hook at {edit.name} needs a function f(x, positions). "
                "To set a value, use Patch."
            )


def edits_for_each(edits: Edits | Sequence[Edits] | None, count: int) -> list[Edits]:
    """A list for each of `count` prompts, from that or from one list for all."""
    given: Any = () if edits is None else edits
    if not isinstance(given, Sequence) or not any(isinstance(own, Sequence) for own in given):
        check_edits(given)
        return [given] * count
    if len(given) != count:
        raise GptkitError(
            f"edits must be one list, or hold a list for each of the {count} prompts."
        )
    return list(given)


def targets(edits: Edits, config: Config) -> list[Patch | Hook]:
    """An edit for each activation that `edits` name. Refuses those that fit no text at all."""
    check_edits(edits)
    general = (
        edit if isinstance(edit, Patch | Hook) else _as_patch(edit, config) for edit in edits
    )
    return [
        replace(edit, name=name)
        for edit in general
        for name in activations.matching(config, [edit.name])
    ]


def fit_edits(edits: Edits, config: Config, length: int, limit: int = 0) -> list[Change]:
    """For a prompt of `length` tokens, which may grow to `limit`. Refuses what does not fit."""
    errors: list[GptkitError] = []
    return [
        Callback.of(edit, config, errors)
        if isinstance(edit, Hook)
        else _fit(edit, config, length, max(length, limit))
        for edit in targets(edits, config)
    ]


def in_window(changes: Sequence[Change], start: int) -> tuple[Change, ...]:
    """A text's changes, for a window of it that begins at `start`."""
    return tuple(change.from_position(start) for change in changes)


def _as_patch(edit: AddVector | ReplaceState | SilenceHead, config: Config) -> Patch:
    if isinstance(edit, SilenceHead):
        block = check_int("A head's layer", edit.layer, 0, config.n_layer - 1)
        return Patch(f"blocks.{block}.attn.hook_z", 0, heads=[edit.head])
    layer = check_int("An edit's layer", edit.layer, 0, config.n_layer)
    name = activations.residual_stream(config)[layer]
    if isinstance(edit, AddVector):
        patch = Patch(name, edit.vector, edit.positions, add=True)
    else:
        patch = Patch(name, edit.state, [edit.position])
    wanted = f"An edit's vector must be {config.n_embd} finite numbers, the model's width."
    vector = _numbers(patch, wanted)
    if vector.shape != (config.n_embd,):
        raise GptkitError(f"{wanted} This one has shape {vector.shape}.")
    return patch


def _numbers(patch: Patch, wanted: str) -> Array:
    try:
        with np.errstate(over="ignore"):
            values = np.array(patch.value, np.float32)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise GptkitError(wanted) from None
    if not activations.is_valid(patch.name, values).all():
        raise GptkitError(wanted)
    return values


def _fit(patch: Patch, config: Config, length: int, limit: int) -> Assignment:
    name, own = patch.name, activations.features(config)[patch.name]
    is_map = activations.is_map(name)
    has_heads = is_map or len(own) == 2
    if patch.heads is not None and not has_heads:
        raise GptkitError(f"{name} has no heads. Leave them out, or patch attn.hook_z.")
    count = own[0] if has_heads else 1
    heads = _indices("A head", patch.heads, count, count)
    heads = np.arange(count) if heads is None else heads
    positions = _indices("An edit's position", patch.positions, length, limit)
    given = _numbers(patch, f"The value for {name} must be finite numbers.")

    values = given.reshape((1,) * (3 - given.ndim) + given.shape)
    if given.ndim == 2 and has_heads and not is_map:
        by_position = _is_by_position(patch, len(given), count, len(heads), length, positions)
    else:
        by_position = given.ndim >= 2
    if is_map or (by_position and given.ndim == 2):
        values = values.swapaxes(0, 1)
    values = _part(name, "heads", values.swapaxes(0, 1), heads, count).swapaxes(0, 1)

    # A single row serves every position, unless the prompt is one token and so that row is its own.
    repeats = len(values) == 1 and not (by_position and length == 1)
    if positions is None:
        if not repeats and length <= len(values) <= limit:
            positions = np.arange(len(values))
    elif not repeats:
        if len(values) == length and _runs_past_prompt(patch.positions, positions, length):
            positions = positions[positions < length]
        values = _part(name, "positions", values, positions, length)

    width = length if is_map else own[-1]
    columns = _indices("A neuron", patch.neurons, width, limit if is_map else width)
    if columns is not None:
        values = _part(name, "neurons", values.T, columns, width).T
        width = len(columns)
    elif is_map and given.ndim and values.shape[2] == width:  # it leaves new tokens' columns alone
        columns = np.arange(width)

    shape = (1 if positions is None else len(positions), len(heads))
    fits = (
        given.ndim <= 2 + has_heads
        and (repeats or len(values) == shape[0])
        and values.shape[1] in (1, len(heads))
        and values.shape[2] in (1, width)
    )
    if not fits:
        rows = length if positions is None else len(positions)
        axes = [rows, len(heads)] if has_heads else [rows]
        raise GptkitError(
            f"The value for {name} has shape {list(given.shape)}, which does not fit the part "
            f"that it replaces: {[*(reversed(axes) if is_map else axes), width]}."
        )
    values = np.broadcast_to(values, (*shape, values.shape[2] if columns is None else width))
    return Assignment(name, positions, heads, columns, values, bool(patch.add))


def _runs_past_prompt(asked: Indices, positions: Array, length: int) -> bool:
    """Whether a slice starts in the prompt, and was not sized for a value of `length` rows."""
    if not isinstance(asked, slice) or not (positions < length).any():
        return False
    return asked.stop is None or len(positions) != length


def _part(name: str, axis: str, values: Array, chosen: Array, count: int) -> Array:
    """The `chosen` rows, if `values` has one for each of all `count`."""
    if len(values) == len(chosen) > 1:
        if len(set(chosen)) < len(chosen):
            raise GptkitError(f"The patch of {name} gives a value twice to one of its {axis}.")
        if sorted(chosen) == list(range(count)) != list(chosen):
            raise GptkitError(
                f"The value for {name} may be in the model's order, or in that of its {axis}. "
                f"Name the {axis} in order, or leave them out."
            )
    elif len(values) == count > chosen.max(initial=0):
        values = values[chosen]
    return values


def _is_by_position(
    patch: Patch, rows: int, heads: int, chosen: int, length: int, positions: Array | None
) -> bool:
    """Whether a matrix of `rows` has one for each position, rather than for each head."""
    if chosen != 1:
        return False
    if rows != heads:
        return True
    if heads == 1:
        return patch.heads is not None
    if heads == length or (positions is not None and heads == len(positions)):
        raise GptkitError(
            f"The value for {patch.name} has {heads} rows, which may be its positions or its "
            "heads. Give it all three axes: [positions, heads, features]."
        )
    return False


def _indices(what: str, given: Indices, length: int, limit: int) -> Array | None:
    """Each below `limit`. A negative one counts back from `length`."""
    if given is None:
        return None
    if isinstance(given, slice):
        parts = given.start or 0, limit if given.stop is None else given.stop
        start, stop = (check_int(what, n, -length) for n in parts)
        step = check_int("A slice's step", 1 if given.step is None else given.step, 1)
        given = range(limit)[start + length * (start < 0) : stop + length * (stop < 0) : step]
    listed = given.tolist() if hasattr(given, "tolist") else given  # from NumPy or torch
    listed = [listed] if isinstance(listed, int) else listed
    if isinstance(listed, str) or not isinstance(listed, Sequence):
        raise GptkitError(f"{what} must be a whole number, a list or a slice, not {given!r}.")
    indices = np.array([check_int(what, n, -length, limit - 1) for n in listed], np.int64)
    return np.where(indices < 0, indices + length, indices)
