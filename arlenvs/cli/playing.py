"""What the commands that play into a run folder do around it."""

import os
import secrets
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import arlenvs
from arlenvs.cli.output import say, show_json
from arlenvs.cli.report import show_summary

EnvNames = Annotated[
    list[str], typer.Argument(metavar="ENV...", help="Names from 'arlenvs list', module:Id, URLs or all.")
]
Out = Annotated[Path | None, typer.Option(help="The run folder. The same command resumes it.")]

_INTERRUPTED = 130


def play_and_report(play: "Callable[[Path], arlenvs.Run]", out: Path | None, as_json: bool) -> dict[str, Any]:
    """Exits 1 if any episode ended in an error."""
    folder = out or Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
    resume = "The same command resumes it." if out else f"To resume it, add --out {folder}"
    try:
        run = play(folder)
    except KeyboardInterrupt:
        say(f"The run was interrupted. {resume}", "yellow")
        os._exit(_INTERRUPTED)  # all is on disk, and a clean exit would wait for any policy that is stuck
    except arlenvs.BackendError:
        if (folder / "episodes.jsonl").exists() and (folder / "episodes.jsonl").stat().st_size:
            say(f"The finished episodes are in {folder}. {resume}", "yellow")
        raise
    summary = {"run": str(run.path)} | run.summary()
    (show_json if as_json else show_summary)(summary)
    if summary["errors"]:
        (last,) = deque(run.errors(), maxlen=1)
        say(
            f"Episodes that ended in an error: {summary['errors']}. The last: {last.error}\n"
            f"The run is incomplete. {resume}",
            "red",
        )
        raise typer.Exit(1)
    return summary
