"""The executor on Ray, as the driver sees it. `ray_worker.py` is the other end. Importing this loads Ray.

Jobs go to the least busy worker in batches, and results come back in batches. The driver alone knows which jobs are
unfinished, so those of a worker that dies are played again, and none is counted twice.
"""

import asyncio
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, islice
from typing import Any, Self
from uuid import uuid4

from arlenvs._support.cluster import connected, last_line, places, ray
from arlenvs._support.progress import logged_if_slow
from arlenvs.errors import FatalBackendError, OptionError
from arlenvs.rollout.executor import Assignment, Executor, Result, Workers, failure_of
from arlenvs.rollout.ray_worker import Parcel, RestartedError, Worker
from arlenvs.rollout.spec import Job

# A job that has seen two workers die may be the cause. With each further death, this many times fewer such jobs go
# together, until it has been tried twice alone.
_NARROWING = 4
_REOPENINGS = 30
_REOPEN_SECONDS = 2
_log = logging.getLogger(__name__)


@contextmanager
def ray_workers(number: int | None, address: str | None) -> Iterator["RayWorkers"]:
    """Start this many workers, by default one for each CPU, on the cluster at `address` or else on this machine."""
    with connected(address), ExitStack() as running:
        number = number or max(int(ray.cluster_resources().get("CPU", 0)), 1)
        worker: Any = ray.remote(max_restarts=-1, enable_task_events=False)(Worker)
        actors = [worker.options(**place).remote() for place in islice(places(), number)]
        for actor in actors:
            running.callback(ray.kill, actor)
        try:
            with logged_if_slow(f"Starting {number} workers"):
                ray.get([actor.__ray_ready__.remote() for actor in actors])
        except ray.exceptions.RayError as error:
            raise OptionError(
                f"A worker could not start: {last_line(error)}\nEvery node needs the same packages as this one."
            ) from None
        _log.info("%d workers are up.", number)
        yield RayWorkers(actors)


class RayWorkers(Workers):
    """Worker processes. Ray restarts one that dies, on another node if its own is gone."""

    def __init__(self, actors: list[Any]) -> None:
        self._actors = actors

    def executor(self, assignment: Assignment) -> Executor:
        """Raises `OptionError` if the policy, a reward or an environment cannot be sent."""
        return RayExecutor(assignment, self._actors)


