"""A model's own samples, which stand in for the text that it was trained on."""

import numpy as np

from gptkit.arrays import Array
from gptkit.progress import track
from gptkit.runtime.engine import Engine
from gptkit.runtime.model import Model
from gptkit.runtime.options import Options
from gptkit.runtime.sampling import Sampler

_BATCH = 32


def sample_windows(model: Model, count: int, length: int, seed: int) -> Array:
    """[count, length] token ids, drawn at temperature 1.

    Each window opens with the start token or, for a model without one, a random token.
    """
    return draw_windows(model.engine, count, length, seed)


def draw_windows(engine: Engine, count: int, length: int, seed: int) -> Array:
    random = np.random.default_rng(seed)
    start, size = engine.config.bos_token_id, engine.bundle.tokenizer.size
    rows = [[int(random.integers(size)) if start is None else start] for _ in range(count)]
    samplers = [
        Sampler(Options(temperature=1.0, seed=int(random.integers(1 << 62))), size) for _ in rows
    ]
    steps = [(first, n) for first in range(0, count, _BATCH) for n in range(1, length)]
    for first, n in track(steps, "Sampling from the model"):
        batch = slice(first, first + _BATCH)
        if n == 1:
            run = engine.start(len(rows[batch]), length)
        step = run.feed([row[-1:] for row in rows[batch]], logits=1)
        for row, sampler, logits in zip(rows[batch], samplers[batch], step.logits, strict=True):
            row.append(sampler(logits[0], row))
    return np.array(rows, np.int64).reshape(count, length)
