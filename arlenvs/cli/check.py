"""`arlenvs check`."""

import typer

import arlenvs
from arlenvs.cli.arguments import AsJson, Data, EnvName, EnvOptions, Split, env_options
from arlenvs.cli.output import plain, show_json, show_table

_COLOURS = {"passed": "green", "failed": "red", "skipped": "yellow"}


def command(
    name: EnvName, data: Data = None, split: Split = None, option: EnvOptions = None, as_json: AsJson = False
) -> None:
    """Run the conformance suite on an environment. Exits 1 if a check fails."""
    results = arlenvs.check(name, **env_options(option, data, split))
    if as_json:
        show_json([result._asdict() for result in results])
    else:
        show_table(("", "", ""), ((name, plain(status, _COLOURS[status]), detail) for name, status, detail in results))
    if any(result.status == "failed" for result in results):
        raise typer.Exit(1)
