"""`arlenvs play`."""

import secrets
from typing import Annotated, Any

import typer

from arlenvs.cli.arguments import Data, EnvName, EnvOptions, Split, env_options
from arlenvs.cli.output import say, show
from arlenvs.core import registry

_HELP = "Type a command, or /hint, /undo or /quit. Write \\n for a line break."


def command(
    name: EnvName,
    data: Data = None,
    split: Split = None,
    task: Annotated[str | None, typer.Option(help="An index or a task id.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Picks the task, if none is given.")] = None,
    option: EnvOptions = None,
) -> None:
    """Play an episode yourself, a command a line."""
    env = registry.make(registry.resolve(name), **env_options(option, data, split))
    wanted = int(task) if task and task.isdecimal() and not env.find_task(task) else task
    observation, info = env.reset(seed=secrets.randbits(32) if seed is None else seed, options={"task": wanted})
    show(f"{info['task_id']}: {info['instruction']}", "bold")
    say(_HELP, "dim")
    _show_turn(observation, info)
    earlier: list[dict[str, Any]] = []
    while "stop_reason" not in info and (line := _read_line()) != "/quit":
        if line == "/hint":
            show("{}: {}".format(*advice) if (advice := env.expert()) else "There is no hint here.")
        elif line == "/undo":
            observation, info = env.restore(earlier.pop() if earlier else env.snapshot())
            _show_turn(observation, info)
        else:
            earlier.append(env.snapshot())
            observation, reward, _, _, info = env.step(line.replace("\\n", "\n"))
            _show_turn(observation, info)
            show(f"reward {reward:g}" + ("" if info["valid"] else " (not understood)"), "dim")
    outcome = "You won" if info["success"] else "No win"
    show(f"{outcome}: score {info['score']:g} after {info['turn']} turns.", "bold")


def _read_line() -> str:
    try:
        return input("> ").strip()
    except EOFError:
        return "/quit"


def _show_turn(observation: str, info: dict[str, Any]) -> None:
    show(f"\n{observation}".replace(" \t", "").expandtabs(1))
    if info.get("actions") and "stop_reason" not in info:
        show(f"commands: {', '.join(info['actions'])}", "dim")
