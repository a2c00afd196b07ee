"""The names and shapes of the activations that `block.py` taps."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache

import numpy as np

from gptkit.architecture.config import Config
from gptkit.architecture.outline import Outline
from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError

FINAL = "ln_final.hook_out"
SCORES, PATTERN, RESULT = "attn.hook_attn_scores", "attn.hook_pattern", "attn.hook_result"

_MAX_NAME_CHARS = 100
_BLOCK = re.compile(r"^blocks\.[^.]+\.")
_NORM = re.compile(r"blocks\.(\d+)\.ln([12])\.hook_out")
# Why a model may lack an activation.
_ABSENT = {
    "hook_pos_embed": "Its positions are rotary, so nothing is added for them.",
    "attn.hook_rot_q": "Its positions are not rotary.",
    "attn.hook_rot_k": "Its positions are not rotary.",
    "attn.hook_q_normed": "Its heads have no norms.",
    "attn.hook_k_normed": "Its heads have no norms.",
    "hook_resid_mid": "Its attention and MLP run side by side.",
    "mlp.hook_pre_linear": "Its MLP has no gate.",
}


@lru_cache(8)
def features(config: Config) -> dict[str, tuple[int, ...]]:
    """Each activation's shape for one token, in the order in which they arise.

    Scores and patterns have a further axis, for the tokens that are attended to: see `is_map`.
    """
    shapes = Outline(config).shapes
    if config.norms_lost:
        return {name: shape for name, shape in shapes.items() if not norm_of(name)}
    return shapes


def is_map(name: str) -> bool:
    """Whether an activation is [heads, tokens, tokens attended to], not [tokens, ...]."""
    return name.endswith((SCORES, PATTERN))


def norm_of(name: str) -> str | None:
    """The block's norm whose output this activation is, such as `h.3.ln_1`."""
    found = _NORM.fullmatch(name)
    return f"h.{found[1]}.ln_{found[2]}" if found else None


def window_of(config: Config, name: str) -> int | None:
    """The window of the block that a map belongs to."""
    return config.window(int(name.split(".")[1]))


def hidden_value(name: str) -> float:
    """What a map holds where a token does not look."""
    return -np.inf if name.endswith(SCORES) else 0.0


def is_valid(name: str, values: Array) -> Array:
    """Whether an activation may hold each of `values`."""
    valid: Array = np.isfinite(values) | (values == hidden_value(name))
    return valid


def shape_of(config: Config, name: str, tokens: int) -> tuple[int, ...]:
    """An activation's shape for a text of `tokens` tokens."""
    own = features(config)[name]
    return (*own, tokens, tokens) if is_map(name) else (tokens, *own)


def in_blocks(config: Config, kind: str) -> list[str]:
    """The name of one kind of activation in each block."""
    return [f"blocks.{layer}.{kind}" for layer in range(config.n_layer)]


def residual_stream(config: Config) -> list[str]:
    """What each block reads, and then what the last one leaves."""
    return [*in_blocks(config, "hook_resid_pre"), f"blocks.{config.n_layer - 1}.hook_resid_post"]


def hidden_states(config: Config) -> list[str]:
    """The same as transformers has it: the last is after the final norm."""
    return [*in_blocks(config, "hook_resid_pre"), FINAL]


def matching(config: Config, patterns: str | Iterable[str]) -> list[str]:
    """The activations that `patterns` name, in which `*` stands for anything."""
    known = features(config)
    listed = isinstance(patterns, Iterable) and not isinstance(patterns, str)
    chosen: set[str] = set()
    for pattern in patterns if listed else [patterns]:
        if not isinstance(pattern, str) or len(pattern) > _MAX_NAME_CHARS:
            raise GptkitError(
                f"An activation is named by a string such as 'blocks.0.attn.hook_z', "
                f"not {pattern!r:.{_MAX_NAME_CHARS}}."
            )
        found = [pattern] if pattern in known else [n for n in known if fnmatchcase(n, pattern)]
        if not found and config.norms_lost:
            matching(replace(config, norms_lost=False), pattern)  # which refuses a wrong name
            raise GptkitError(
                f"This bundle cannot give {pattern!r}: an earlier release folded its norms into "
                "the integer weights, and kept no record of how. Export it again, or use fp32."
            )
        if not found:
            raise GptkitError(f"This model has no activation {pattern!r}. {_hint(config, pattern)}")
        chosen.update(found)
    return [name for name in known if name in chosen]


def _hint(config: Config, pattern: str) -> str:
    """The reason if one is known, and the nearest names."""
    kinds = list(dict.fromkeys(_BLOCK.sub("", name) for name in features(config)))
    number = re.search(r"(?<![a-z_])-?\d+", pattern)
    kind = re.sub(r"^(\w*\.)?(-?\d+|\*)\.", "", pattern)
    reason = "" if kind in kinds else _ABSENT.get(kind, "")
    block = number[0] if number else "*"
    if number and not 0 <= int(block) < config.n_layer:
        reason, block = f"Its blocks are 0 to {config.n_layer - 1}.", str(config.n_layer - 1)

    def likeness(other: str) -> float:
        # The last word says most: `z` should find `attn.hook_z`.
        words = [name.rpartition(".")[2].removeprefix("hook_") for name in (kind, other)]
        return sum(difflib.SequenceMatcher(None, *pair).ratio() for pair in ((kind, other), words))

    nearest = sorted(kinds, key=likeness, reverse=True)[:3]
    names = [name if name in features(config) else f"blocks.{block}.{name}" for name in nearest]
    return f"{reason} The nearest: {', '.join(names)}.".strip()
