"""Drawing tasks, and playing and scoring their groups."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import arlenvs
from arlenvs import BackendError, Episode, FatalBackendError, Policy
from arlenvs_train.algorithms import Group
from arlenvs_train.recipe import Recipe


class Order(NamedTuple):
    """A group to play."""

    entry: int  # of the recipe's environments
    task_id: str
    step: int
    number: int  # among all the groups of the run


class Played(NamedTuple):
    order: Order
    group: Group  # empty if one of its episodes failed every try
    errors: list[str]
    is_stale: bool = False  # too old to train on


class Environments:
    """The recipe's environments and rewards."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._rewards = recipe, arlenvs.rewards.parse(recipe.rewards)
        self.pools = [
            arlenvs.task_pool(
                e.name, protocol=recipe.protocol, options=e.all_options, chat=e.chat, task_file=e.task_file
            )
            for e in recipe.env
        ]
        for pool in self.pools:
            for reward in self._rewards:
                reward.check(pool.chat.unwrapped)

    def next_order(self, drawn: list[int], step: int) -> Order:
        """The next task of a shuffled pass over one environment. `drawn` counts each one's so far, and is moved on."""
        shares, number = np.array([entry.weight for entry in self._recipe.env]), sum(drawn)
        entry = int(np.argmin((np.array(drawn) + 0.5) / shares))  # whichever is furthest behind its share
        tasks = self.pools[entry].tasks
        epoch, at = divmod(drawn[entry], len(tasks))
        drawn[entry] += 1
        return Order(entry, tasks[int(_shuffled(len(tasks), self._recipe.seed, entry, epoch)[at])].id, step, number)

    async def play_all(self, orders: Sequence[Order], policy: Policy) -> list[Played]:
        slots = asyncio.Semaphore(self._recipe.concurrency)
        try:
            return await asyncio.gather(*(self.play(order, policy, slots) for order in orders))
        finally:
            for reward in self._rewards:
                await reward.aclose()

    async def play(self, order: Order, policy: Policy, slots: asyncio.Semaphore) -> Played:
        chat, recipe, errors = self.pools[order.entry].chat, self._recipe, list[str]()

        async def tried(work: Callable[[], Awaitable[Episode]]) -> Episode | None:
            for _ in range(1 + recipe.retries):
                try:
                    return await work()
                except FatalBackendError:
                    raise
                except BackendError as error:
                    errors.append(str(error))
            return None

        async def member(sample: int) -> Episode | None:
            seeds = {"seed": recipe.seed, "sample": sample, "step": order.step}
            async with slots:
                episode = await tried(partial(arlenvs.run_episode, chat, policy, order.task_id, **seeds))
            scored = partial(arlenvs.rewards.apply, self._rewards, env=chat.unwrapped, strict=True)
            return episode and await tried(partial(scored, episode))

        first = order.number * recipe.group_size
        episodes = await asyncio.gather(*map(member, range(first, first + recipe.group_size)))
        finished = [episode for episode in episodes if episode]
        return Played(order, finished if len(finished) == len(episodes) else [], errors)


@lru_cache(16)
def _shuffled(size: int, *seeds: int) -> NDArray[np.int64]:
    return np.random.default_rng(seeds).permutation(size)
