"""Each server as a process of its own, on a free port of the loopback address."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from benchmarks.environments import ROOT
from gptkit.base.errors import GptkitError

HOST = "127.0.0.1"
_START_SECONDS = 300


def gptkit_command(bundle: Path, threads: int) -> list[object]:
    options = ["--model", bundle, "--provider", "native", "--threads", threads]
    return [sys.executable, "-m", "gptkit", "serve", *options]


def llama_command(
    program: Path, gguf: Path, threads: int, slots: int, context: int
) -> list[object]:
    return [
        program,
        *("--model", gguf, "--threads", threads, "--threads-batch", threads),
        *("--parallel", slots, "--ctx-size", slots * context, "--flash-attn", "on"),
        *("--cache-ram", 0),  # no prompt comes twice, so saving them would only cost it time
    ]


@contextmanager
def started(command: Sequence[object]) -> Iterator[int]:
    """The port, once the server answers on it."""
    with socket.create_server((HOST, 0)) as probe:
        port: int = probe.getsockname()[1]
    words = list(map(str, [*command, "--host", HOST, "--port", port]))
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(words, cwd=ROOT, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _healthy(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise GptkitError(f"{' '.join(words)} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.1)
            yield port
        finally:
            process.kill()


def _healthy(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=10)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
