"""Playing the commands of a recorded episode again."""

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from arlenvs.core.env import Env
from arlenvs.core.errors import DataError
from arlenvs.rollout.episode import Episode

Kind = Literal["reward", "outcome", "observation", "tool output"]


class Difference(NamedTuple):
    kind: Kind
    turn: int  # how many commands had been played
    recorded: Any
    replayed: Any


def states(env: Env[Any], episode: Episode) -> Iterator[Env[Any]]:
    """One fork of `env`, as it stands before each turn and after the last."""
    twin = env.fork()
    twin.reset(**episode.reset)
    yield twin
    for turn in episode.turns:
        if "stop_reason" in twin.info:
            raise DataError(f"{episode.task_id}, sample {episode.sample}, ends earlier when it is played again.")
        twin.step(turn.command)
        yield twin


def distances(env: Env[Any], episode: Episode) -> list[float | None]:
    """`distance()` before each turn and after the last."""
    return [0 if state.info["success"] else state.distance() for state in states(env, episode)]


def differences(env: Env[Any], episode: Episode) -> Iterator[Difference]:
    """Each way in which `env` answers the episode's commands otherwise than is recorded."""
    twin = env.fork()
    observation, info = twin.reset(**episode.reset)
    first, *later = *(turn.observation for turn in episode.turns), episode.observation
    if info["task_id"] != episode.task_id:
        yield Difference("outcome", 0, episode.task_id, info["task_id"])
    tools_agree = True
    if observation != first:
        yield Difference("observation", 0, first, observation)
    for played, (turn, recorded) in enumerate(zip(episode.turns, later, strict=True), 1):
        if "stop_reason" in info:
            yield Difference("outcome", played - 1, "more turns", info["stop_reason"])
            return
        observation, reward, _, _, info = twin.step(turn.command)
        if observation != recorded:
            tools_agree = False
            yield Difference("tool output" if env.calls_tools else "observation", played, recorded, observation)
        if reward != turn.reward:
            yield Difference("reward", played, turn.reward, reward)
    # An episode that outgrew the context stopped where the environment would have gone on.
    outcome = {"success": info["success"], "score": info["score"], "stop_reason": info.get("stop_reason", "context")}
    claimed = {name: getattr(episode, name) for name in outcome}
    if tools_agree:  # metrics may count a tool's failures
        outcome["metrics"] = {name: value for name, value in info.get("metrics", {}).items() if math.isfinite(value)}
        claimed["metrics"] = {
            name: value for name, value in episode.info.get("metrics", {}).items() if value is not None
        }
    if outcome != claimed:
        yield Difference("outcome", len(episode.turns), claimed, outcome)
