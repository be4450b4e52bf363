"""A server as our clients see it, and the blocking client of sandboxes, retrievers and environment servers."""

import json
import os
import re
import ssl
import urllib.parse
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import httpx
import tenacity

from arlenvs._support.privacy import without_secrets
from arlenvs.errors import BackendError, FatalBackendError, OptionError
from arlenvs.net.retry import RequestError, Response, retry_rules

T = TypeVar("T")

JSON_HEADERS = {"content-type": "application/json", "user-agent": "arlenvs"}
CONNECT_SECONDS = 10.0
GARBLED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)  # what reading a wrong answer raises
RESTART_RETRIES = 8  # about 70 s, which outlasts a server's restart

_BRIEF_RETRIES = 4  # about 6 s
_MOST_ANSWER_BYTES = 128 << 20  # a sandbox may send back its whole scratch folder
_OPEN_FILES = 1 << 16
_PLAIN_PATH_WORDS = ("chat", "completions", "openai")


class Server:
    """An address, and messages about it that never give it away: any part of it may be a secret.

    Args:
        kind: What messages call it, such as "endpoint".
        url: Its HTTP address.
        key: A bearer token, or an empty string.
    """

    def __init__(self, kind: str, url: str, key: str = "") -> None:
        try:
            self.url = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise OptionError(f"That address is not valid: {error}") from None
        if self.url.scheme not in ("http", "https") or not self.url.host or (self.url.port or 0) > 65535:
            raise OptionError(f"What was given for the {kind} is not an address like http://127.0.0.1:8000/v1.")
        self.kind = kind
        self.key = key
        parts = [key, self.url.password, self.url.netloc.decode(), self.url.host]
        for spelling in (self.url.raw_path.decode(), urllib.parse.unquote(self.url.raw_path.decode())):
            parts += re.split("[/?&=]", spelling)
        self._secrets = [part for part in parts if len(part) > 3 and part not in _PLAIN_PATH_WORDS]

    @property
    def proxy(self) -> str | None:
        """The proxy that the environment names. It could not reach this machine's own ports."""
        if self.url.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(self.url.netloc.decode()):
            return None
        proxies = urllib.request.getproxies()
        proxy = proxies.get(self.url.scheme) or proxies.get("all")
        return proxy if proxy is None or "://" in proxy else f"http://{proxy}"

    def says(self, problem: str) -> str:
        """A sentence about it that may be stored. Servers quote the path or the key that they refuse."""
        return f"The {self.kind} {without_secrets(problem, self._secrets)}"

    def unanswered(self, error: Exception) -> RequestError:
        """For a connection that failed or broke."""
        return RequestError(self.says(f"did not answer ({type(error).__name__}: {str(error) or 'no details'})"))

    def refusal(self, response: Response, verb: str = "answered") -> RequestError:
        """For an answer that is of no use, whose start the message quotes."""
        said = self.says(f"{verb} {response.status}: {' '.join(response.text.lstrip()[:4000].split())}")
        return RequestError(said[:600], response)

    def fatal(self, error: Exception, remedy: str) -> FatalBackendError:
        """For a failure that every request would meet. Only the user sees it, so it names the host."""
        return FatalBackendError(
            f"{error}\n{remedy} The {self.kind} is at {self.url.scheme}://{self.url.netloc.decode()}."
        )

    def check_size(self, received: bytearray, limit: int) -> None:
        """Refuse an answer that goes on and on, before it fills the memory."""
        if len(received) > limit:
            raise BackendError(self.says(f"gave an answer of over {limit >> 20} MB, which is the limit."))


class RefusedError(BackendError):
    """The server did not understand the request, and would not on another try."""


class Service:
    """Posts JSON to one route of a sandbox, a retriever or an environment server, from any number of threads."""

    def __init__(self, kind: str, url: str, route: str) -> None:
        self._server = Server(kind, url)
        self._url = self._server.url.copy_with(path=self._server.url.path.rstrip("/").removesuffix(route) + route)
        self._idle: dict[int, list[httpx.Client]] = {}  # by process, since a forked one needs its own connections
        self._has_answered = False

    def post(self, body: object, read: Callable[[Any], T], timeout: float) -> T:
        """Post `body` and return `read` of the JSON answer. An answer that it cannot read is retried."""
        return self.post_with_headers(body, lambda answer, _: read(answer), timeout)

    def post_with_headers(self, body: object, read: Callable[[Any, Mapping[str, str]], T], timeout: float) -> T:
        """`post`, where `read` is also given the answer's headers."""
        rules: dict[str, Any] = retry_rules(RESTART_RETRIES) | {"stop": self._gives_up}
        answer: T = tenacity.Retrying(**rules)(self._ask, json.dumps(body).encode(), read, timeout)
        return answer

    def _gives_up(self, state: tenacity.RetryCallState) -> bool:
        status = getattr(state.outcome and state.outcome.exception(), "status", None)
        may_return = self._has_answered and status in (None, 429, 502, 503)
        return state.attempt_number > (RESTART_RETRIES if may_return else _BRIEF_RETRIES)

    def _ask(self, content: bytes, read: Callable[[Any, Mapping[str, str]], T], timeout: float) -> T:
        response = self._send(content, timeout)
        if response.status in (401, 403, 404, 405):
            raise self._server.fatal(self._server.refusal(response), "Check its address and token.")
        if 300 <= response.status < 500 and response.status not in (408, 409, 425, 429):
            raise RefusedError(str(self._server.refusal(response)))
        if response.status >= 300:
            raise self._server.refusal(response)
        try:
            return read(json.loads(response.text), response.headers)
        except GARBLED:
            raise self._server.refusal(response, "answered in an unexpected form, with") from None

    def _send(self, content: bytes, timeout: float) -> Response:
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            client = idle.pop()
        except IndexError:
            client = httpx.Client(
                headers=JSON_HEADERS, verify=certificates(), proxy=self._server.proxy, trust_env=False
            )
        received = bytearray()
        limits = httpx.Timeout(timeout, connect=CONNECT_SECONDS)
        try:
            with client.stream("POST", self._url, content=content, timeout=limits) as response:
                for chunk in response.iter_bytes():
                    received += chunk
                    self._server.check_size(received, _MOST_ANSWER_BYTES)
        except httpx.RequestError as error:
            raise self._server.unanswered(error) from None
        finally:
            idle.append(client)
        self._has_answered = True
        return Response(response.status_code, response.headers, received.decode(errors="replace"))


@cache
def certificates() -> ssl.SSLContext:
    """Loading them takes tens of milliseconds, so all connections share one copy."""
    return httpx.create_ssl_context()


def allow_many_connections() -> None:
    """Raise the limit on open files: each connection is one, and the usual limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if 0 <= soft < most:
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
