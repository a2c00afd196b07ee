"""Which tokens a token attends to.

Two places cannot call this, and are tested against it: the graph for other loaders, which makes
its own mask (`graphs/past.py`), and the native kernels (`c/attention.h`).
"""

import numpy as np

from gptkit.base.arrays import Array


def visible(queries: Array, keys: Array, window: int | None) -> Array:
    """Whether the tokens at the positions `queries` [..., t] see those at `keys` [..., s].

    A token sees itself and the tokens before it: all of them, or the last `window` in all.
    Returns [..., t, s].
    """
    queries, keys = queries[..., :, None], keys[..., None, :]
    seen: Array = keys <= queries
    if window:
        seen &= keys > queries - window
    return seen


def visible_from(start: int, shape: tuple[int, ...], window: int | None) -> Array:
    """The same for a map of `shape` [..., t, s], whose tokens begin at the position `start`."""
    return visible(start + np.arange(shape[-2]), np.arange(shape[-1]), window)
