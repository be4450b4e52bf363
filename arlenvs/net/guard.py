"""The guard that every server stands behind, as ASGI middleware."""

import asyncio
import hmac
import ipaddress
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
App = Callable[[Event, Receive, Send], Awaitable[None]]

_LINGER_SECONDS = 2


@dataclass(frozen=True, slots=True)
class RequestLimits:
    body_bytes: int = 1 << 17
    body_seconds: float = 30
    requests: int = 256  # at a time
    message_bytes: int = 0  # on a WebSocket; with 0 there are none


class _RefusedError(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status, self.reason = status, reason


class Guard:
    """Admits a request that has the token, comes from no other site, and keeps within the limits.

    The token may be a bearer header or, for a client that cannot send one, the first part of the path.
    """

    def __init__(self, app: App, token: str | None, limits: RequestLimits) -> None:
        self._app, self._token, self._limits = app, token, limits
        self._active = 0

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        if scope["type"] == "websocket":
            return await self._socket(scope, headers, receive, send)
        self._active += 1
        try:
            scope = self._admit(scope, headers)
            receive = await self._with_whole_body(receive, headers)
        except _RefusedError as error:
            refusal = error
        else:
            return await self._app(scope, receive, send)
        finally:
            self._active -= 1
        await _answer(send, "http", refusal, more_body=True)
        # Closing on a client that is still sending resets the connection, and it would never see the reason.
        with suppress(TimeoutError):
            async with asyncio.timeout(min(self._limits.body_seconds, _LINGER_SECONDS)):
                while (await receive()).get("more_body"):
                    pass
        return await send({"type": "http.response.body"})

    async def _socket(self, scope: Event, headers: dict[str, str], receive: Receive, send: Send) -> None:
        """It is no request in progress: the app limits its own sessions."""
        try:
            scope = self._admit(scope, headers)
        except _RefusedError as refusal:
            await _answer(send, "websocket.http", refusal)
        else:
            await self._app(scope, receive, send)

    def _admit(self, scope: Event, headers: dict[str, str]) -> Event:
        host, origin = headers.get("host", ""), headers.get("origin")
        if headers.get("sec-fetch-site") in ("cross-site", "same-site") or (
            origin and origin.partition("://")[2] != host
        ):
            raise _RefusedError(
                403, "Requests from other sites are refused. To visit, paste the address into the address bar."
            )
        if self._active > self._limits.requests:
            raise _RefusedError(503, "The server is busy. Try again shortly.")
        if self._token is None:
            # A page elsewhere can point its own name at 127.0.0.1, and then counts as this site.
            if not is_loopback(_host_name(host)):
                raise _RefusedError(403, "Without a token, this server answers only as localhost.")
            return scope
        if _same(scope["path"].removeprefix("/").partition("/")[0], self._token):
            return {**scope, "root_path": f"/{self._token}"}
        if _same(headers.get("authorization", "").removeprefix("Bearer "), self._token):
            return scope
        if scope["path"].startswith("/$ARLENVS_TOKEN"):
            raise _RefusedError(401, "Put this server's token in place of $ARLENVS_TOKEN in the address.")
        raise _RefusedError(401, "This server needs its token, as a bearer header or at the start of the path.")

    async def _with_whole_body(self, receive: Receive, headers: dict[str, str]) -> Receive:
        limit, body = self._limits.body_bytes, bytearray()
        size = int(headers.get("content-length", "0"))
        event: Event = {"more_body": True}
        try:
            async with asyncio.timeout(self._limits.body_seconds):
                while event.get("more_body") and size <= limit:
                    event = await receive()
                    body += event.get("body", b"")
                    size = len(body)
        except TimeoutError:
            raise _RefusedError(408, "The request took too long to arrive.") from None
        if size > limit:
            raise _RefusedError(413, f"A request may have {limit} bytes.")
        if event["type"] != "http.request":
            raise _RefusedError(400, "The request was cut short.")
        waiting: list[Event] = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Event:
            return waiting.pop() if waiting else await receive()

        return replay


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def _same(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode())


async def _answer(send: Send, kind: str, refusal: _RefusedError, more_body: bool = False) -> None:
    retry = [(b"retry-after", b"1")] * (refusal.status == 503)
    body = refusal.reason.encode()
    headers = [
        (b"content-type", b"text/plain"),
        (b"content-length", b"%d" % len(body)),
        (b"connection", b"close"),
        *retry,
    ]
    await send({"type": f"{kind}.response.start", "status": refusal.status, "headers": headers})
    await send({"type": f"{kind}.response.body", "body": body, "more_body": more_body})
