"""An `Executor` turns jobs into episodes, many at once. This file has the rule for faults, wherever jobs run.

1. A `BackendError` says nothing about the model. The job is tried `retries` more times, and then fails unscored.
2. A `FatalBackendError` would meet every job, so it stops all of them. So do many failed jobs in a row.
3. A policy's own exception stops all jobs too. With `keep_going`, it fails that one job instead.
"""

import asyncio
import gc
import logging
import traceback
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple, Self

from arlenvs.core.types import Episode
from arlenvs.errors import BackendError, FatalBackendError
from arlenvs.policies.base import Policy
from arlenvs.rewards.base import Part, with_parts
from arlenvs.rollout.rollout import Rollout
from arlenvs.rollout.spec import EnvSpec, Job
from arlenvs.rollout.tree import Tree, play_tree

# With this many failed jobs in a row beyond those in play, the backend is gone and the rest would only wait.
_FAILURES_IN_A_ROW = 50
_OBJECTS_PER_COLLECTION = 50_000
_OBJECTS_PER_EPISODE = 100
# Episodes that all start together stay in step, and each waits for the work of all the others in every turn.
_STARTS_AT_A_TIME = 32
_KEEP_GOING = "The policy raised this. With --keep-going (keep_going=True), only that episode ends, as an error."
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Assignment:
    """What all the jobs of one executor share. A worker is sent it once."""

    specs: Sequence[EnvSpec]
    policy: Policy | None = None  # None where the jobs are only scored
    policy_reference: str | None = None  # its `module:name`, by which a worker can load its own copy
    concurrency: int = 32  # episodes at a time, over all workers
    retries: int = 0
    keep_going: bool = False
    tokens: bool = False  # whether a worker's copy of the policy is to give ids
    finds_dead_ends: bool = False  # whether a solver looks at each episode that ran out of turns


class Result(NamedTuple):
    """What came of a job."""

    job: Job
    episode: Episode | None  # None if the job failed
    failures: list[Episode]  # a record of each try that ended in an error
    parts: dict[str, Part]  # the rewards that were worked out, by name
    leaves: tuple[Episode, ...] = ()  # all the episodes of a tree, of which `episode` is the first


class Executor(ABC):
    """Plays jobs on one event loop. Use it in `async with`, which ends what is still in play.

    A subclass writes `run`, and holds one of `_slots` while the job is in play. Callers await `run` for single jobs,
    or go through `results` for a long stream of them.
    """

    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self._slots = asyncio.Semaphore(assignment.concurrency)
        self._submitted: set[asyncio.Task[Result]] = set()
        self._ended: asyncio.Queue[asyncio.Task[Result]] = asyncio.Queue()

    @abstractmethod
    async def run(self, job: Job) -> Result:
        """Do one job, as soon as fewer than `concurrency` episodes are in play."""

    @property
    def in_play(self) -> int:
        """How many submitted jobs have not been handed back yet."""
        return len(self._submitted)

    def submit(self, job: Job) -> None:
        """Start a job whose result `results` will give."""
        task = asyncio.create_task(self.run(job))
        task.add_done_callback(self._ended.put_nowait)
        self._submitted.add(task)

    async def results(self, jobs: Iterable[Job]) -> AsyncIterator[Result]:
        """The result of each job as it ends. A job is drawn only when there is room, so there may be millions."""
        waiting = iter(jobs)
        failed_in_a_row = 0
        while True:
            for count, job in enumerate(islice(waiting, self.assignment.concurrency - self.in_play), 1):
                self.submit(job)
                if count % _STARTS_AT_A_TIME == 0:
                    await asyncio.sleep(0)
            if not self.in_play:
                return
            task = await self._ended.get()
            self._submitted.remove(task)
            result = task.result()
            yield result
            failed_in_a_row = 0 if result.episode else failed_in_a_row + 1
            if failed_in_a_row >= self.assignment.concurrency + _FAILURES_IN_A_ROW:
                last = without_traceback(result.failures[-1])
                raise BackendError(f"Stopped after {failed_in_a_row} errors in a row. The last: {last}")

    async def __aenter__(self) -> Self:
        # Objects that live for one request outlast the default threshold, and set off long full collections.
        self._thresholds = gc.get_threshold()
        first, *others = self._thresholds
        objects = max(first, _OBJECTS_PER_COLLECTION, _OBJECTS_PER_EPISODE * self.assignment.concurrency)
        gc.set_threshold(first and objects, *others)
        return self

    async def __aexit__(self, *error: object) -> None:
        gc.set_threshold(*self._thresholds)
        for task in self._submitted:
            task.cancel()
        await asyncio.gather(*self._submitted, return_exceptions=True)


