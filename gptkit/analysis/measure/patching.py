"""Activation patching: run a corrupted prompt with one state taken from a clean one.

Each layer and position is a run of its own, but most of a run is known already. Blocks below the
patch and positions before it are those of the corrupted prompt, so a run starts at its patch and
attends to the corrupted keys and values behind it. Runs share each matrix product, and only the
last position is read.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gptkit.arrays import Array, Weights
from gptkit.config import Config
from gptkit.numpy_block import activate, embed, layer_norm, linear, run_block
from gptkit.progress import track

_ROWS_AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class Pair:
    """The clean prompt and the corrupted one, run side by side."""

    config: Config
    weights: Weights
    clean: Array  # the residual stream: [layers + 1, tokens, width]
    corrupted: Array
    keys: list[Array]  # the corrupted prompt's, by block: [heads, tokens, head size]
    values: list[Array]


def run_pair(
    config: Config, weights: Weights, clean: Sequence[int], corrupted: Sequence[int]
) -> Pair:
    """Run two prompts of one length."""
    states, keys, values = [embed(weights, np.array([clean, corrupted]))], [], []
    for layer in range(config.n_layer):
        trace = run_block(config, weights, layer, states[-1])
        states.append(trace.output)
        keys.append(trace.key[1].copy())
        values.append(trace.value[1].copy())
    both = np.stack(states, axis=1)
    return Pair(config, weights, both[0], both[1], keys, values)


def patched_states(pair: Pair) -> Array:
    """[layers + 1, tokens, width]: the last position's final state, after each single patch."""
    final = np.tile(pair.corrupted[-1, -1], (*pair.clean.shape[:2], 1))
    final[-1, -1] = pair.clean[-1, -1]  # past the last block, no other position reaches the last
    # Where the prompts have been the same so far, so are their states, and a patch does nothing.
    changed = (pair.clean[0] != pair.corrupted[0]).any(-1)
    positions = np.flatnonzero(np.logical_or.accumulate(changed)).tolist()
    for group in track(list(_groups(positions, len(changed), pair.config)), "Patching"):
        for position, states in zip(group, _sweep(pair, group, changed), strict=True):
            final[-1 - len(states) : -1, position] = states
    return final


def _groups(positions: list[int], length: int, config: Config) -> Iterator[list[int]]:
    """As many positions at a time as keep their runs' states small."""
    group: list[int] = []
    for position in positions:
        group.append(position)
        if sum(length - start for start in group) * config.n_layer >= _ROWS_AT_ONCE:
            yield group
            group = []
    if group:
        yield group


def _sweep(pair: Pair, positions: list[int], changed: Array) -> list[Array]:
    """For each position, the final state [runs, width] of its run from each layer."""
    # For each position, its runs so far: [runs, tokens from there on, width].
    runs = [pair.corrupted[:0, position:] for position in positions]
    for layer in range(pair.config.n_layer):
        for n, position in enumerate(positions):
            if layer or changed[position]:  # an embedding knows only its own token
                patched = pair.corrupted[None, layer, position:].copy()
                patched[0, 0] = pair.clean[layer, position]
                runs[n] = np.concatenate([runs[n], patched])
        if any(map(len, runs)):
            runs = _block(pair, layer, runs)
    return [states[:, -1] for states in runs]


def _block(pair: Pair, layer: int, runs: list[Array]) -> list[Array]:
    """Carry all runs through a block. The last block finishes only the last position."""
    config, weights, block = pair.config, pair.weights, f"h.{layer}"

    def project(name: str, x: Array) -> Array:
        return linear(weights, f"{block}.{name}", x)

    def norm(name: str, x: Array) -> Array:
        return layer_norm(config, weights, f"{block}.{name}", x).output

    packed = _split(project("attn.c_attn", norm("ln_1", _join(runs))), runs)
    kept = slice(-1 if layer == config.n_layer - 1 else 0, None)
    attended = [_attend(pair, layer, part, kept) for part in packed]
    x = _join([states[:, kept] for states in runs]) + project("attn.c_proj", _join(attended))
    x += project("mlp.c_proj", activate(config, project("mlp.c_fc", norm("ln_2", x))))
    return _split(x, attended)


def _attend(pair: Pair, layer: int, packed: Array, kept: slice) -> Array:
    """[runs, tokens, 3 width] -> [runs, kept tokens, width], for runs that start together."""
    config, (count, tokens, _) = pair.config, packed.shape
    heads = packed.reshape(count, tokens, 3, config.n_head, config.head_size)
    query, key, value = heads.transpose(2, 0, 3, 1, 4)
    query = query[:, :, kept] * config.attention_scale(layer)
    start = pair.clean.shape[1] - tokens
    past_key, past_value = pair.keys[layer][:, :start], pair.values[layer][:, :start]

    own = np.where(np.tri(tokens, dtype=bool)[kept], query @ key.mT, -np.inf)
    scores = np.concatenate([query @ past_key.mT, own], axis=-1)
    pattern = np.exp(scores - scores.max(-1, keepdims=True))
    pattern /= pattern.sum(-1, keepdims=True)
    mixed: Array = pattern[..., :start] @ past_value + pattern[..., start:] @ value
    return mixed.transpose(0, 2, 1, 3).reshape(count, query.shape[2], config.n_embd)


def _join(parts: list[Array]) -> Array:
    """Several [runs, tokens, width] -> [rows, width]"""
    return np.concatenate([part.reshape(-1, part.shape[-1]) for part in parts])


def _split(rows: Array, like: list[Array]) -> list[Array]:
    """Undo `_join`."""
    shapes = [part.shape[:2] for part in like]
    parts = np.split(rows, np.cumsum(np.prod(shapes, axis=1))[:-1])
    return [part.reshape(*shape, rows.shape[1]) for part, shape in zip(parts, shapes, strict=True)]
