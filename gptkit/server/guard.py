"""Who may call: no page of another origin, no name that is not ours, and nobody without the key."""

import hmac
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from gptkit.server.errors import ApiError
from gptkit.server.settings import ServerSettings

_KEYLESS = ("/health", "/")  # the second is the workbench, which asks for the key


class Guard:
    """CORS only hides an answer from a page. This keeps the request from running at all."""

    def __init__(self, app: ASGIApp, settings: ServerSettings, loopback: bool) -> None:
        self._app, self._settings, self._loopback = app, settings, loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            return await refusal.send_early(receive, send)
        await self._app(scope, receive, send)

    def _refusal(self, scope: Scope) -> ApiError | None:
        headers, settings = Headers(scope=scope), self._settings
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        # Whoever owns a name can point it at this machine, and so make their page look like ours.
        ours = self._is_ours(host)
        if self._loopback and not ours:
            return ApiError(
                f"This server does not answer to the name {host!r}. Start it with --allow-host.",
                403,
                code="host_not_allowed",
            )
        allowed = origin is None or not {origin, "*"}.isdisjoint(settings.origins)
        if not allowed and not (ours and origin in (f"http://{host}", f"https://{host}")):
            return ApiError(
                f"Pages from {origin!r} may not call this server. Start it with --allow-origin.",
                403,
                code="origin_not_allowed",
            )
        if settings.api_key and scope["path"] not in _KEYLESS:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            right = hmac.compare_digest(key.strip().encode(), settings.api_key.encode())
            if scheme.lower() != "bearer" or not right:
                return ApiError(
                    "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.",
                    401,
                    code="invalid_api_key",
                    headers={"WWW-Authenticate": "Bearer"},
                )
        return None

    def _is_ours(self, host: str) -> bool:
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            return name in ("localhost", *self._settings.hosts) or bool(ip_address(name))
        return False
