"""The retrying HTTP client."""

import asyncio
import itertools
import json
import ssl
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import httpx

from arlenvs.core.errors import FatalBackendError
from arlenvs.net.retry import RequestError, Retries

T = TypeVar("T")

_CONNECT_SECONDS = 10.0
_GARBLED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class AsyncClient:
    """Posts JSON from any number of tasks.

    An httpx pool scans all its connections at every request, which takes the whole CPU at hundreds
    of them. So this keeps a stack of clients that have one connection each.
    """

    def __init__(self, headers: Mapping[str, str], timeout: float, retries: Retries) -> None:
        self._headers = {"content-type": "application/json", **headers}
        self._timeout = timeout
        self._retries = retries
        self._idle: dict[asyncio.AbstractEventLoop, list[httpx.AsyncClient]] = {}
        self._has_connected = False

    async def post(self, url: str, body: object, read: Callable[[Any], T]) -> T:
        """Post `body` and return `read` of the JSON answer. An answer that it cannot read is retried."""
        content = json.dumps(body).encode()  # ASCII escapes, so that a lone surrogate can be sent
        attempts = itertools.count()
        while True:
            try:
                return _read_answer(url, await self._send(url, content), read)
            except RequestError as error:
                await asyncio.sleep(self._retries.wait_after(error, next(attempts)))

    async def aclose(self) -> None:
        """Close this event loop's connections. The client stays usable."""
        for client in self._idle.pop(asyncio.get_running_loop(), ()):
            await client.aclose()

    async def _send(self, url: str, content: bytes) -> httpx.Response:
        idle = self._idle_clients()
        client = idle.pop() if idle else self._new_client()
        try:
            # httpx times each read, so a server that trickles bytes would never time out.
            async with asyncio.timeout(self._timeout):
                response = await client.post(url, content=content)
        except TimeoutError:
            raise RequestError(url, f"did not answer within {self._timeout:g} s") from None
        except httpx.RequestError as error:
            failure = RequestError.unanswered(url, error)
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and not self._has_connected:
                raise FatalBackendError(f"{failure}. Check the address, and that the server is up.") from None
            raise failure from None
        finally:
            idle.append(client)
        self._has_connected = True
        return response

    def _idle_clients(self) -> list[httpx.AsyncClient]:
        """Connections belong to the event loop that opened them."""
        loop = asyncio.get_running_loop()
        if loop not in self._idle:
            self._idle = {other: idle for other, idle in self._idle.items() if not other.is_closed()}
        return self._idle.setdefault(loop, [])

    def _new_client(self) -> httpx.AsyncClient:
        timeout = httpx.Timeout(None, connect=_CONNECT_SECONDS)
        return httpx.AsyncClient(headers=self._headers, timeout=timeout, verify=_certificates())


def _read_answer(url: str, response: httpx.Response, read: Callable[[Any], T]) -> T:
    if not response.is_success:
        raise RequestError.refused(url, response)
    try:
        return read(json.loads(response.content.decode(errors="replace")))
    except _GARBLED:
        start = " ".join(response.text[:300].split())
        raise RequestError(url, f"answered in an unexpected form: {start!r}", response) from None


@cache
def _certificates() -> ssl.SSLContext:
    """Loading them takes tens of milliseconds, so all clients share one copy."""
    return httpx.create_ssl_context()
