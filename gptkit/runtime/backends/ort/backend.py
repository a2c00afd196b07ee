"""A bundle on one of ONNX Runtime's providers."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from gptkit.architecture import activations
from gptkit.bundle import Bundle
from gptkit.files import cache as memos
from gptkit.graphs.spec import Form, Graph
from gptkit.runtime.backends.ort import static_pass
from gptkit.runtime.backends.ort.cache import OrtCache
from gptkit.runtime.backends.ort.providers import Provider, find
from gptkit.runtime.backends.ort.session import Session
from gptkit.runtime.backends.ort.sessions import Sessions
from gptkit.runtime.backends.protocol import Backend, Feed
from gptkit.runtime.batching import cache_bytes

# ONNX Runtime keeps the memory of its largest pass.
_CPU_CHUNK, _DEVICE_CHUNK = 128, 2048
_TRIAL_TOKENS = 32


class OrtBackend(Backend):
    ragged = False
    free_rows, row_cost = 1, 0.3

    def __init__(
        self,
        bundle: Bundle,
        provider: Provider,
        threads: int,
        pack: bool = True,
        twin: bool = False,
    ) -> None:
        """With `twin` it runs the int8 copy that comes with an fp32 bundle."""
        super().__init__(bundle, threads)
        self.sessions = Sessions(bundle, provider, threads, pack, twin)
        self.provider, self.name = provider, provider.name
        self.on_cpu, self.on_host = provider.name == "cpu", provider.device == "cpu"
        self.takes_trees = self.on_cpu
        self.chunk = _CPU_CHUNK if self.on_cpu else _DEVICE_CHUNK
        if bundle.precision == "fp16" and not self.on_cpu:
            _check_attention_fits_fp16(bundle, threads)

    def cache(self) -> OrtCache:
        return OrtCache(self.sessions)

    def cache_bytes(self, limits: Sequence[int]) -> int:
        return cache_bytes(self.config, len(limits) * max(limits))  # all slots are of one size

    @property
    def step_graph(self) -> Graph:
        """The graph that takes a plain decoding step."""
        if self.sessions.form is Form.STATIC:
            return Graph(Form.STATIC, tokens=1, capacity=static_pass.capacity_for(self.config, 1))
        return Graph(self.sessions.form)

    def node_counts(self) -> dict[str, Counter[str]]:
        """For each provider that takes a part of that graph, how many nodes of each operator."""
        return Session(self.step_graph, self.bundle, self.provider, 1).node_counts()


def _check_attention_fits_fp16(bundle: Bundle, threads: int) -> None:
    """Earlier releases exported any model in fp16. A device would attend wrongly, with no NaN.

    Huge scores come of a part that all queries and keys share, so any tokens show them.
    """
    config, memo = bundle.config, memos.key_of("fits fp16", bundle.digest)
    if memos.recall(memo):
        return
    length = min(_TRIAL_TOKENS, config.n_positions)
    ids = np.random.default_rng(0).integers(config.vocab_size, size=length).tolist()
    cache = OrtBackend(bundle, find("cpu"), threads, pack=False).cache()
    scores = activations.in_blocks(config, activations.SCORES)
    cache.feed([Feed(cache.join(length), ids, capture=scores)])  # which refuses any too large
    memos.remember(memo, True)
