"""What every kind of checkpoint is read into."""

from dataclasses import dataclass
from typing import Any

from gptkit.arrays import Weights
from gptkit.config import Config


@dataclass(frozen=True)
class Checkpoint:
    """A model ready to export, with the quirks of its files already dealt with."""

    source: str  # a Hub name, or a local folder's name: never an absolute path
    revision: str | None
    config: Config
    # Exactly `config.weight_shapes()`. Each lookup reads from disk and keeps nothing, so that an
    # export holds one tensor at a time.
    weights: Weights
    tokenizer: str  # the contents of tokenizer.json
    tokenizer_config: dict[str, Any]
