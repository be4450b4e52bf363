"""`arlenvs replay`."""

from os.path import commonprefix
from typing import Any

import typer

import arlenvs
from arlenvs.cli.arguments import AsJson, EnvOptions, OwnEnvs, RunFolder, rebuild_options
from arlenvs.cli.output import show, show_json

_QUOTED_CHARS = 120


def command(run: RunFolder, option: EnvOptions = None, env: OwnEnvs = None, as_json: AsJson = False) -> None:
    """Play a run's commands again, and confirm every observation and reward. Exits 1 if any differs."""
    result = arlenvs.replay(run, options=rebuild_options(env, option))
    (show_json if as_json else _show)(result)
    if not result["confirmed"]:
        raise typer.Exit(1)


def _show(result: dict[str, Any]) -> None:
    for example in result["examples"]:
        show("{env} {task_id}, sample {sample}, turn {turn}: the {kind} differs.".format(**example), "bold")
        recorded, replayed = repr(example["recorded"]), repr(example["replayed"])
        start = max(len(commonprefix([recorded, replayed])) - _QUOTED_CHARS // 2, 0)  # noqa: RUF071 (not paths)
        for label, text in (("recorded", recorded), ("replayed", replayed)):
            show(f"  {label}: {'...' * bool(start)}{text[start : start + _QUOTED_CHARS]}")
    for place in result["damaged"]:
        show(f"{place} is damaged or repeated, and could not be checked.", "yellow")
    differing = {kind: count for kind, count in result["differing"].items() if count}
    show(
        "{matching} of {episodes} episodes play as recorded ({turns} turns in all).".format(**result),
        "green" if result["confirmed"] else "red",
    )
    if result["episodes"] < result["planned"]:
        show(f"The run is incomplete: {result['planned']} were planned. The rest may have been losses.", "yellow")
    for kind, count in differing.items():
        show(f"Episodes with a differing {kind}: {count}.")
    if list(differing) == ["tool output"]:
        show("The results are the same. A program may print a time or an address, and a retriever may have changed.")
