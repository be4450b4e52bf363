"""`arlenvs view`."""

from pathlib import Path
from typing import Annotated

import typer

from arlenvs.cli.serving import Host, Port, need_extra, serve


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder, or a folder of them.")] = Path("runs"),
    host: Host = "127.0.0.1",
    port: Port = 7070,
) -> None:
    """Read runs in a browser, episode by episode. To be reached from other machines it needs ARLENVS_TOKEN."""
    need_extra()
    from arlenvs.viewer.server import LIMITS, create_app

    serve("The viewer", create_app(folder), host, port, limits=LIMITS)
