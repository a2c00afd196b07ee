"""Steer a model toward one prompt and away from another."""

from gptkit.base.checks import check_number
from gptkit.runtime.edits import AddVector
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import Prompt

MAX_STRENGTH = 1000


def steering_edit(
    model: Model,
    toward: Prompt,
    away: Prompt,
    layer: int | None = None,
    strength: float | None = None,
) -> AddVector:
    """The edit that adds the prompts' difference: by default at the middle layer, unscaled."""
    layer = model.config.n_layer // 2 if layer is None else layer
    strength = 1.0 if strength is None else strength
    scale = check_number("The steering strength", strength, -MAX_STRENGTH, MAX_STRENGTH)
    return AddVector(layer, scale * model.steering_vector(toward, away, layer))
