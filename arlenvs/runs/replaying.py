"""Checking a run by playing its commands again."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, get_args

from arlenvs.core.env import Env
from arlenvs.core.errors import OptionError
from arlenvs.core.threads import run_cpu, run_io, run_to_end
from arlenvs.rollout.episode import Episode
from arlenvs.rollout.replay import Difference, Kind, differences
from arlenvs.rollout.runner import run_concurrently
from arlenvs.runs.rebuild import rebuilt_envs
from arlenvs.runs.run import Run, as_run

_EXAMPLES = 5
_CONCURRENCY = 16


def replay(run: Run | str | Path, *, options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Confirm every observation, reward and outcome of a run.

    Gives `confirmed`, how many episodes differ in each way, and the first few differences of each kind.
    """
    run = as_run(run)
    counts = dict.fromkeys(("episodes", "turns", "matching"), 0)
    differing = dict.fromkeys(get_args(Kind), 0)
    examples: list[dict[str, Any]] = []

    async def check(envs: Mapping[str, Env[Any]], episode: Episode) -> None:
        env = envs[episode.env]
        found = await (run_io if env.blocks else run_cpu)(partial(_first_of_each_kind, env, episode))
        counts["episodes"] += 1
        counts["turns"] += len(episode.turns)
        counts["matching"] += not found
        for difference in found:
            differing[difference.kind] += 1
            if differing[difference.kind] <= _EXAMPLES:
                which = {"env": episode.env, "task_id": episode.task_id, "sample": episode.sample}
                examples.append(which | difference._asdict())

    damaged: list[str] = []
    with rebuilt_envs(run, options) as envs:
        run_to_end(run_concurrently(run.episodes(damaged.append), partial(check, envs), _CONCURRENCY))
    confirmed = 0 < counts["episodes"] == counts["matching"] and not damaged
    counts["planned"] = run.summary()["planned"]
    return {"confirmed": confirmed, **counts, "differing": differing, "examples": examples, "damaged": damaged}


def _first_of_each_kind(env: Env[Any], episode: Episode) -> list[Difference]:
    try:
        found = list(differences(env, episode))
    except OptionError as error:  # its task is not in the data
        return [Difference("observation", 0, episode.task_id, str(error))]
    return list({difference.kind: difference for difference in reversed(found)}.values())
