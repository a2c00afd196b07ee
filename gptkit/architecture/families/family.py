"""What a family's file must say."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError

Windows = tuple[int | None, ...]  # of each block: see `Architecture.window`


class Sliding(NamedTuple):
    """How a family's config.json says which blocks see only a window of the past."""

    keys: tuple[str, ...]  # all that have a say in it
    read: Callable[[Mapping[str, Any], int], Windows]  # given the file and the number of blocks
    write: Callable[[Windows], dict[str, Any]]


@dataclass(frozen=True)
class Family:
    """How transformers writes a family's configuration and tensors."""

    model_class: str
    # Config's field: (its key in config.json, transformers' default)
    settings: Mapping[str, tuple[str, Any]]
    # Our module: theirs, or several that lie side by side in ours. `{}` is a block's number.
    modules: Mapping[str, tuple[str, ...]]
    body: str  # what the model's class puts before every name but the head's
    buffers: str  # a pattern for the tensors that older releases saved, which are no weights
    switches: Mapping[str, bool] = field(default_factory=dict)  # the same for the whole family
    aliases: Mapping[str, str] = field(default_factory=dict)  # a key that stands in for another
    # A key of rope_parameters: (the older key outside it or None, the default). Empty for a family
    # with learned positions.
    rotary: Mapping[str, tuple[str | None, float]] = field(default_factory=dict)
    sliding: Sliding | None = None
    tokenizer_class: str = ""  # what transformers assumes, if that reads a vocabulary its own way
    unsupported: tuple[str, ...] = ()  # keys that must not be set
    outputs_first: bool = True  # linear layers are stored as [outputs, inputs]
    interleaved: bool = False  # each head's query, key and value lie together


def which_slide(key: str, kinds: object, layers: int, full: str, sliding: str) -> list[bool]:
    """Whether each block has a window. `kinds` is what config.json lists under `key`."""
    listed = kinds if isinstance(kinds, list) else []
    if len(listed) != layers or any(kind not in (full, sliding) for kind in listed):
        raise GptkitError(
            f"The model's {key} must give {full!r} or {sliding!r} for each of its {layers} layers. "
            "Check its config.json."
        )
    return [kind == sliding for kind in listed]


def windows_of(key: str, size: object, slides: list[bool]) -> Windows:
    """`size` is what config.json has under `key`. It matters only if some block slides."""
    return tuple(check_int(f"The model's {key}", size, 1, 10**9) if x else None for x in slides)
