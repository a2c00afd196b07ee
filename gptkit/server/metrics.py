"""What `/metrics` reports."""

import time
from collections.abc import Container

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_STEPS = (1, 2, 3, 5, 10, 30, 100)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "gptkit", registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(name, meaning, (), "gptkit", registry=registry)

        def seconds(name: str, meaning: str, *labels: str) -> Histogram:
            return Histogram(name, meaning, labels, "gptkit", registry=registry, buckets=_SECONDS)

        self.requests = counter("requests", "Requests; 499 if the client left", "route", "status")
        self.prompt_tokens = counter("prompt_tokens", "Tokens in the prompts of generations")
        self.cached_tokens = counter("cached_tokens", "Those that were not read again")
        self.generated_tokens = counter("generated_tokens", "Tokens generated")
        self.places = gauge(
            "queue_places", "Places taken in the queue, which includes all that runs"
        )
        self.running = gauge("sequences_running", "Sequences that have a slot")
        self.waiting = gauge("sequences_waiting", "Sequences that wait for one")
        self.first_token = seconds("first_token_seconds", "From the queue to the first token")
        self.first_token_steps = Histogram(
            "first_token_steps",
            "Steps of the scheduler from the queue to a request's first token",
            namespace="gptkit",
            registry=registry,
            buckets=_STEPS,
        )
        self.duration = seconds("request_seconds", "From a request to its last byte", "route")


class Counted:
    """Counts and times each request. Paths that are no route share a label, to bound the series."""

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: Container[str]) -> None:
        self._app, self._metrics, self._routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        route = scope["path"] if scope["path"] in self._routes else "other"
        start, status, whole = time.perf_counter(), 500, False

        async def noting(message: Message) -> None:
            nonlocal status, whole
            status = message.get("status", status)
            await send(message)
            whole = "body" in message and not message.get("more_body")

        try:
            await self._app(scope, receive, noting)
            status = status if whole else 499
        finally:
            self._metrics.requests.labels(route, status).inc()
            self._metrics.duration.labels(route).observe(time.perf_counter() - start)
