"""The command line. Each command has a module, which only parses and prints."""

import sys
import warnings
from typing import Annotated, Any

import typer

import arlenvs
from arlenvs.cli import (
    branch,
    check,
    collect,
    data,
    evaluate,
    export,
    index,
    listing,
    play,
    replay,
    report,
    score,
    serve,
    tasks,
    view,
)
from arlenvs.cli.output import say
from arlenvs.core.errors import BackendError, DataError, FatalBackendError, MissingExtraError, OptionError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("list")(listing.command)
app.command("play")(play.command)
app.command("eval")(evaluate.command)
app.command("report")(report.command)
app.command("view")(view.command)
app.command("collect")(collect.command)
app.command("export")(export.command)
app.command("tasks")(tasks.command)
app.command("branch")(branch.command)
app.command("replay")(replay.command)
app.command("score")(score.command)
app.command("check")(check.command)
app.command("index")(index.command)
app.add_typer(data.app, name="data")
app.add_typer(serve.app, name="serve")


def _show_version(asked: bool) -> None:
    if asked:
        print(arlenvs.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Environments for evaluating and training multi-turn LLM agents."""


def main() -> None:
    sys.path.append("")  # `module:name` may mean a file in the working folder
    warnings.showwarning = _show_warning
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="arlenvs")
    except (DataError, OptionError, MissingExtraError, FatalBackendError) as error:
        say(f"Error: {error}", "red")
        sys.exit(2)
    except BackendError as error:
        say(f"Error: {error}", "red")
        sys.exit(1)


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    say(f"Warning: {message}", "yellow")
