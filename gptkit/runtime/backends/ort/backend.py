"""A bundle on a provider. Its sessions open on first use, and any thread may share them."""

import threading
from collections.abc import Callable
from functools import cached_property

import numpy as np

from gptkit.base.arrays import Array
from gptkit.bundle import Bundle
from gptkit.graphs.spec import Graph, Kernel, Tensor
from gptkit.runtime import after_fork
from gptkit.runtime.backends.ort.embedding import embedding_rows
from gptkit.runtime.backends.ort.providers import Provider
from gptkit.runtime.backends.ort.session import Session
from gptkit.runtime.backends.protocol import Backend, Cache

_TAPPED_SESSIONS = {False: 12, True: 2}  # that stay open, by whether each packs its own weights


class OrtBackend(Backend):
    def __init__(
        self,
        bundle: Bundle,
        provider: Provider,
        threads: int,
        pack: bool = True,
        kernel: Kernel | Callable[[], Kernel] = Kernel.INTEGER,
        is_twin: bool = False,
    ) -> None:
        """`kernel` serves every pass, or it is a function that gives the one for few rows."""
        super().__init__(bundle, threads)
        self.provider, self.name, self.on_cpu = provider, provider.name, provider.name == "cpu"
        self.form = provider.form(bundle)
        self.dtype = np.float16 if bundle.precision == "fp16" else np.float32
        self.embedding = embedding_rows(bundle) if bundle.precision in ("int8", "int4") else None
        self.is_twin, self.in_integers = is_twin, is_twin or bool(self.embedding)
        self._pack, self._kernel = pack, kernel
        self._start_afresh()
        after_fork.renew_in_child(self, OrtBackend._start_afresh)

    def _start_afresh(self) -> None:
        self._sessions: dict[Graph, Session] = {}  # the most recently used last
        self._lock = threading.Lock()

    def cache(self) -> Cache:
        from gptkit.runtime.backends.ort import cache

        return cache.Cache(self)

    @cached_property
    def twin(self) -> "OrtBackend":
        """The int8 copy that comes with an fp32 bundle."""
        return OrtBackend(self.bundle, self.provider, self.threads, self._pack, self._kernel, True)

    def embed(self, token: int) -> Array:
        """[width]"""
        if self.embedding:
            return self.embedding(np.array([token])).reshape(-1)
        row: Array = self.bundle.weights()[Tensor.EMBEDDING][token]
        return row

    def kernel(self, few_rows: bool) -> Kernel:
        if not self.in_integers:
            return Kernel.INTEGER  # it has no such matrix
        if isinstance(self._kernel, Kernel):
            return self._kernel
        return self._kernel() if few_rows else Kernel.INTEGER

    def session(self, graph: Graph) -> Session:
        with self._lock:
            session = self._sessions.pop(graph, None) or self._open(graph)
            self._sessions[graph] = session
            return session

    @cached_property
    def rearranger(self) -> Session:
        """Moves the slots of a cache on a device. The memory of all such caches comes from it."""
        from gptkit.graphs.rearrange import write_rearrange

        return Session(write_rearrange(self.dtype), self.bundle, self.provider, 1)

    def _open(self, graph: Graph) -> Session:
        if graph.ridge:  # too small to share out, and so with no threads to fight the model's
            return Session(graph, self.bundle, self.provider, 1, pack=True)
        # A tapped graph reads the mapped file, so that it adds no second copy of the weights.
        # Unpacked, though, weights in blocks get another kernel, with other results.
        in_blocks = self.bundle.precision == "int4" or graph.kernel is Kernel.BLOCKWISE
        pack = in_blocks or (self._pack and not graph.tapped)
        if graph.tapped:
            copies = pack or self.provider.name != "cpu" or self.bundle.precision == "fp16"
            tapped = [open_graph for open_graph in self._sessions if open_graph.tapped]
            for stale in tapped[: 1 - _TAPPED_SESSIONS[copies]]:
                del self._sessions[stale]
        return Session(graph, self.bundle, self.provider, self.threads, pack=pack)
