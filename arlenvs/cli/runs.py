"""The commands that write into a run folder: `eval`, `collect`, `branch` and `score`."""

import os
import secrets
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import arlenvs
from arlenvs.cli.flags import (
    AgentFlags,
    AsJson,
    EnvOptions,
    OwnEnvs,
    PolicyFlags,
    Rewards,
    RunFolder,
    TaskFlags,
    WorkerFlags,
    play_arguments,
    rebuild_options,
    with_groups,
)
from arlenvs.cli.output import say, show_json
from arlenvs.errors import OptionError

EnvNames = Annotated[list[str], Argument(metavar="ENV...", help="Names from 'arlenvs list', module:Id, URLs or all.")]
Out = Annotated[Path | None, Option(help="The run folder. The same command resumes it.")]

_INTERRUPTED = 130


@with_groups
def evaluate(
    names: EnvNames,
    what: TaskFlags,
    who: PolicyFlags,
    agent: AgentFlags,
    how: WorkerFlags,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Evaluate a model or another policy. Exits 1 if any episode ended in an error."""
    arguments = play_arguments(what, who, agent) | how.arguments()
    with _run_folder(out) as folder:
        _report(arlenvs.evaluate(names, out=folder, **arguments), out, as_json)


@with_groups
def collect(
    names: EnvNames,
    what: TaskFlags,
    who: PolicyFlags,
    agent: AgentFlags,
    how: WorkerFlags,
    until_success: Annotated[
        int | None, Option(metavar="K", help="Try each task until a win, at most K times.")
    ] = None,
    token_budget: Annotated[int | None, Option(help="Start no episode once the run has used this many tokens.")] = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Play the train split, to make data for 'arlenvs export'."""
    arguments = play_arguments(what, who, agent) | how.arguments()
    with _run_folder(out) as folder:
        run = arlenvs.collect(names, out=folder, until_success=until_success, token_budget=token_budget, **arguments)
        if not _report(run, out, as_json)["complete"]:
            say("The token budget is spent. The same command with a higher --token-budget goes on.", "yellow")


@with_groups
def branch(
    run: RunFolder,
    who: PolicyFlags,
    how: WorkerFlags,
    k: Annotated[int, Option("-k", "--k", help="Continuations from each turn.")] = 4,
    turn: Annotated[list[int] | None, Option(help="Only from before this turn: 0 is the first, -1 the last.")] = None,
    per_episode: Annotated[int | None, Option(help="Only from this many turns of each episode, by the seed.")] = None,
    protocol: Annotated[str | None, Option(help="The run's protocol file, if it was your own.")] = None,
    option: EnvOptions = None,
    env: OwnEnvs = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Go back to turns of a run, and play on from each: step values and same-state preference pairs."""
    arguments = who.arguments() | how.arguments()
    arguments |= {"options": rebuild_options(env, option), "protocol": protocol}
    with _run_folder(out) as folder:
        branches = arlenvs.branch(run, out=folder, k=k, turns=turn, per_episode=per_episode, **arguments)
        _report(branches, out, as_json)
    say(f"The step values are in {branches.path}/values.jsonl.")


@with_groups
def score(
    run: RunFolder,
    how: WorkerFlags,
    reward: Rewards = None,
    drop: Annotated[list[str] | None, Option(metavar="NAME", help="Remove this reward from the run.")] = None,
    option: EnvOptions = None,
    env: OwnEnvs = None,
    as_json: AsJson = False,
) -> None:
    """Score a run with rewards. Success and score stay as they are. The same command resumes."""
    if not (reward or drop):
        raise OptionError("Give a reward, such as --reward outcome, or --drop NAME.")
    scored = arlenvs.score(run, reward, drop=drop or (), options=rebuild_options(env, option), **how.arguments())
    _show(scored, {"run": str(run)} | scored.summary(), as_json)


@contextmanager
def _run_folder(out: Path | None) -> Iterator[Path]:
    """`out` or a new folder. It says how to go on if play stops early, and says if the run was resumed."""
    folder = out or Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
    held = _stored_bytes(folder)
    try:
        yield folder
    except KeyboardInterrupt:
        say(f"The run was interrupted. {_how_to_resume(folder, out)}", "yellow")
        os._exit(_INTERRUPTED)  # all is on disk, and a clean exit would wait for any policy that is stuck
    except arlenvs.BackendError:
        if _stored_bytes(folder):
            say(f"The finished episodes are in {folder}. {_how_to_resume(folder, out)}", "yellow")
        raise
    if held:  # a run knows the user's functions only by name, so it cannot tell that they were edited
        which = "Nothing was played: all" if _stored_bytes(folder) == held else "Some"
        say(f"{which} of these episodes were in {folder} already. After editing your code, use a new --out.", "yellow")


def _stored_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.expanduser().glob("episodes.jsonl*"))


def _report(run: "arlenvs.Run", out: Path | None, as_json: bool) -> dict[str, Any]:
    """Print and return the summary, but exit 1 if any episode ended in an error."""
    from arlenvs.rollout.executor import without_traceback

    summary = {"run": str(run.path)} | run.summary()
    _show(run, summary, as_json)
    if summary["errors"]:
        (last,) = deque(run.errors(), maxlen=1)
        say(
            f"Episodes that ended in an error: {summary['errors']}. The last: {without_traceback(last)}\n"
            f"The run is incomplete. {_how_to_resume(run.path, out)}",
            "red",
        )
        raise Exit(1)
    return summary


def _show(run: "arlenvs.Run", summary: dict[str, Any], as_json: bool) -> None:
    from arlenvs.cli.summary import show_run

    if as_json:
        show_json(summary)
    else:
        show_run(run, summary)


def _how_to_resume(folder: Path, out: Path | None) -> str:
    return "The same command resumes it." if out else f"To resume it, add --out {folder}"
