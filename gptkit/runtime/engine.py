"""A bundle on a provider. Its sessions open on first use, and any thread may share them."""

import threading
from collections.abc import Sequence

import numpy as np
import onnxruntime as ort

from gptkit.bundle import Bundle, Graph
from gptkit.runtime.edits import Edit
from gptkit.runtime.embedding import EmbeddingReader
from gptkit.runtime.providers import Provider
from gptkit.runtime.runs import FusedRun, PortableRun, Run
from gptkit.runtime.session import open_session
from gptkit.runtime.static_run import StaticRun


class Engine:
    """Starts runs, each with a cache of its own."""

    def __init__(self, bundle: Bundle, provider: Provider, threads: int, pack: bool = True) -> None:
        self.bundle, self.provider, self.threads = bundle, provider, threads
        self.config = bundle.config
        self.graph = provider.graph(bundle)
        self.dtype = np.float16 if bundle.precision == "fp16" else np.float32
        self.embedding = EmbeddingReader(bundle) if bundle.precision in ("int8", "int4") else None
        self._pack = pack
        self._sessions: dict[Graph, ort.InferenceSession] = {}
        self._lock = threading.Lock()

    def session(self, graph: Graph) -> ort.InferenceSession:
        with self._lock:
            if graph not in self._sessions:
                # The probe reads the mapped file, so that it adds no second copy of the weights.
                pack = self._pack and graph is not Graph.PROBE
                self._sessions[graph] = open_session(
                    self.bundle, graph, self.provider, self.threads, pack=pack
                )
            return self._sessions[graph]

    def start(
        self,
        batch: int,
        capacity: int,
        edits: Sequence[Sequence[Edit]] = (),
        attentions: bool = False,
    ) -> Run:
        """Begin `batch` sequences of up to `capacity` tokens, with one list of edits for each."""
        if attentions or any(edits):
            return PortableRun(self, Graph.PROBE, batch, edits, attentions)
        if self.graph is Graph.FUSED:
            return FusedRun(self, Graph.FUSED, batch, capacity)
        if self.graph is Graph.PORTABLE:
            return PortableRun(self, Graph.PORTABLE, batch)
        return StaticRun(self, batch)
