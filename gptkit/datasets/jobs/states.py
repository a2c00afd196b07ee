"""Activations over a table: pooled into a vector a row, or kept for every token."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from gptkit.architecture import activations
from gptkit.architecture.config import Config
from gptkit.base.checks import check_choice, check_int
from gptkit.base.errors import GptkitError
from gptkit.datasets.formats.rows import Cells
from gptkit.datasets.jobs.job import (
    NOT_FINITE,
    ROW,
    Job,
    Part,
    check_filled,
    failed,
)
from gptkit.datasets.table import Size
from gptkit.runtime.embedding import POOLINGS, embed, embedding_ids
from gptkit.runtime.forward import read_windows
from gptkit.runtime.model import Model

INDEX = "row", "position", "token"
MAX_ROW_BYTES = 1 << 30
_SHARD_BYTES = 1 << 27  # at the most, if a token has four characters


@dataclass(frozen=True)
class Embed(Job):
    layers: tuple[int, ...] = (-1,)
    pooling: str = "mean"
    start_token: bool = True

    verb = "Embedding"

    def check(self, config: Config) -> None:
        check_choice("pooling", self.pooling, POOLINGS)
        for layer in self.layers or [None]:
            check_int("layer", layer, -config.n_layer - 1, config.n_layer)

    def columns(self) -> dict[str, str]:
        names = [f"embedding_{layer}" for layer in self.layers]
        return dict.fromkeys(names if len(names) > 1 else ["embedding"], "vector")

    def prepare(self, model: Model, *texts: str) -> list[int]:
        return embedding_ids(model.bundle, check_filled(texts[0]), self.start_token)

    def compute(self, model: Model, ready: dict[int, Any], part: Part) -> dict[int, list[Cells]]:
        rows = list(ready.values())
        found = embed(model.backend, rows, self.layers, self.pooling, self.start_token)
        outputs = {}
        for n, vectors in zip(ready, found, strict=True):
            cells = dict(zip(self.columns(), vectors, strict=True))
            outputs[n] = [cells] if np.isfinite(vectors).all() else failed(NOT_FINITE)
            part.totals.update(n_tokens=len(ready[n]))
        return outputs


@dataclass(frozen=True)
class Extract(Job):
    """A part's arrays have a row for each token: those of INDEX, and one for each activation."""

    capture: tuple[str, ...]
    start_token: bool = True

    verb = "Extracting from"

    def check(self, config: Config) -> None:
        if not activations.matching(config, self.capture):
            raise GptkitError("Name an activation to capture, such as blocks.0.hook_resid_post.")

    def columns(self) -> dict[str, str]:
        return {ROW: "int64", "n_tokens": "int64"}

    def size(self, config: Config) -> Size:
        each = sum(map(math.prod, self._shapes(config, config.n_positions).values()))
        return Size(4096, min(1 << 16, _SHARD_BYTES // each))

    def prepare(self, model: Model, *texts: str) -> list[int]:
        ids = embedding_ids(model.bundle, check_filled(texts[0]), self.start_token)
        config = model.config
        shapes = self._shapes(config, len(ids))
        if len(ids) > config.n_positions and any(map(activations.is_map, shapes)):
            raise GptkitError(
                f"The text has {len(ids):,} tokens, and attention can be kept only within the "
                f"context of {config.n_positions:,}. Split it."
            )
        if 4 * len(ids) * sum(map(math.prod, shapes.values())) > MAX_ROW_BYTES:
            raise GptkitError(
                f"The activations of its {len(ids):,} tokens would take over "
                f"{MAX_ROW_BYTES >> 30} GiB. Split the text, or capture fewer."
            )
        return ids

    def compute(self, model: Model, ready: dict[int, Any], part: Part) -> dict[int, list[Cells]]:
        lengths = [len(ids) for ids in ready.values()]
        offsets = dict(zip(ready, accumulate(lengths, initial=0), strict=False))
        index = [(n, *place) for n, ids in ready.items() for place in enumerate(ids)]
        shapes = self._shapes(model.config, max(lengths))
        part.arrays = dict(zip(INDEX, np.array(index, np.int64).T.copy(), strict=True))
        for name, shape in shapes.items():
            unseen = -np.inf if name.endswith(activations.SCORES) else 0
            part.arrays[name] = np.full((len(index), *shape), unseen, np.float32)
        outputs = {n: [{"n_tokens": len(ids)}] for n, ids in ready.items()}
        numbers = list(ready)
        for at, start, found in read_windows(model.backend, list(ready.values()), list(shapes)):
            n = numbers[at]
            for name, values in found.items():
                own = values.swapaxes(0, 1) if activations.is_map(name) else values
                part.arrays[name][offsets[n] + start :][: len(own), ..., : own.shape[-1]] = own
                if not np.isfinite(values.max()):
                    outputs[n] = failed(NOT_FINITE)
        part.totals.update(n_tokens=len(index))
        return outputs

    def _shapes(self, config: Config, keys: int) -> dict[str, tuple[int, ...]]:
        """For one token, which attends to up to `keys` others."""
        own = activations.features(config)
        names = activations.matching(config, self.capture)
        return {
            name: (*own[name], keys) if activations.is_map(name) else own[name] for name in names
        }
