"""gptkit."""

import time
from itertools import cycle, islice
from statistics import median

from benchmarks.peers.bandwidth import bytes_a_token, read_bandwidth
from gptkit.bench.engine import Engine
from gptkit.runtime.backends.protocol import Feed


class Gptkit(Engine):
    def step_seconds(self, prompt: list[int], count: int) -> float:
        """The time of a decoding step after `prompt`, without the time of reading the prompt."""
        pieces = self._model.stream(prompt, max_new_tokens=count, ignore_eos=True)
        times = [time.perf_counter() for _ in pieces]
        return (times[-1] - times[0]) / (count - 1)

    def pass_seconds(self, prompt: list[int], count: int) -> tuple[float, float]:
        """The median times of one row's pass, and of reading as many bytes as its weights have."""
        cache = self._model.backend.cache()
        slot = cache.join(len(prompt) + count)
        cache.feed([Feed(slot, prompt)])
        passes = []
        for token in islice(cycle(prompt), count):
            start = time.perf_counter()
            cache.feed([Feed(slot, [token], 1, top=40)])
            passes.append(time.perf_counter() - start)
        backend = self._model.backend
        return median(passes), bytes_a_token(backend.bundle) / read_bandwidth(backend.threads)
