"""`arlenvs score`."""

from typing import Annotated

from typer import Option

import arlenvs
from arlenvs.cli.arguments import AsJson, EnvOptions, OwnEnvs, Rewards, RunFolder, rebuild_options
from arlenvs.cli.output import show_json
from arlenvs.cli.report import show_summary
from arlenvs.core.errors import OptionError


def command(
    run: RunFolder,
    reward: Rewards = None,
    drop: Annotated[list[str] | None, Option(metavar="NAME", help="Remove this reward from the run.")] = None,
    option: EnvOptions = None,
    env: OwnEnvs = None,
    concurrency: Annotated[int, Option(help="Episodes at a time.")] = 32,
    as_json: AsJson = False,
) -> None:
    """Score a run with rewards. Success and score stay as they are. The same command resumes."""
    if not (reward or drop):
        raise OptionError("Give a reward, such as --reward outcome, or --drop NAME.")
    scored = arlenvs.score(run, reward, drop=drop or (), options=rebuild_options(env, option), concurrency=concurrency)
    (show_json if as_json else show_summary)({"run": str(run)} | scored.summary())
