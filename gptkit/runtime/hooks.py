"""A user's Python function, called at an activation while the model runs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from gptkit.architecture import activations
from gptkit.architecture.config import Config
from gptkit.architecture.mask import visible_from
from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError


@dataclass(frozen=True, eq=False)
class Hook:
    """Call `fn(x, positions)` at the activation `name`, and go on with what it returns.

    `x` holds the tokens of one sequence in this pass, shaped as `capture` gives them, and
    `positions` their places in the text. If `fn` returns None, `x` is used as `fn` left it.
    """

    name: str
    fn: Callable[[Array, Array], ArrayLike | None]


@dataclass(frozen=True, eq=False)
class Callback:
    """A hook at one activation of one text."""

    name: str
    fn: Callable[[Array, Array], ArrayLike | None]
    shape: tuple[int, ...]  # of the activation, for one token
    # Shared by all the text's hooks. Raising would end the pass for the other texts in it too.
    errors: list[GptkitError]
    attention_window: int | None  # of a map's block
    offset: int = 0  # where in the text its window begins

    @classmethod
    def of(cls, hook: Hook, config: Config, errors: list[GptkitError]) -> "Callback":
        name = hook.name
        window = activations.window_of(config, name) if activations.is_map(name) else None
        return cls(name, hook.fn, activations.features(config)[name], errors, window)

    def from_position(self, start: int) -> "Callback":
        """The same hook, for a window of the text that begins at `start`."""
        return replace(self, offset=self.offset + start)

    def apply(self, x: Array, start: int) -> None:
        """Change x [tokens, heads, features], whose tokens begin at `start`."""
        if self.errors:
            return
        try:
            if activations.is_map(self.name):
                self._apply_to_map(x.swapaxes(0, 1), start)
            else:
                given = x.reshape(len(x), *self.shape).copy()
                x[:] = self._call(given, start, len(x)).reshape(x.shape)
        except GptkitError as error:
            self.errors.append(error)

    def _apply_to_map(self, x: Array, start: int) -> None:
        """x is [heads, tokens, tokens attended to]. No token gets to see what is hidden."""
        seen = visible_from(start, x.shape, self.attention_window)
        given = np.where(seen, x, activations.hidden_value(self.name))
        np.copyto(x, self._call(given, start, x.shape[1], seen), where=seen)

    def _call(self, given: Array, start: int, tokens: int, used: Array | bool = True) -> Array:
        """The activation's new value, of which the part `used` is checked."""
        first, shape = self.offset + start, given.shape
        was_valid = activations.is_valid(self.name, given).all()
        try:
            returned = self.fn(given, np.arange(first, first + tokens))
        except Exception as error:
            raise self._error(first, f"raised {error!r}") from error
        try:
            with np.errstate(over="ignore"):
                new = given if returned is None else np.asarray(returned, np.float32)
        except (TypeError, ValueError, RuntimeError) as error:
            kind = type(returned).__name__
            raise self._error(first, f"returned a {kind} that is no array of numbers") from error
        if new.shape != shape:
            shapes = f"was given shape {list(shape)}, and returned {list(new.shape)}"
            raise self._error(first, shapes)
        if was_valid and not activations.is_valid(self.name, new).all(where=used):
            raise self._error(first, "gave NaN or infinite values")
        return new

    def _error(self, position: int, problem: str) -> GptkitError:
        function = getattr(self.fn, "__name__", type(self.fn).__name__)
        return GptkitError(
            f"The hook {function} at {self.name} {problem}, in the pass from position {position}."
        )


def has_hooks(changes: Iterable[object]) -> bool:
    return any(isinstance(change, Callback) for change in changes)


def hook_error(changes: Iterable[object]) -> GptkitError | None:
    """Why a text failed, if one of its hooks did. Whoever feeds a text must ask."""
    failed = (change for change in changes if isinstance(change, Callback) and change.errors)
    return next((change.errors[0] for change in failed), None)


def check_hooks(changes: Iterable[object]) -> None:
    if error := hook_error(changes):
        raise error
