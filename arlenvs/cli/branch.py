"""`arlenvs branch`."""

from typing import Annotated, Any

from typer import Option

import arlenvs
from arlenvs.cli.arguments import AsJson, EnvOptions, OwnEnvs, RunFolder, rebuild_options
from arlenvs.cli.flags import PolicyFlags, with_groups
from arlenvs.cli.output import say
from arlenvs.cli.playing import Out, play_and_report


@with_groups
def command(
    run: RunFolder,
    who: PolicyFlags,
    k: Annotated[int, Option("-k", "--k", help="Continuations from each turn.")] = 4,
    turn: Annotated[list[int] | None, Option(help="Only from before this turn: 0 is the first, -1 the last.")] = None,
    per_episode: Annotated[int | None, Option(help="Only from so many turns of each episode, by the seed.")] = None,
    protocol: Annotated[str | None, Option(help="The run's protocol file, if it was your own.")] = None,
    option: EnvOptions = None,
    env: OwnEnvs = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Go back to turns of a run, and play on from each: step values and same-state preference pairs."""
    arguments: dict[str, Any] = who.arguments() | {"options": rebuild_options(env, option), "protocol": protocol}
    arguments |= {"k": k, "turns": turn, "per_episode": per_episode}
    summary = play_and_report(lambda folder: arlenvs.branch(run, out=folder, **arguments), out, as_json)
    say(f"The step values are in {summary['run']}/values.jsonl.")
