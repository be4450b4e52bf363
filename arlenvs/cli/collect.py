"""`arlenvs collect`."""

from typing import Annotated

from typer import Option

import arlenvs
from arlenvs.cli.arguments import AsJson
from arlenvs.cli.flags import PolicyFlags, TaskFlags, play_arguments, with_groups
from arlenvs.cli.output import say
from arlenvs.cli.playing import EnvNames, Out, play_and_report


@with_groups
def command(
    names: EnvNames,
    what: TaskFlags,
    who: PolicyFlags,
    until_success: Annotated[
        int | None, Option(metavar="K", help="Try each task until a win, at most K times.")
    ] = None,
    token_budget: Annotated[int | None, Option(help="Start no episode once the run has used so many tokens.")] = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Play the train split, to make data for 'arlenvs export'."""
    arguments = play_arguments(what, who) | {"until_success": until_success, "token_budget": token_budget}
    summary = play_and_report(lambda folder: arlenvs.collect(names, out=folder, **arguments), out, as_json)
    if not summary["complete"]:
        say("The token budget is spent. The same command with a higher --token-budget goes on.", "yellow")
