"""Scoring the episodes of a run with rewards."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from arlenvs._support.files import locked, write_json, writing_to
from arlenvs._support.hashing import fingerprint
from arlenvs._support.settings import check_counts
from arlenvs._support.threads import run_to_end
from arlenvs.errors import BackendError, OptionError, unknown
from arlenvs.rewards.specs import RewardsLike, displaced, parse
from arlenvs.rollout.executor import Assignment, Executor
from arlenvs.rollout.spec import EnvSource, EnvSpec, Job
from arlenvs.runs.manifest import RewardRecord
from arlenvs.runs.playing import open_workers
from arlenvs.runs.rebuild import recorded_specs
from arlenvs.runs.run import Run, as_run
from arlenvs.runs.storage import LineLog


def score(
    run: Run | str | Path,
    rewards: RewardsLike = (),
    *,
    drop: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
    concurrency: int = 32,
    workers: int | None = None,
    ray: str | None = None,
) -> Run:
    """Add rewards to a run. Parts that are stored under the same settings are kept, so the same call resumes.

    Args:
        run: A run or its folder.
        rewards: In any form that `rewards.parse` takes. Each replaces any of the same name.
        drop: The names of rewards to remove.
        options: Where data or a service is now, for a reward that builds the environment again.
        concurrency: Episodes at a time, over all workers together.
        workers: Score in this many processes, on Ray.
        ray: The address of a Ray cluster to score on.

    Returns:
        The run, with its new rewards. Its success and score stay as they are.

    Raises:
        OptionError: A reward is unknown, raised an exception or cannot serve an environment.
        DataError: The folder cannot be read or written, or an environment is not as it was recorded.
        BackendError: A judge or another backend failed. What has been scored is kept.
    """
    check_counts(concurrency=concurrency, workers=workers)
    run = as_run(run)
    parsed = parse(rewards)
    if absent := set(drop) - run.manifest.rewards.keys():
        raise OptionError(unknown("reward", absent.pop(), run.manifest.rewards))
    with ExitStack() as opened:
        if any(reward.needs_env for reward in parsed):
            specs = list(opened.enter_context(recorded_specs(run, options, rewards=parsed)).values())
        else:
            specs = [EnvSpec(EnvSource(env_id), rewards=parsed) for env_id in run.manifest.environments]
        for spec in specs:
            for reward in parsed:
                reward.check(spec.env_for_rewards)
        pool = opened.enter_context(open_workers(workers, ray))
        score_run(
            run.path, pool.executor(Assignment(specs, concurrency=concurrency)), drop=[*drop, *displaced(rewards)]
        )
    return Run(run.path)


def score_run(folder: Path, executor: Executor, *, drop: Sequence[str]) -> None:
    """Score the run in `folder` with the rewards of the executor's specs, and remove those named in `drop`."""
    run_to_end(_score_run(folder, executor, drop))


async def _score_run(folder: Path, executor: Executor, drop: Sequence[str]) -> None:
    specs = {spec.source.id: spec for spec in executor.assignment.specs}
    async with executor:
        with writing_to(folder), locked(folder), closing(LineLog(folder / "rewards.jsonl")) as log:
            manifest = Run(folder).manifest
            records = {name: record for name, record in manifest.rewards.items() if name not in drop}
            for reward in executor.assignment.specs[0].rewards:
                settings = reward.settings()
                records[reward.name] = RewardRecord(role=reward.role, id=fingerprint([settings]), settings=settings)
            write_json(folder / "run.json", manifest.model_copy(update={"rewards": records}).model_dump())
            run = Run(folder)
            jobs = (Job(specs[e.env], e.task_id, e.sample, recorded=e, score=True) for e in run.episodes())
            try:
                async for job, episode, failures, parts, _ in executor.results(jobs):
                    assert job.recorded is not None
                    for name, part in parts.items():
                        stored = [turn.parts.get(name) for turn in job.recorded.turns]
                        if not stored or part.values != stored:
                            which = {"env": job.recorded.env, "task_id": job.task_id, "sample": job.sample}
                            found = {"values": part.values, "counts": dict(part.counts)}
                            log.append(which | {"name": name, "id": records[name].id} | found)
                    if episode is None:  # there is no log of errors to hold it, so it ends the scoring
                        raise BackendError(failures[-1].error)
            finally:
                write_json(folder / "summary.json", run.summary())
