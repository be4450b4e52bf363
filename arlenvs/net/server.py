"""Running an app behind the guard."""

import re
import socket
from collections.abc import Callable

import uvicorn

from arlenvs.core.errors import OptionError
from arlenvs.net.guard import App, Guard, Limits, is_loopback

_USUAL_LIMITS = Limits()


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
        ws="none",
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)


def serve(
    app: App, host: str, port: int, token: str | None, ready: Callable[[str], None], limits: Limits = _USUAL_LIMITS
) -> None:
    """Serve until interrupted. `ready` gets the address once connections are accepted; port 0 picks a free one."""
    server = make_server(app, host, token, limits)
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
