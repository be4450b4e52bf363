"""Playing groups of episodes: for the present step, or ahead of the step that will train on them."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple

from arlenvs import Episode, Reply
from arlenvs.rollout.executor import Executor
from arlenvs.rollout.spec import Job
from arlenvs_train.algorithms import Group
from arlenvs_train.tasks import GroupTask


class PlayedGroup(NamedTuple):
    """What came of one task's jobs."""

    task: GroupTask
    episodes: Group  # empty if one of them failed every try
    errors: list[str]
    is_stale: bool = False  # too old to train on
    is_rejected: bool = False  # its task is a variant that failed its trial


def replies_of(episode: Episode) -> list[Reply]:
    """All that the model wrote in an episode."""
    return [call.reply for call in episode.model_calls] if episode.agent else [turn.reply for turn in episode.turns]


async def play_group(executor: Executor, task: GroupTask, jobs: Sequence[Job]) -> PlayedGroup:
    """A group with a failed episode is dropped whole, since faults meet long episodes and would bias the rest."""
    results = await asyncio.gather(*map(executor.run, jobs))
    episodes = [episode for result in results for episode in result.leaves or [result.episode] if episode]
    errors = [str(failure.error) for result in results for failure in result.failures]
    return PlayedGroup(task, episodes if all(result.episode for result in results) else [], errors)


class GroupStream:
    """Keeps `staleness` steps of groups in play, and hands them over in the order in which they began.

    Taking whichever ends first would starve the slow groups, which are the hard tasks.
    """

    def __init__(
        self, play_next: Callable[[int], Coroutine[Any, Any, PlayedGroup]], *, staleness: int, last_step: int
    ) -> None:
        """`play_next(step)` draws a task at once, and gives the coroutine that plays its group."""
        self._play_next = play_next
        self._staleness = staleness
        self._last_step = last_step
        self._begun: deque[asyncio.Task[PlayedGroup]] = deque()
        self._used: dict[int, int] = {}  # groups, by step

    async def take(self, count: int, step: int) -> list[PlayedGroup]:
        """`count` groups, and any that were too old among them."""
        self._used = {step - 1: self._used.get(step - 1, 0), step: self._used.get(step, 0) + count}
        ahead = min(self._staleness, self._last_step - step) * max(self._used[step - 1], count)  # a filter uses more
        taken: list[PlayedGroup] = []
        while count:
            while len(self._begun) < count + ahead:
                self._begun.append(asyncio.create_task(self._play_next(step)))
            played = await self._begun.popleft()
            replies = (reply for episode in played.episodes for reply in replies_of(episode))
            oldest = min((version for reply in replies for version in (reply.policy_versions or ())[:1]), default=step)
            is_stale = step - 1 - oldest > self._staleness
            taken.append(played._replace(is_stale=is_stale))
            count -= not is_stale
        return taken

    async def close(self) -> None:
        """End the groups that are still in play."""
        for task in self._begun:
            task.cancel()
        await asyncio.gather(*self._begun, return_exceptions=True)
