"""The command line. Its functions only parse and print."""

import sys
import warnings
from typing import Annotated, Any

import typer

import arlenvs
from arlenvs.cli import data, environments, report, runs, serve
from arlenvs.cli.flags import Verbose
from arlenvs.cli.output import say
from arlenvs.errors import BackendError, DataError, FatalBackendError, MissingExtraError, OptionError

_COMMANDS: dict[str, Any] = {
    "list": environments.list_environments,
    "play": environments.play,
    "eval": runs.evaluate,
    "report": report.report,
    "diagnose": report.diagnose,
    "view": serve.view,
    "collect": runs.collect,
    "export": data.export,
    "tasks": data.tasks,
    "bugs": data.bugs,
    "branch": runs.branch,
    "replay": report.replay,
    "score": runs.score,
    "check": environments.check,
    "index": data.index,
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _name, _command in _COMMANDS.items():
    app.command(_name)(_command)
app.add_typer(data.app, name="data")
app.add_typer(serve.app, name="serve")


def _show_version(asked: bool) -> None:
    if asked:
        print(arlenvs.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
    verbose: Verbose = False,
) -> None:
    """Environments for evaluating and training multi-turn LLM agents."""


def main() -> None:
    """Run a command. An error that is the user's or a backend's is one message, and not a traceback."""
    sys.path.append("")  # `module:name` may mean a file in the working folder
    warnings.showwarning = lambda message, *where, **more: say(f"Warning: {message}", "yellow")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="arlenvs")
    except (DataError, OptionError, MissingExtraError, BackendError) as error:
        say("\n".join([f"Error: {error}", *getattr(error, "__notes__", ())]), "red")
        may_pass = isinstance(error, BackendError) and not isinstance(error, FatalBackendError)
        sys.exit(1 if may_pass else 2)