class LocalExecutor(Executor):
    """Plays each job as an asyncio task of this process. Each Ray worker has one of these too."""

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._last_branch: tuple[object, asyncio.Future[Rollout]] | None = None

    async def run(self, job: Job) -> Result:
        """Play the job unless it is only to be scored, and score it if it asks for that."""
        if job.tree:
            return await self._run_tree(job, job.tree)
        result = Result(job, job.recorded, failures=[], parts={})
        if job.recorded is None or job.turn is not None:
            async with self._slots:
                result = await self._tried(self._play, result)
        # Scoring holds no slot, so that its timing cannot change which episodes a sampler finds waiting together.
        return await self._tried(self._score, result) if result.episode and job.score else result

    async def __aexit__(self, *error: object) -> None:
        await super().__aexit__(*error)
        for holder in (self.assignment.policy, *(reward for spec in self.assignment.specs for reward in spec.rewards)):
            if holder is not None:
                await holder.aclose()

    async def _tried(self, work: Callable[[Result], Awaitable[Episode]], result: Result) -> Result:
        """`result` with the episode that `work` gives, by the rule for faults."""
        job = result.job
        for _ in range(1 + self.assignment.retries):
            try:
                return result._replace(episode=await work(result))
            except FatalBackendError:
                raise
            except BackendError as error:
                result.failures.append(error.episode or failure_of(job, str(error)))
                _log.info("%s, sample %d, ended in an error: %r", job.task_id, job.sample, str(error))
        return result._replace(episode=None)

    async def _play(self, result: Result) -> Episode:
        job = result.job
        assert self.assignment.policy is not None
        if job.branch_point:
            rollout = (await self._branch_point(job)).fork(seed=job.seed, sample=job.sample)
        else:
            rollout = _new_rollout(job, job.sample)
        try:
            episode = await rollout.play(self.assignment.policy)
        except (Exception, asyncio.CancelledError) as error:
            if is_cancelled() or isinstance(error, BackendError) or not rollout.is_policys_turn:
                raise
            if not self.assignment.keep_going:
                # A batch shares one exception. The trainer, which has retries, has no such flag.
                if not self.assignment.retries and _KEEP_GOING not in getattr(error, "__notes__", ()):
                    error.add_note(_KEEP_GOING)
                raise
            fault = BackendError(f"The policy raised {error!r:.500}")
            fault.episode = rollout.episode("error", f"{fault}\n\n{traceback.format_exc()}")
            raise fault from None
        return await rollout.with_dead_end(episode) if self.assignment.finds_dead_ends else episode

    async def _run_tree(self, job: Job, tree: Tree) -> Result:
        """A tree holds one slot, and a fault in any of its episodes has all of it played again."""
        leaves: list[Episode] = []

        async def play(_: Result) -> Episode:
            assert self.assignment.policy is not None
            leaves[:] = await play_tree(
                tree, partial(_new_rollout, job), self.assignment.policy, first_sample=job.sample
            )
            return leaves[0]

        async with self._slots:
            result = await self._tried(play, Result(job, None, failures=[], parts={}))
        if result.episode and job.score:
            scoring = (self._tried(self._score, result._replace(episode=leaf, parts={})) for leaf in leaves)
            leaves[:] = [scored.episode for scored in await asyncio.gather(*scoring) if scored.episode]
        is_whole = len(leaves) == tree.size
        return result._replace(episode=leaves[0], leaves=tuple(leaves)) if is_whole else result._replace(episode=None)

    async def _branch_point(self, job: Job) -> Rollout:
        """The continuations of one point come one after another, and all fork the very same state."""
        if not self._last_branch or self._last_branch[0] != job.branch_point:
            self._last_branch = (job.branch_point, asyncio.ensure_future(_retraced(job)))
        return await self._last_branch[1]

    async def _score(self, result: Result) -> Episode:
        """Work out each reward that the episode lacks, or whose value may have changed."""
        job, episode, parts = result.job, result.episode, result.parts
        assert episode is not None
        for reward in job.spec.rewards:
            is_stored = bool(episode.turns) and all(reward.name in turn.parts for turn in episode.turns)
            if reward.name not in parts and (reward.may_change or not is_stored):
                part = await reward.part(episode, job.spec.env_for_rewards)
                # A run can show a reward as missing, but a fresh episode is scored to be trained on.
                if part.values is None and job.recorded is None:
                    raise BackendError(f"The reward {reward.name} gave no verdict on {episode.task_id}.")
                parts[reward.name] = part
        roles = {reward.name: reward.role for reward in job.spec.rewards if reward.name in parts}
        return with_parts(episode, roles, {name: part.values for name, part in parts.items()})


class Workers:
    """Where jobs are played: in this process, unless a subclass says otherwise."""

    def executor(self, assignment: Assignment) -> Executor:
        """An executor for these specs and this policy. Several may be in use at once."""
        return LocalExecutor(assignment)


def is_cancelled() -> bool:
    """Whether this task was cancelled. A `CancelledError` may also come from one that it awaited."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def failure_of(job: Job, error: str) -> Episode:
    """The record of a try that failed outside any rollout, and so has no turns."""
    return Episode(
        job.spec.source.id,
        job.task_id,
        job.sample,
        success=None,
        score=None,
        stop_reason="error",
        turns=[],
        error=error,
    )


def without_traceback(failure: Episode) -> str:
    """The error of a failed episode, for a message. The record of a policy's exception goes on with its traceback."""
    return str(failure.error).partition("\n\nTraceback")[0].partition("\n\n  + Exception Group")[0]


def _new_rollout(job: Job, sample: int) -> Rollout:
    task = job.spec.env.choose_task({"task": job.task_id})
    return Rollout(job.spec.chat.fork(), task, seed=job.seed, sample=sample, step=job.step)


async def _retraced(job: Job) -> Rollout:
    assert job.recorded is not None
    assert job.turn is not None
    task = job.spec.env.choose_task({"task": job.task_id})
    with closing(Rollout(job.spec.chat.fork(), task, sample=job.recorded.sample)) as rollout:
        await rollout.retrace(job.recorded, job.turn)
    return rollout
