"""Activations over a table: pooled into a vector a row, or kept for every token."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gptkit.architecture import activations
from gptkit.architecture.config import Config
from gptkit.base.checks import check_choice, check_int
from gptkit.base.errors import GptkitError
from gptkit.datasets.formats.rows import Cells
from gptkit.datasets.jobs.job import ROW, Part, TableJob, check_filled, failure
from gptkit.datasets.table import Size
from gptkit.runtime.edits import Change, Edits, fit_edits
from gptkit.runtime.embedding import POOLINGS, embed, embedding_ids
from gptkit.runtime.forward import read_windows
from gptkit.runtime.hooks import hook_error
from gptkit.runtime.model import Model

INDEX = "row", "position", "token"
MAX_ROW_BYTES = 1 << 30
_SHARD_BYTES = 1 << 27  # at the most, if a token has four characters


class _EditedText(NamedTuple):
    ids: list[int]
    changes: list[Change]


@dataclass(frozen=True)
class EmbedJob(TableJob):
    layers: tuple[int, ...] = (-1,)
    pooling: str = "mean"
    start_token: bool = True
    edits: Edits = ()

    verb = "Embedding"

    def check(self, config: Config) -> None:
        check_choice("pooling", self.pooling, POOLINGS)
        for layer in self.layers or [None]:
            check_int("layer", layer, -config.n_layer - 1, config.n_layer)

    def columns(self) -> dict[str, str]:
        names = [f"embedding_{layer}" for layer in self.layers]
        return dict.fromkeys(names if len(names) > 1 else ["embedding"], "vector")

    def prepare(self, model: Model, *texts: str) -> _EditedText:
        ids = embedding_ids(model.bundle, check_filled(texts[0]), self.start_token)
        return _EditedText(ids, fit_edits(self.edits, model.config, len(ids)))

    def compute(self, model: Model, ready: dict[int, Any], part: Part) -> dict[int, list[Cells]]:
        rows, changes = zip(*ready.values(), strict=True)
        found = embed(model.backend, rows, self.layers, self.pooling, self.start_token, changes)
        outputs = {}
        for n, vectors in zip(ready, found, strict=True):
            cells = dict(zip(self.columns(), vectors, strict=True))
            outputs[n] = failure(ready[n].changes, bool(np.isfinite(vectors).all())) or [cells]
            part.totals.update(n_tokens=len(ready[n].ids))
        return outputs


@dataclass(frozen=True)
class ExtractJob(TableJob):
    """A part's arrays have a row for each token: those of INDEX, and one for each activation."""

    capture: tuple[str, ...]
    start_token: bool = True
    edits: Edits = ()

    verb = "Extracting from"

    def check(self, config: Config) -> None:
        if not activations.matching(config, self.capture):
            raise GptkitError("Name an activation to capture, such as blocks.0.hook_resid_post.")

    def columns(self) -> dict[str, str]:
        return {ROW: "int64", "n_tokens": "int64"}

    def size(self, config: Config) -> Size:
        each = sum(map(math.prod, self._shapes(config, config.n_positions).values()))
        return Size(4096, min(1 << 16, _SHARD_BYTES // each))

    def prepare(self, model: Model, *texts: str) -> _EditedText:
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
        return _EditedText(ids, fit_edits(self.edits, config, len(ids)))

    def compute(self, model: Model, ready: dict[int, Any], part: Part) -> dict[int, list[Cells]]:
        rows, changes = zip(*ready.values(), strict=True)
        lengths = list(map(len, rows))
        offsets = dict(zip(ready, accumulate(lengths, initial=0), strict=False))
        index = [(n, *place) for n, text in ready.items() for place in enumerate(text.ids)]
        shapes = self._shapes(model.config, max(lengths))
        part.arrays = dict(zip(INDEX, np.array(index, np.int64).T.copy(), strict=True))
        for name, shape in shapes.items():
            unseen = activations.hidden_value(name)
            part.arrays[name] = np.full((len(index), *shape), unseen, np.float32)
        outputs = {n: [{"n_tokens": len(text.ids)}] for n, text in ready.items()}
        numbers = list(ready)
        for at, start, found in read_windows(model.backend, rows, list(shapes), changes):
            n = numbers[at]
            for name, values in found.items():
                own = values.swapaxes(0, 1) if activations.is_map(name) else values
                part.arrays[name][offsets[n] + start :][: len(own), ..., : own.shape[-1]] = own
                if problem := failure(changes[at], math.isfinite(values.max())):
                    outputs[n] = problem
        for n, text in ready.items():
            if hook_error(text.changes):  # its values lack the hook's changes, and look sound
                for name in shapes:
                    part.arrays[name][offsets[n] :][: len(text.ids)] = np.nan
        part.totals.update(n_tokens=len(index))
        return outputs

    def _shapes(self, config: Config, keys: int) -> dict[str, tuple[int, ...]]:
        """For one token, which attends to up to `keys` others."""
        own = activations.features(config)
        names = activations.matching(config, self.capture)
        return {
            name: (*own[name], keys) if activations.is_map(name) else own[name] for name in names
        }
