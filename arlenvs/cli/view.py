"""`arlenvs view`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from arlenvs.cli.output import show
from arlenvs.cli.serve import Host, Port
from arlenvs.core.errors import MissingExtraError


def view(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder, or a folder of them.")] = Path("runs"),
    host: Host = "127.0.0.1",
    port: Port = 7070,
) -> None:
    """Read runs in a browser, episode by episode. To be reached from other machines it needs ARLENVS_TOKEN."""
    try:
        from arlenvs.net.server import serve
        from arlenvs.viewer.server import LIMITS, create_app
    except ImportError:
        raise MissingExtraError("arlenvs view", "serve") from None
    token = os.environ.get("ARLENVS_TOKEN") or None
    path = "$ARLENVS_TOKEN/" if token else ""
    serve(create_app(folder), host, port, token, lambda url: show(f"The viewer is at {url}/{path}"), LIMITS)
