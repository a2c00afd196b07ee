"""What all routes share: the model, the queue's places, and the threads that do their work."""

import secrets
from collections.abc import Callable, Hashable
from functools import partial
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from gptkit.runtime.model import Model
from gptkit.server.bodies import Cached
from gptkit.server.loop import Loop
from gptkit.server.metrics import Metrics
from gptkit.server.places import Queue
from gptkit.server.settings import ServerSettings

Result = TypeVar("Result")

# The tokens of prompts that one step may read, while all other streams wait for their next token.
_CPU_PREFILL, _DEVICE_PREFILL = 128, 2048


class Service:
    def __init__(self, model: Model, settings: ServerSettings) -> None:
        self.model, self.settings, self.metrics = model, settings, Metrics()
        prefill = _CPU_PREFILL if model.backend.on_cpu else _DEVICE_PREFILL
        self.loop = Loop(partial(model.scheduler, settings.memory << 20, prefill), self.metrics)
        self.queue = Queue(settings.queue)
        self._helpers, self._passes = CapacityLimiter(4), CapacityLimiter(1)
        self._unshared = CapacityLimiter(self.queue.size + self.queue.spare)
        self.metrics.places.set_function(lambda: self.queue.taken)

    def salt(self, body: Cached) -> Hashable:
        """What requests must have in common to share work, whose speed shows what it was about."""
        if body.prompt_cache_key or body.cache_salt:
            return body.prompt_cache_key, body.cache_salt
        return None if self.settings.share_prefixes else secrets.token_hex(16)

    async def aside(self, work: Callable[[], Result]) -> Result:
        """For tokenising and the like, which would hold up every connection."""
        return await to_thread.run_sync(work, limiter=self._helpers)

    async def alone(self, work: Callable[[], Result]) -> Result:
        """For work that a request can make slow, such as its pattern. It waits for no other."""
        return await to_thread.run_sync(work, limiter=self._unshared)

    async def one_pass(self, work: Callable[[], Result]) -> Result:
        """For a pass over whole texts. One runs at a time, beside the scheduler's steps."""
        return await to_thread.run_sync(work, limiter=self._passes)
