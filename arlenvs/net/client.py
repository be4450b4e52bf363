"""The retrying HTTP client."""

import asyncio
import base64
import itertools
import json
import os
import re
import ssl
import time
import urllib.request
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar

import httpx

from arlenvs.core.errors import FatalBackendError
from arlenvs.net.retry import RequestError, Retries, checked_url, public_url

T = TypeVar("T")

_JSON = {"content-type": "application/json", "user-agent": "arlenvs"}
_CONNECT_SECONDS = 10.0
_GARBLED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_STATUS_IN_BODY = re.compile(r'"error".*"code":\s*"?([45]\d\d)\b', re.DOTALL)
_BRIEFLY, _THROUGH_A_RESTART = Retries(4), Retries(8)  # about 6 s, and about 70 s
_parsed = lru_cache(64)(httpx.URL)


class _Pool(NamedTuple):
    idle: list[httpx.AsyncHTTPTransport]
    turnstile: asyncio.Lock


class AsyncClient:
    """Posts JSON to one server, from any number of tasks.

    An httpx pool scans all its connections at every request, which takes the whole CPU at hundreds
    of them. So this keeps a stack of httpx transports that have one connection each.
    """

    def __init__(self, server: httpx.URL, headers: Mapping[str, str], timeout: float, retries: Retries) -> None:
        self._headers = {**_JSON, **_login(server), **headers}
        self._proxy = proxy_for(server)
        self._timeout = timeout
        self._retries = retries
        self._pools: dict[asyncio.AbstractEventLoop, _Pool] = {}
        self._has_connected = self._has_served = False

    async def post(self, url: str, body: object, read: Callable[[Any], T]) -> T:
        """Post `body` and return `read` of the JSON answer. An answer that it cannot read is retried."""
        content = json.dumps(body).encode()  # ASCII escapes, so that a lone surrogate can be sent
        attempts = itertools.count()
        while True:
            try:
                answer = _read_answer(url, await self._try(url, content), read)
            except RequestError as error:
                attempt = next(attempts)
                # A gateway may show a page for a moment. One that never gave anything else is the wrong address.
                if error.is_page and not self._has_served and attempt >= self._retries.limit:
                    raise FatalBackendError(
                        f"{public_url(url)} is a web page, not an API. Check the address."
                    ) from None
                await asyncio.sleep(self._retries.wait_after(error, attempt))
            else:
                self._has_served = True
                return answer

    async def aclose(self) -> None:
        """Close this event loop's connections. The client stays usable."""
        idle = self._pool().idle
        while idle:
            await idle.pop().aclose()

    async def _try(self, url: str, content: bytes) -> httpx.Response:
        limits = {"timeout": {"connect": _CONNECT_SECONDS}}
        request = httpx.Request("POST", _parsed(url), headers=self._headers, content=content, extensions=limits)
        try:
            # httpx times each read, so a server that trickles bytes would never time out.
            async with asyncio.timeout(self._timeout):
                response = await self._send(request)
        except TimeoutError:
            raise RequestError(url, f"did not answer within {self._timeout:g} s") from None
        except httpx.RequestError as error:
            failure = RequestError.unanswered(url, error)
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and not self._has_connected:
                raise FatalBackendError(f"{failure}. Check the address, and that the server is up.") from None
            raise failure from None
        self._has_connected = True
        return response

    async def _send(self, request: httpx.Request) -> httpx.Response:
        idle, turnstile = self._pool()
        # httpx yields to the event loop many times a request. In a burst, all would creep forward together
        # and leave last. Letting one in at each turn of the loop sends the first one first.
        async with turnstile:
            await asyncio.sleep(0)
        transport = idle.pop() if idle else httpx.AsyncHTTPTransport(verify=_certificates(), proxy=self._proxy)
        try:
            response = await transport.handle_async_request(request)
            await response.aread()
        except BaseException:
            await transport.aclose()
            raise
        idle.append(transport)
        return response

    def _pool(self) -> _Pool:
        """Connections belong to the event loop that opened them."""
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            live = {other: pool for other, pool in self._pools.items() if not other.is_closed()}
            self._pools = live | {loop: _Pool([], asyncio.Lock())}
        return self._pools[loop]


class Service:
    """Posts JSON to one route of a sandbox, a retriever or an environment server, from any number of threads."""

    def __init__(self, kind: str, url: str, route: str) -> None:
        server = checked_url(url)
        prefix = server.path.rstrip("/").removesuffix(route)
        self._kind, self._url = kind, str(server.copy_with(path=prefix + route))
        self._shown = str(server.copy_with(path="/..." * bool(prefix) + route))  # the prefix may be a token
        self._proxy = proxy_for(server)
        self._idle: dict[int, list[httpx.Client]] = {}  # by process, since a forked one needs its own connections
        self._has_answered = False

    def post(self, body: object, read: Callable[[Any], T], timeout: float) -> T:
        """As `AsyncClient.post`."""
        content = json.dumps(body).encode()
        attempts = itertools.count()
        while True:
            try:
                return _read_answer(self._shown, self._try(content, timeout), read)
            except RequestError as error:
                if error.status in (401, 403, 404, 405):
                    raise FatalBackendError(f"{error}\nCheck the {self._kind}'s address and token.") from None
                may_return = self._has_answered and error.status in (None, 429, 502, 503)
                time.sleep((_THROUGH_A_RESTART if may_return else _BRIEFLY).wait_after(error, next(attempts)))

    def _try(self, content: bytes, timeout: float) -> httpx.Response:
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            client = idle.pop()
        except IndexError:
            client = httpx.Client(headers=_JSON, verify=_certificates(), proxy=self._proxy, trust_env=False)
        try:
            response = client.post(self._url, content=content, timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS))
        except httpx.RequestError as error:
            raise RequestError.unanswered(self._shown, error) from None
        finally:
            idle.append(client)
        self._has_answered = True
        return response


def _read_answer(url: str, response: httpx.Response, read: Callable[[Any], T]) -> T:
    if not response.is_success:
        raise RequestError.refused(url, response)
    try:
        return read(json.loads(response.content.decode(errors="replace")))
    except _GARBLED:
        # Some gateways answer 200, and put the real status in the body.
        if status := _STATUS_IN_BODY.search(response.text[:2000]):
            raise RequestError.refused(url, httpx.Response(int(status[1]), text=response.text)) from None
        start = " ".join(response.text[:300].split())
        raise RequestError(url, f"answered in an unexpected form: {start!r}", response) from None


def _login(server: httpx.URL) -> dict[str, str]:
    credentials = base64.b64encode(f"{server.username}:{server.password}".encode()).decode()
    return {"authorization": f"Basic {credentials}"} if server.userinfo else {}


def proxy_for(server: httpx.URL) -> str | None:
    """The proxy that the environment names. It could not reach this machine's own ports."""
    if server.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(server.netloc.decode()):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(server.scheme) or proxies.get("all")
    return proxy if proxy is None or "://" in proxy else f"http://{proxy}"


@cache
def _certificates() -> ssl.SSLContext:
    """Loading them takes tens of milliseconds, so all connections share one copy."""
    return httpx.create_ssl_context()
