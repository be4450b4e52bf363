"""Scoring the episodes of a run with rewards."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from arlenvs.core.env import Env
from arlenvs.core.errors import OptionError, unknown
from arlenvs.core.hashing import fingerprint
from arlenvs.core.threads import run_to_end
from arlenvs.rewards import Reward, parse
from arlenvs.rewards.specs import displaced
from arlenvs.rollout.episode import Episode
from arlenvs.rollout.runner import run_concurrently
from arlenvs.runs import parts
from arlenvs.runs.manifest import RewardRecord
from arlenvs.runs.rebuild import rebuilt_envs
from arlenvs.runs.run import Run, as_run
from arlenvs.runs.storage import LineLog, write_json
from arlenvs.runs.writer import locked, writing_to


def score(
    run: Run | str | Path,
    rewards: Any = (),
    *,
    drop: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
    concurrency: int = 32,
) -> Run:
    """Add `rewards` to a run, in place of any with the same names, and remove those named in `drop`.

    Parts that are already stored under the same settings are kept, so the same call resumes.
    """
    run, chosen = as_run(run), parse(rewards)
    for name in set(drop) - run.manifest.rewards.keys():
        raise OptionError(unknown("reward", name, run.manifest.rewards))
    if concurrency < 1:
        raise OptionError(f"concurrency must be at least 1, not {concurrency}.")
    drop = [*drop, *displaced(rewards)]
    if not any(reward.needs_env for reward in chosen):
        return score_with(run.path, chosen, {}, concurrency, drop)
    with rebuilt_envs(run, options) as envs:
        return score_with(run.path, chosen, envs, concurrency, drop)


def score_with(
    folder: Path, rewards: Sequence[Reward], envs: Mapping[str, Env[Any]], concurrency: int, drop: Sequence[str] = ()
) -> Run:
    with locked(folder), writing_to(folder):
        manifest = Run(folder).manifest
        for reward in rewards:
            for env_id in manifest.environments:
                reward.check(envs.get(env_id))
        kept = {name: record for name, record in manifest.rewards.items() if name not in drop}
        records = kept | {reward.name: _record(reward) for reward in rewards}
        write_json(folder / "run.json", manifest.model_copy(update={"rewards": records}).model_dump())
        run = Run(folder)
        try:
            with closing(LineLog(folder / parts.FILE)) as log:
                run_to_end(_score(run, rewards, envs, log, concurrency))
        finally:
            write_json(folder / "summary.json", run.summary())
    return run


def _record(reward: Reward) -> RewardRecord:
    settings = reward.settings()
    return RewardRecord(role=reward.role, id=fingerprint([settings]), settings=settings)


async def _score(
    run: Run, rewards: Sequence[Reward], envs: Mapping[str, Env[Any]], log: LineLog, concurrency: int
) -> None:
    async def work(episode: Episode) -> None:
        for reward in rewards:
            stored = [turn.parts.get(reward.name) for turn in episode.turns]
            is_stored = bool(stored) and None not in stored
            if reward.may_change or not is_stored:
                part = await reward.part(episode, envs.get(episode.env))
                if not is_stored or part.values != stored:
                    log.append(parts.line_of(episode, reward.name, run.manifest.rewards[reward.name].id, part))

    try:
        await run_concurrently(run.episodes(), work, concurrency)
    finally:
        for reward in rewards:
            await reward.aclose()
