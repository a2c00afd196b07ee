"""A bundle's graphs on one provider. Each opens on first use, and any thread may share them."""

import threading
from functools import cached_property, partial

import numpy as np

from gptkit.bundle import Bundle
from gptkit.graphs.spec import Form, Graph
from gptkit.graphs.store import graph_bytes
from gptkit.runtime import after_fork
from gptkit.runtime.backends.ort.embedding import embedding_rows
from gptkit.runtime.backends.ort.providers import Provider
from gptkit.runtime.backends.ort.session import Session

# How many graphs with taps stay open: few, if each holds its own copy of the weights.
_MOST_TAPPED, _MOST_TAPPED_COPIES = 12, 2


class Sessions:
    def __init__(
        self, bundle: Bundle, provider: Provider, threads: int, pack: bool, twin: bool
    ) -> None:
        self.bundle, self.config = bundle, bundle.config
        self.provider, self.threads, self.twin = provider, threads, twin
        self.form = provider.form(bundle)
        self.dtype = np.float16 if bundle.precision == "fp16" else np.float32
        self.embedding = embedding_rows(bundle) if bundle.in_integers else None
        self._pack = pack
        self._start_afresh()
        after_fork.renew_in_child(self, Sessions._start_afresh)

    def _start_afresh(self) -> None:
        self._open: dict[Graph, list[Session]] = {}  # the most recently used last
        self._lock = threading.Lock()

    def of(self, graph: Graph) -> Session:
        """For a graph without hooks."""
        [session] = self.stages(graph)
        return session

    def stages(self, graph: Graph) -> list[Session]:
        """The sessions that run in turn: one, and another after each hook."""
        with self._lock:
            stages = self._open.pop(graph, []) or self._start(graph)
            self._open[graph] = stages
            return stages

    @cached_property
    def rearranger(self) -> Session:
        """Moves the slots of a cache on a device. The memory of all such caches comes from it."""
        from gptkit.graphs.write import write_rearrange

        return Session(write_rearrange(self.dtype), self.bundle, self.provider, 1)

    def _start(self, graph: Graph) -> list[Session]:
        # A tapped graph reads the mapped file, so that it adds no second copy of the weights, and
        # so does a large model's graph for trees.
        for_trees = self.form is Form.FUSED and graph.form is Form.PORTABLE
        mapped = bool(graph.tapped) or (for_trees and self.config.is_large)
        # Unpacked, though, int4 gets another kernel, with other results.
        pack = self.bundle.precision == "int4" or (self._pack and not mapped)
        if graph.tapped:
            copies = pack or self.provider.name != "cpu" or self.bundle.precision == "fp16"
            most = _MOST_TAPPED_COPIES if copies else _MOST_TAPPED
            tapped = [other for other in self._open if other.tapped]
            while len(tapped) >= most:
                del self._open[tapped.pop(0)]
        start = partial(Session, graph, self.bundle, self.provider, pack=pack)
        if not graph.hooked:
            return [start(self.threads)]

        from gptkit.graphs.stages import cut_at_hooks

        # Each session has threads of its own, and there may be hundreds.
        return [
            start(self.threads if stage.has_weights else 1, stage=stage.model)
            for stage in cut_at_hooks(graph_bytes(self.bundle, graph), self.dtype)
        ]
