"""How long one client's single token waits while another's request has 128 samples running."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.serving.load import Request
from benchmarks.serving.servers import HOST
from gptkit.base.errors import GptkitError

SAMPLES = 128
_STEPS = "gptkit_first_token_steps_sum"


class Wait(NamedTuple):
    steps: int  # of the scheduler, with the one that was under way
    seconds: float


def wait_in_crowd(port: int, crowd: Request, prompt: list[int]) -> Wait:
    """The wait of a token for `prompt`, once the samples of `crowd` are well under way."""
    options = {"n": SAMPLES, "max_tokens": crowd.tokens, "ignore_eos": True, "stream": True}
    with _asked(port, prompt=crowd.prompt, **options) as stream:
        for _ in range(2 * SAMPLES):  # an event is two lines
            stream.readline()
        before, start = _metric(port, _STEPS), time.perf_counter()
        with _asked(port, prompt=prompt, max_tokens=1):
            seconds = time.perf_counter() - start
        steps = _metric(port, _STEPS) - before
        if not _metric(port, "gptkit_sequences_running"):
            raise GptkitError("The samples ended before the single token did. Make them longer.")
    while _metric(port, "gptkit_sequences_running"):
        time.sleep(0.01)
    return Wait(int(steps), seconds)


@contextmanager
def _asked(port: int, **body: object) -> Iterator[HTTPResponse]:
    with closing(HTTPConnection(HOST, port)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(body))
        answer = connection.getresponse()
        if answer.status != 200:
            raise GptkitError(f"The server refused a request: {answer.read().decode()}")
        yield answer


def _metric(port: int, name: str) -> float:
    with closing(HTTPConnection(HOST, port)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return next(x.value for family in families for x in family.samples if x.name == name)