class RayExecutor(Executor):
    """Entering it waits until every worker has built the environments and found them equal to the driver's."""

    def __init__(self, assignment: Assignment, actors: list[Any]) -> None:
        super().__init__(assignment)
        parcel = ray.put(Parcel.pack(assignment))
        self._channels = [_Channel(actor, parcel) for actor in actors[: assignment.concurrency]]
        if len(actors) > assignment.concurrency:
            idle = len(actors) - assignment.concurrency
            warnings.warn(f"{idle} of {len(actors)} workers will be idle. Raise --concurrency.", stacklevel=1)
        self._last_branch: tuple[object, _Channel] | None = None
        sizes = [assignment.concurrency] * 2
        while sizes[-2] > 1:
            sizes.append(max(sizes[-1] // _NARROWING, 1))
        self._rounds = list(map(asyncio.Semaphore, sizes))

    async def __aenter__(self) -> Self:
        opening = [asyncio.create_task(channel.open()) for channel in self._channels]
        try:
            with logged_if_slow("Loading the environments on the workers"):
                await asyncio.gather(*opening)
        finally:
            for task in opening:
                task.cancel()
        self._serving = [asyncio.create_task(channel.serve()) for channel in self._channels]
        return await super().__aenter__()

    async def __aexit__(self, *error: object) -> None:
        await super().__aexit__(*error)
        for task in self._serving:
            task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)
        await asyncio.wait([asyncio.ensure_future(channel.close()) for channel in self._channels], timeout=10)

    async def run(self, job: Job) -> Result:
        """Have a worker do the job, and another if that one dies."""
        sent = (self.assignment.specs.index(job.spec), *job[1:])
        async with self._slots:
            for room in self._rounds:
                async with room:
                    if outcome := await self._channel_for(job).ask(sent):
                        return Result(job, *outcome)
        problem = "Its worker died each time that it was played. It may crash the interpreter, or fill the memory."
        return Result(job, None, failures=[failure_of(job, problem)], parts={})

    def _channel_for(self, job: Job) -> "_Channel":
        """The least busy one, except that the continuations of one state stay with the worker that has it."""
        if job.branch_point and self._last_branch and self._last_branch[0] == job.branch_point:
            return self._last_branch[1]
        channel = min(self._channels, key=lambda channel: (not channel.is_open, len(channel.waiting)))
        self._last_branch = (job.branch_point, channel)
        return channel


class _Channel:
    """One executor's jobs on one worker."""

    def __init__(self, actor: Any, parcel: Any) -> None:
        self.waiting: dict[int, asyncio.Future[Any]] = {}  # for the outcome of each job, by its number
        self.is_open = False
        self._actor = actor
        self._parcel = parcel
        self._key = ""  # names this opening, so that nothing from before a restart is taken for new
        self._numbers = count()
        self._unsent: asyncio.Queue[tuple[int, Any]] = asyncio.Queue()
        self._fatal: BaseException | None = None

    def ask(self, job: Any) -> asyncio.Future[Any]:
        """The job's outcome, or None if the worker dies first."""
        if self._fatal:
            raise self._fatal
        number = next(self._numbers)
        self._unsent.put_nowait((number, job))
        self.waiting[number] = asyncio.get_running_loop().create_future()
        return self.waiting[number]

    async def open(self) -> None:
        """Have the worker unpack the parcel. One that is restarting is waited for."""
        for _ in range(_REOPENINGS):
            self._key = uuid4().hex
            try:
                await self._actor.open.remote(self._key, self._parcel)
            except ray.exceptions.RayActorError as error:
                reason = last_line(error)
                _log.info("Waiting for a worker to start again: %s", reason)
                await asyncio.sleep(_REOPEN_SECONDS)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from error
            else:
                self.is_open = True
                return
        raise FatalBackendError(f"A worker died, and could not be started again: {reason}")

    async def serve(self) -> None:
        """Send jobs and receive outcomes, through any number of restarts."""
        try:
            while True:
                await self._until_it_dies()
                _log.info("A worker died. Its %d episodes are played again.", len(self.waiting))
                self.is_open = False
                self._unsent = asyncio.Queue()
                for number in list(self.waiting):
                    self._settle(number, None)
                await self.close()  # it may only have been out of reach
                await self.open()
        except Exception as error:
            self._fatal = error
            for future in self.waiting.values():
                if not future.done():
                    future.set_exception(error)

    async def close(self) -> None:
        """End what the worker still plays for this channel, so that it releases what that holds."""
        await asyncio.gather(self._actor.close.remote(self._key), return_exceptions=True)

    async def _until_it_dies(self) -> None:
        tasks = [asyncio.create_task(self._send()), asyncio.create_task(self._receive())]
        try:
            await asyncio.gather(*tasks)
        except ray.exceptions.RayTaskError as error:
            if not isinstance(error.cause, RestartedError):
                raise error.cause from error
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError, ray.exceptions.ObjectLostError):
            pass
        finally:
            for task in tasks:
                task.cancel()

    async def _send(self) -> None:
        while True:
            batch = [await self._unsent.get()]
            batch += [self._unsent.get_nowait() for _ in range(self._unsent.qsize())]
            await self._actor.start.remote(self._key, batch)

    async def _receive(self) -> None:
        while True:
            outcomes, log_lines = await self._actor.collect.remote(self._key)
            for number, outcome in outcomes:
                self._settle(number, outcome)
            for line in log_lines:
                _log.info("%s", line)

    def _settle(self, number: int, outcome: Any) -> None:
        future = self.waiting.pop(number)
        if not future.done():
            future.set_result(outcome)
