"""Running an app behind the guard."""

import asyncio
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from arlenvs.core.errors import OptionError
from arlenvs.net.guard import App, Guard, Limits, is_loopback

_USUAL_LIMITS = Limits()
_PONG_SECONDS = 300  # a client's event loop may stand still while its trainer takes a step
_OPEN_FILES = 1 << 16


def make_server(app: App, host: str, token: str | None, limits: Limits = _USUAL_LIMITS) -> uvicorn.Server:
    if token is None and not is_loopback(host):
        raise OptionError(f"Other machines could reach {host}, so it needs a token: set ARLENVS_TOKEN.")
    if token is not None and not re.fullmatch(r"[\w~-]{8,}", token, re.ASCII):
        raise OptionError("A token has at least 8 letters, digits, '-' or '_', so that it can stand in a path.")
    # No access log, which would hold the token, and no change to the process's logging.
    config = uvicorn.Config(
        Guard(app, token, limits),
        log_config=None,
        access_log=False,
        lifespan="off",
        http=_with_deadline(limits.body_seconds),
        ws="websockets-sansio" if limits.message_bytes else "none",
        ws_max_size=limits.message_bytes,
        ws_per_message_deflate=False,
        ws_ping_timeout=_PONG_SECONDS,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)


def serve(
    app: App, host: str, port: int, token: str | None, ready: Callable[[str], None], limits: Limits = _USUAL_LIMITS
) -> None:
    """Serve until interrupted. `ready` gets the address once connections are accepted; port 0 picks a free one."""
    server = make_server(app, host, token, limits)
    _allow_many_connections()
    is_v6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_v6 else socket.AF_INET, backlog=2048)
    except OSError as error:
        raise OptionError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another with --port."
        ) from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a kept connection waits 40 ms an answer
        ready(f"http://{f'[{host}]' if is_v6 else host}:{listener.getsockname()[1]}")
        server.run([listener])


def _with_deadline(seconds: float) -> type[asyncio.Protocol]:
    """Uvicorn waits for ever for a request's headers, so a few silent clients could hold every connection."""

    class Protocol(H11Protocol):
        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._watch(None)

        def _watch(self, earlier: object) -> None:
            waited_after = self.cycle or self  # the last request, or else the connection's start
            is_waiting = self.cycle is None or self.cycle.response_complete
            if self.transport.is_closing() or self.transport.get_protocol() is not self:
                return
            if is_waiting and waited_after is earlier:
                self.transport.close()
            else:
                self.loop.call_later(seconds, self._watch, waited_after if is_waiting else None)

    return Protocol


def _allow_many_connections() -> None:
    """Each is an open file, and the usual limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if 0 <= soft < most:
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
