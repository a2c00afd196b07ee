"""Packed weights with their programs, on one kernel. Any thread may share it."""

from collections.abc import Mapping
from functools import lru_cache, partial

from gptkit.base.arrays import Array
from gptkit.bundle.layout import Ridge
from gptkit.runtime.backends.native.machine import Target
from gptkit.runtime.backends.native.packing import RIDGE, BadTensor
from gptkit.runtime.backends.native.program import Program
from gptkit.runtime.backends.native.trace import trace_model, trace_ridge


class PackedModel:
    def __init__(self, target: Target, packed: Mapping[str, Array]) -> None:
        self.target, self.packed = target, packed
        # One program serves every capture and edit, but for those of the heads' results.
        self.program = lru_cache(8)(partial(trace_model, target.config, packed))
        self.program(frozenset(), frozenset())  # which checks the tensors
        self.ridge: Program | None = None
        if RIDGE + Ridge.TOKENS in packed:
            self.ridge = trace_ridge(target.config, packed)
            self.ridge_tokens = tokens = packed[RIDGE + Ridge.TOKENS].copy()
            if not (len(tokens) and tokens.min() >= 0 and tokens.max() < target.config.vocab_size):
                raise BadTensor("its ridge names tokens that do not exist")
