"""Groups that are played ahead of the step that will train on them."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from arlenvs_train.rollouts import Order, Played


class Stream:
    """Keeps `staleness` steps of groups in play, and hands them over in the order in which they began.

    Taking whichever ends first would starve the slow groups, which are the hard tasks.
    """

    def __init__(
        self,
        play: Callable[[Order], Coroutine[Any, Any, Played]],
        next_order: Callable[[list[int], int], Order],
        staleness: int,
        last_step: int,
    ) -> None:
        self._play, self._next_order, self._staleness, self._last_step = play, next_order, staleness, last_step
        self._begun: deque[asyncio.Task[Played]] = deque()
        self._ordered: list[int] = []  # as `drawn`, with the groups in play
        self._used: dict[int, int] = {}  # groups, by step

    async def take(self, count: int, drawn: list[int], step: int) -> list[Played]:
        """`count` groups, and any that were too old among them. `drawn` moves on only by what is handed over."""
        self._ordered = self._ordered or list(drawn)
        self._used = {step - 1: self._used.get(step - 1, 0), step: self._used.get(step, 0) + count}
        ahead = min(self._staleness, self._last_step - step) * max(self._used[step - 1], count)  # a filter uses more
        taken: list[Played] = []
        while count:
            while len(self._begun) < count + ahead:
                self._begun.append(asyncio.create_task(self._play(self._next_order(self._ordered, step))))
            played = await self._begun.popleft()
            drawn[played.order.entry] += 1
            replies = (turn.reply for episode in played.group for turn in episode.turns)
            oldest = min((version for reply in replies for version in (reply.policy_versions or ())[:1]), default=step)
            is_stale = step - 1 - oldest > self._staleness
            taken.append(played._replace(is_stale=is_stale))
            count -= not is_stale
        return taken

    async def close(self) -> None:
        for task in self._begun:
            task.cancel()
        await asyncio.gather(*self._begun, return_exceptions=True)
