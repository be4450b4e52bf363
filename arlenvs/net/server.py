"""Running an app behind the guard, and the JSON answers that our servers share."""

import asyncio
import json
import logging
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import h11
import uvicorn
from fastapi import Response
from pydantic import ValidationError
from uvicorn.protocols.http.h11_impl import H11Protocol

from arlenvs._support.settings import explain
from arlenvs.errors import OptionError
from arlenvs.net.client import allow_many_connections
from arlenvs.net.guard import App, Guard, RequestLimits, is_loopback

_USUAL_LIMITS = RequestLimits()
_LOOPBACK = "127.0.0.1"
_EMBEDDED_BACKLOG = 1 << 14
_PONG_SECONDS = 300  # a client's event loop may stand still while its trainer takes a step


def make_server(app: App, host: str, token: str | None, limits: RequestLimits = _USUAL_LIMITS) -> uvicorn.Server:
    if token is None and not is_loopback(host):
        raise OptionError(f"Other machines could reach {host}, so it needs a token: set ARLENVS_TOKEN.")
    if token is not None and not re.fullmatch(r"[\w~-]{8,}", token, re.ASCII):
        raise OptionError("A token has at least 8 letters, digits, '-' or '_', so that it can stand in a path.")
    logging.getLogger("uvicorn.error").addFilter(_is_about_the_server)
    # No access log, which would hold the token, and no change to the process's log handlers.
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
    app: App,
    host: str,
    port: int,
    token: str | None,
    ready: Callable[[str], None],
    limits: RequestLimits = _USUAL_LIMITS,
) -> None:
    """Serve until interrupted. `ready` gets the address once connections are accepted; port 0 picks a free one."""
    server = make_server(app, host, token, limits)
    allow_many_connections()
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


class EmbeddedServer:
    """A server on a free loopback port, beside the other work of the running event loop."""

    def __init__(self, app: App, limits: RequestLimits) -> None:
        allow_many_connections()
        self._server = make_server(app, _LOOPBACK, None, limits)
        self._server.config.backlog = _EMBEDDED_BACKLOG
        self._server.config.timeout_keep_alive = int(limits.body_seconds)  # so that a client is the first to hang up
        self._listener = socket.create_server((_LOOPBACK, 0))
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._url = f"http://{_LOOPBACK}:{self._listener.getsockname()[1]}"
        self._starting = asyncio.create_task(self._start())

    async def url(self) -> str:
        """Its address, once it accepts connections."""
        await asyncio.shield(self._starting)
        return self._url

    def close(self) -> None:
        """Stop at once. Uvicorn's own shutdown would wait for clients."""
        self._starting.cancel()
        for listening in getattr(self._server, "servers", ()):
            listening.close()
        self._listener.close()
        for connection in list(self._server.server_state.connections):
            connection.transport.abort()

    async def _start(self) -> None:
        """The first steps of `Server.serve`, without its signal handlers."""
        config = self._server.config
        config.load()
        self._server.lifespan = config.lifespan_class(config)
        await self._server.startup([self._listener])


def _with_deadline(seconds: float) -> type[asyncio.Protocol]:
    """Uvicorn waits for ever for a client to send its headers or read its answer, so a few could hold every place."""

    class Protocol(H11Protocol):
        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._watch(None)

        def connection_lost(self, exc: Exception | None) -> None:
            self._next_look.cancel()
            super().connection_lost(exc)

        def send_400_response(self, msg: str) -> None:
            """Uvicorn raises if a body turns out broken while the guard refuses it too, or in a HEAD request."""
            if self.cycle:
                self.cycle.disconnected = True
            with suppress(h11.LocalProtocolError):
                super().send_400_response(msg)
            self.transport.close()

        def _watch(self, earlier: object) -> None:
            if self not in self.connections:  # it has become a WebSocket
                return
            progress = self.cycle, (unsent := self.transport.get_write_buffer_size())
            is_clients_turn = self.cycle is None or self.cycle.response_complete or unsent > 0
            if is_clients_turn and progress == earlier:
                self.transport.abort()  # close() would wait until all is read
            else:
                self._next_look = self.loop.call_later(seconds, self._watch, progress if is_clients_turn else None)

    return Protocol


def _is_about_the_server(record: logging.LogRecord) -> bool:
    """For a client's mistake, uvicorn would print a traceback, or advice to install a package."""
    return not str(record.msg).startswith(("Invalid UTF-8 sequence", "No supported WebSocket library"))


def json_answer(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """In ASCII, so that a lone surrogate can be sent."""
    return Response(json.dumps(body), status, headers, "application/json")


def refusal(error: Exception) -> Response:
    return json_answer({"detail": explain(error) if isinstance(error, ValidationError) else str(error)}, 422)
