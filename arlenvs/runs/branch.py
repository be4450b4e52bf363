"""Going back to turns of recorded episodes and playing on from each several times, and the values that this gives."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from arlenvs._support.hashing import fingerprint, stable_hash
from arlenvs._support.settings import check_counts
from arlenvs._support.threads import run_to_end
from arlenvs.chat.departures import departures
from arlenvs.chat.protocol import shipped
from arlenvs.core.types import Episode
from arlenvs.datasets.writing import write_table
from arlenvs.errors import DataError, OptionError
from arlenvs.policies.base import Policy
from arlenvs.policies.named import PolicyLike, as_policy, reference_of
from arlenvs.rollout.executor import Assignment, Executor
from arlenvs.rollout.rollout import Driver
from arlenvs.rollout.spec import EnvSpec, Job
from arlenvs.runs.manifest import EnvRecord, Manifest
from arlenvs.runs.playing import live_run, open_workers, run_folder
from arlenvs.runs.rebuild import check_as_recorded, recorded_specs
from arlenvs.runs.run import Run, as_run
from arlenvs.runs.storage import scratch_database
from arlenvs.runs.writer import RunWriter

# A continuation's sample number holds its origin and turn, so that it stays the same when k is raised.
_MOST_CONTINUATIONS = 1000
_VALUE_COLUMNS = {"env": str, "task_id": str, "sample": int, "turn": int, "continuations": int, "value": float}


class _Points(NamedTuple):
    """The turns of a recorded run that are gone back to."""

    run: Run
    turns: Sequence[int] | None
    per_episode: int | None
    seed: int

    def each(self) -> Iterator[tuple[Episode, int]]:
        for episode in self.run.episodes():
            count = len(episode.turns)
            allowed = {turn % count for turn in self.turns if -count <= turn < count} if self.turns else range(count)
            shuffled = sorted(allowed, key=partial(stable_hash, self.seed, episode.task_id, episode.sample))
            yield from ((episode, turn) for turn in sorted(shuffled[: self.per_episode]))


def branch(
    run: Run | str | Path,
    policy: PolicyLike,
    *,
    k: int = 4,
    turns: Sequence[int] | None = None,
    per_episode: int | None = None,
    out: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    protocol: str | Path | None = None,
    seed: int = 0,
    concurrency: int = 32,
    progress: bool = True,
    workers: int | None = None,
    ray: str | None = None,
    keep_going: bool = False,
) -> Run:
    """Play continuations from before each turn of each episode, into a new run with `values.jsonl`.

    Args:
        run: The recorded run, or its folder.
        policy: Who plays the continuations, as for `evaluate`.
        k: Continuations from each turn, at most 1,000. A higher one extends the new run.
        turns: Go back only to these turns: 0 is the first, and -1 the last.
        per_episode: Go back only to this many turns of each episode, which the seed chooses.
        out: The new run's folder. By default it is a temporary one.
        options: Where data or a service is now.
        protocol: The run's protocol file, if it was your own.
        seed: As for `evaluate`, and so are `concurrency`, `progress`, `workers`, `ray` and `keep_going`.

    Returns:
        The new run.

    Raises:
        OptionError: An argument is wrong, or `run` is itself a run of branches.
        DataError: An episode or an environment is not as it was recorded.
        BackendError: A backend fails for every episode. What has finished is kept.
    """
    check_counts(k=k, per_episode=per_episode, concurrency=concurrency, workers=workers)
    origin = as_run(run)
    player = as_policy(policy)
    was = origin.manifest
    if k > _MOST_CONTINUATIONS:
        raise OptionError(f"k is at most {_MOST_CONTINUATIONS}, not {k}.")
    if was.branched_from:
        raise OptionError(f"{origin.path} is itself a run of branches. Branch from the run that it came from.")
    if isinstance(player, Driver) or any("agent" in record.policy for record in was.environments.values()):
        raise OptionError(
            "An agent keeps its own history, which cannot be taken back to a turn, so it has no branches."
        )
    if protocol is None and was.protocol not in shipped():
        raise DataError(f"{origin.path} used the protocol {was.protocol}. Give its file with --protocol.")
    points = _Points(origin, turns=turns, per_episode=per_episode, seed=seed)
    counts = Counter(episode.env for episode, _ in points.each())
    if not counts:
        raise DataError(f"{origin.path} has no finished episode with such a turn.")
    with recorded_specs(origin, options, protocol=protocol or was.protocol) as specs:
        manifest = Manifest.new(
            policy=player.name,
            protocol=was.protocol,
            seed=seed,
            samples=k,
            environments={
                env_id: _record(origin, specs[env_id], player, episodes=n * k) for env_id, n in counts.items()
            },
            branched_from={
                "run": fingerprint([was.created, was.policy, was.seed]),
                "policy": was.policy,
                "turns": turns and sorted(turns),
                "per_episode": per_episode,
            },
        )
        assignment = Assignment(
            [specs[env_id] for env_id in counts],
            player,
            policy_reference=reference_of(policy),
            concurrency=concurrency,
            keep_going=keep_going,
            finds_dead_ends=True,
        )
        with open_workers(workers, ray) as pool:
            folder = run_folder(out)
            run_to_end(_play(points, pool.executor(assignment), folder, manifest=manifest, progress=progress))
    with closing(Values([Run(folder)])) as values:
        write_table(folder / "values.jsonl", values.rows(), _VALUE_COLUMNS, overwrite=True)
    return Run(folder)


def _record(origin: Run, spec: EnvSpec, policy: Policy, *, episodes: int) -> EnvRecord:
    recorded = origin.manifest.environments[spec.source.id]
    remedy = "Use the run's protocol, template and release."
    check_as_recorded(origin, spec.source.id, was=recorded.chat, now=spec.chat.settings(), remedy=remedy)
    settings = policy.settings(spec.chat)
    return recorded.model_copy(
        update={
            "policy": settings,
            "services": spec.env._service_facts(),
            "departures": departures(spec.chat, settings),
            "episodes": episodes,
            "grader": spec.env.grader_version,
            "earlier_graders": {},
        }
    )


async def _play(points: _Points, executor: Executor, folder: Path, *, manifest: Manifest, progress: bool) -> None:
    async with executor, live_run(folder, manifest, executor, progress) as writer:
        async for result in executor.results(_unfinished_jobs(points, executor.assignment.specs, writer)):
            writer.add(result)


def _unfinished_jobs(points: _Points, specs: Sequence[EnvSpec], writer: RunWriter) -> Iterator[Job]:
    spec_of = {spec.source.id: spec for spec in specs}
    for episode, turn in points.each():
        job = Job(spec_of[episode.env], episode.task_id, seed=points.seed, recorded=episode, turn=turn)
        first = (episode.sample * job.spec.env.max_turns + turn) * _MOST_CONTINUATIONS
        yield from writer.missing(job, range(first, first + writer.manifest.samples))


class Values:
    """The mean score of the continuations from each state. A state is a task and the commands so far."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._table = scratch_database(
            "create table ends (state, env, task_id, sample, turn, score); create index by_state on ends (state)"
        )
        rows = (
            (_state(run, e, e.branch["turn"]), e.env, e.task_id, e.branch["sample"], e.branch["turn"], e.score)
            for run in runs
            if run.manifest.branched_from
            for e in run.episodes()
            if e.branch
        )
        self._table.executemany("insert into ends values (?, ?, ?, ?, ?, ?)", rows)

    def before(self, run: Run, episode: Episode, turn: int) -> float | None:
        """The value before `turn`. After the last turn it is the episode's own score."""
        if turn == len(episode.turns):
            return episode.score
        found = self._table.execute("select avg(score) from ends where state = ?", (_state(run, episode, turn),))
        return found.fetchone()[0]  # type: ignore[no-any-return]

    def rows(self) -> Iterator[dict[str, Any]]:
        """One for each turn that was gone back to."""
        point = "env, task_id, sample, turn"
        columns = f"{point}, count(*) as continuations, avg(score) as value"
        found = self._table.execute(f"select {columns} from ends group by {point} order by {point}")
        names = [column[0] for column in found.description]
        return (dict(zip(names, row, strict=True)) for row in found)

    def close(self) -> None:
        self._table.close()


def _state(run: Run, episode: Episode, turn: int) -> int:
    return stable_hash(task_key(run, episode), [past.command for past in episode.turns[:turn]])


def task_key(run: Run, episode: Episode) -> int:
    """Equal for the same task in any run. An id alone is not enough: other data or options reuse it."""
    record = run.manifest.environments[episode.env]
    return stable_hash(episode.env, record.fingerprint, record.options, episode.task_id)
