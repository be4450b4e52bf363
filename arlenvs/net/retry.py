"""When to try a request again, and how to say that it failed."""

import random
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

import httpx

from arlenvs.core.errors import BackendError, OptionError

_PASSING_STATUSES = frozenset({408, 409, 425, 429})
_LONGEST_BACKOFF = 30.0
_LONGEST_RETRY_AFTER = 300.0
_jitter = random.SystemRandom()


class RequestError(BackendError):
    """A failed request. `status` is None if no answer came."""

    def __init__(self, url: str, problem: str, response: httpx.Response | None = None) -> None:
        super().__init__(f"{public_url(url)} {problem}")
        self.status = None if response is None else response.status_code
        self.retry_after = None if response is None else _retry_after(response)
        self.is_page = response is not None and response.is_success and _is_html(response)

    @classmethod
    def unanswered(cls, url: str, error: httpx.RequestError) -> "RequestError":
        return cls(url, f"did not answer ({type(error).__name__}: {str(error) or 'no details'})")

    @classmethod
    def refused(cls, url: str, response: httpx.Response) -> "RequestError":
        said = " ".join(response.text[:2000].split())[:500] or response.reason_phrase
        if response.is_redirect:
            said = f"it has moved to {public_url(response.headers.get('location', ''))}"
        return cls(url, f"answered {response.status_code}: {said}", response)

    @property
    def may_pass(self) -> bool:
        """Whether the same request could succeed later. A garbled 200 could."""
        return self.status is None or self.status in _PASSING_STATUSES or not 300 <= self.status < 500

    def __reduce__(self) -> tuple[object, ...]:
        return BackendError, (str(self),)


@dataclass(frozen=True, slots=True)
class Retries:
    limit: int = 5
    first_wait: float = 0.5

    def wait_after(self, error: RequestError, attempt: int) -> float:
        """Seconds to wait after failed attempt number `attempt`, from 0. Raises `error` to give up."""
        if attempt >= self.limit or not error.may_pass:
            raise error
        # Jitter keeps hundreds of episodes from all coming back at once.
        if error.retry_after is not None:
            return error.retry_after + _jitter.uniform(0, self.first_wait / 2)
        return min(self.first_wait * 2.0 ** min(attempt, 16), _LONGEST_BACKOFF) * _jitter.uniform(0.5, 1)


def checked_url(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise OptionError(f"That address is not valid: {error}") from None
    if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
        raise OptionError(f"{public_url(url)!r} is not an address like http://127.0.0.1:8000/v1.")
    return parsed


def public_url(url: str) -> str:
    """An address without the parts that may hold a secret."""
    scheme, separator, rest = url.partition("?")[0].rpartition("://")
    host, slash, path = rest.partition("/")
    return scheme + separator + host.rpartition("@")[2] + slash + path


def _is_html(response: httpx.Response) -> bool:
    return str(response.headers.get("content-type", "")).lower().startswith("text/html")


def _retry_after(response: httpx.Response) -> float | None:
    value = response.headers.get("retry-after", "")
    try:
        seconds = float(value) if value[:1].isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return None
    return min(max(seconds, 0.0), _LONGEST_RETRY_AFTER)
