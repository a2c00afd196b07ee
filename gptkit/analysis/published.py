"""The research figure that the frequency study reproduces, and the model that it shows."""

import string
from dataclasses import dataclass

from gptkit.runtime.model import Model

_CHARACTERS = "\n !$&',-.3:;?" + string.ascii_uppercase + string.ascii_lowercase
_SHAPE = {"n_layer": 6, "n_head": 6, "n_embd": 384, "n_positions": 128}


@dataclass(frozen=True)
class Published:
    """Pearson's r with raw counts in Tiny Shakespeare. The fields are as in `Decomposition`."""

    static: float = -0.606
    initial: tuple[float, ...] = (0.002, -0.189, -0.166)
    partial: tuple[float, ...] = (-0.307, -0.319, -0.338, -0.364, -0.240, 0.056)


def published_for(model: Model) -> Published | None:
    """The published values, if `model` has the shape and the characters of their model."""
    if any(getattr(model.config, name) != size for name, size in _SHAPE.items()):
        return None
    tokens = [model.tokenizer.token_bytes(token) for token in range(model.tokenizer.size)]
    return Published() if tokens == [character.encode() for character in _CHARACTERS] else None
