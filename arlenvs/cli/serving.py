"""What the commands that run a server share."""

import os
from importlib.util import find_spec
from typing import Annotated, Any

from typer import Option

from arlenvs.cli.output import show
from arlenvs.core.errors import MissingExtraError

Host = Annotated[str, Option(help="The address to listen on.")]
Port = Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")]


def need_extra() -> None:
    if not all(map(find_spec, ("fastapi", "jinja2", "uvicorn", "websockets"))):
        raise MissingExtraError("A server", "serve")


def serve(what: str, site: Any, host: str, port: int, **more: Any) -> None:
    from arlenvs.net import server

    token = os.environ.get("ARLENVS_TOKEN") or None
    path = "$ARLENVS_TOKEN/" if token else ""
    server.serve(site, host, port, token, lambda url: show(f"{what} is at {url}/{path}"), **more)
