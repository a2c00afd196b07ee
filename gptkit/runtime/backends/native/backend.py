"""An int8 or int4 bundle, or an fp32 one's twin, on gptkit's own kernels."""

import os
from collections.abc import Sequence

from gptkit.bundle import Bundle
from gptkit.bundle.manifest import damaged
from gptkit.runtime.backends.native import kernels
from gptkit.runtime.backends.native.cache import PASS_ROWS, NativeCache
from gptkit.runtime.backends.native.library import MAX_THREADS, library
from gptkit.runtime.backends.native.machine import Target
from gptkit.runtime.backends.native.packed_model import PackedModel
from gptkit.runtime.backends.native.packing import BadTensor
from gptkit.runtime.backends.native.store import kept_weights, weights_in_memory
from gptkit.runtime.backends.protocol import BLOCK, Backend


class NativeBackend(Backend):
    name = "native"
    on_cpu = on_host = ragged = takes_trees = True
    chunk = PASS_ROWS
    free_rows, row_cost = 3, 0.2

    def __init__(self, bundle: Bundle, threads: int, twin: bool = False, keep: bool = True) -> None:
        """With `keep`, the packed weights go to the cache, for the next process to map."""
        super().__init__(bundle, threads)
        self.kernel, self._twin = kernels.chosen(), twin
        self._weights = kept_weights if keep else weights_in_memory
        self._model: PackedModel | None = None
        if not twin:  # which a short text never needs
            self._start()

    def cache(self) -> NativeCache:
        return NativeCache(self._model or self._start())

    def cache_bytes(self, limits: Sequence[int]) -> int:
        config, blocks = self.config, sum(limit // BLOCK + 2 for limit in limits)
        size: int = library().gptkit_block_bytes(config.head_size)
        return blocks * config.n_layer * config.n_kv_head * size

    def _start(self) -> PackedModel:
        threads = min(self.threads or os.cpu_count() or 1, MAX_THREADS)
        tokens = max(1, self.bundle.tokenizer.size)
        target = Target(self.config, tokens, kernels.address(self.kernel) or 0, threads)
        try:
            self._model = PackedModel(target, self._weights(self.bundle, self._twin))
        except BadTensor as error:
            raise damaged(self.bundle.folder, str(error)) from None
        return self._model
