"""Checking a run by playing its commands again."""

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from arlenvs.core.env import Env
from arlenvs.core.types import Episode
from arlenvs.errors import OptionError
from arlenvs.runs.rebuild import recorded_specs
from arlenvs.runs.run import Run, as_run

_Kind = Literal["reward", "outcome", "observation", "tool output"]

_EXAMPLES = 5
_THREADS = 16
_EPISODES_AT_ONCE = 256


class _Difference(NamedTuple):
    kind: _Kind
    turn: int  # how many commands had been played
    recorded: Any
    replayed: Any


def replay(run: Run | str | Path, *, options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Confirm every observation, reward and outcome of a run.

    Args:
        run: A run or its folder.
        options: Where data or a service is now.

    Returns:
        `confirmed`, how many episodes differ in each way, and the first few differences of each kind.

    Raises:
        DataError: The folder cannot be read, or an environment is not as it was recorded.
    """
    run = as_run(run)
    counts = dict.fromkeys(("episodes", "turns", "matching"), 0)
    differing = dict.fromkeys(get_args(_Kind), 0)
    examples: list[dict[str, Any]] = []
    damaged: list[str] = []
    for episode, found in _checked(run, options, run.episodes(damaged.append)):
        counts["episodes"] += 1
        counts["turns"] += len(episode.turns)
        counts["matching"] += not found
        for difference in found:
            differing[difference.kind] += 1
            if differing[difference.kind] <= _EXAMPLES:
                which = {"env": episode.env, "task_id": episode.task_id, "sample": episode.sample}
                examples.append(which | difference._asdict())
    confirmed = 0 < counts["episodes"] == counts["matching"] and not damaged
    counts["planned"] = run.summary()["planned"]
    return {"confirmed": confirmed, **counts, "differing": differing, "examples": examples, "damaged": damaged}


def _checked(
    run: Run, options: Mapping[str, Any] | None, episodes: Iterator[Episode]
) -> Iterator[tuple[Episode, list[_Difference]]]:
    """Each episode with its differences. Threads help only an environment that waits."""
    with recorded_specs(run, options) as specs:
        threads = _THREADS if any(spec.env.blocks for spec in specs.values()) else 1
        with ThreadPoolExecutor(threads) as pool:
            while batch := list(islice(episodes, _EPISODES_AT_ONCE)):
                envs = (specs[episode.env].env.fork() for episode in batch)
                yield from zip(batch, pool.map(_first_of_each_kind, envs, batch), strict=True)


def _first_of_each_kind(env: Env[Any], episode: Episode) -> list[_Difference]:
    try:
        found = list(_differences(env, episode))
    except OptionError as error:  # its task is not in the data
        return [_Difference("observation", 0, episode.task_id, str(error))]
    finally:
        env.release_episode()
    return list({difference.kind: difference for difference in reversed(found)}.values())


def _differences(env: Env[Any], episode: Episode) -> Iterator[_Difference]:
    """Each way in which `env` answers the episode's commands otherwise than is recorded."""
    observation, info = env.reset(**episode.reset)
    first, *later = *(turn.observation for turn in episode.turns), episode.observation
    if info["task_id"] != episode.task_id:
        yield _Difference("outcome", 0, episode.task_id, info["task_id"])
    tools_agree = True
    if observation != first:
        yield _Difference("observation", 0, first, observation)
    for played, (turn, recorded) in enumerate(zip(episode.turns, later, strict=True), 1):
        if "stop_reason" in info:
            yield _Difference("outcome", played - 1, "more turns", info["stop_reason"])
            return
        observation, reward, _, _, info = env.step(turn.command)
        if observation != recorded:
            tools_agree = False
            yield _Difference("tool output" if env.calls_tools else "observation", played, recorded, observation)
        if reward != turn.reward:
            yield _Difference("reward", played, turn.reward, reward)
    # An episode that outgrew the context, or that its agent left, stopped where the environment would have gone on.
    early = "void" if episode.stop_reason == "void" and episode.agent else "context"
    outcome = {"success": info["success"], "score": info["score"], "stop_reason": info.get("stop_reason", early)}
    claimed = {name: getattr(episode, name) for name in outcome}
    if tools_agree:  # metrics may count a tool's failures
        outcome["metrics"] = {name: value for name, value in info.get("metrics", {}).items() if math.isfinite(value)}
        claimed["metrics"] = {
            name: value for name, value in episode.info.get("metrics", {}).items() if value is not None
        }
    if outcome != claimed:
        yield _Difference("outcome", len(episode.turns), claimed, outcome)
