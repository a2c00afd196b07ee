"""The socket, and uvicorn on it."""

import asyncio
import socket
from ipaddress import ip_address

import uvicorn
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from gptkit.base.errors import GptkitError
from gptkit.runtime.model import Model
from gptkit.server.app import make_app
from gptkit.server.settings import SHUTDOWN_SECONDS, STALL_SECONDS, ServerSettings


class _Connection(AutoHTTPProtocol):  # type: ignore[misc, valid-type]
    """Drops a client that has stopped reading. uvicorn would keep its answer for ever."""

    _deadline: asyncio.TimerHandle | None = None

    def pause_writing(self) -> None:
        super().pause_writing()
        self._expect_reading()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._deadline:
            self._deadline.cancel()

    def _expect_reading(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        self._deadline = asyncio.get_running_loop().call_later(STALL_SECONDS, self._check, unsent)

    def _check(self, unsent: int) -> None:
        if 0 < self.transport.get_write_buffer_size() < unsent:
            self._expect_reading()
        else:
            self.transport.abort()


def bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # the second is for a name that cannot be encoded
        raise GptkitError(
            f"Cannot listen on {host!r}, port {port}: {error}. Try another --host or --port."
        ) from None


def is_loopback(listener: socket.socket) -> bool:
    return ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    address, port, *_ = listener.getsockname()
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def make_server(model: Model, settings: ServerSettings, listener: socket.socket) -> uvicorn.Server:
    """`run([listener])` serves until a signal, and then lets the requests in hand finish."""
    # asyncio sets this only on sockets that it made. Without it, a token can wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        make_app(model, settings, is_loopback(listener)),
        http=_Connection,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=True,  # a proxy on this machine may name its client, for the queue
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)
