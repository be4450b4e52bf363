"""The `Engine` on Ray."""

import asyncio
import shutil
import threading
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import ray

from arlenvs._support.cluster import connected
from arlenvs.rollout.executor import Executor
from arlenvs.rollout.ray_executor import ray_workers
from arlenvs.rollout.spec import EnvSpec
from arlenvs.rollout.tokens import ChatTokenizer
from arlenvs_train.cluster.fleet import Fleet
from arlenvs_train.cluster.placement import Placement
from arlenvs_train.cluster.ranks import RankGroup
from arlenvs_train.cluster.remote_sampler import RemoteSampler
from arlenvs_train.config.recipe import Learning, Recipe
from arlenvs_train.engine import Engine, learner_options
from arlenvs_train.groups import GroupStream, PlayedGroup, play_group
from arlenvs_train.learner.local import Learners
from arlenvs_train.tasks import GroupTask, TaskSource

T = TypeVar("T")


@contextmanager
def ranks_on_ray(settings: Learning, folder: Path) -> Iterator[tuple[RankGroup, Placement, Path]]:
    """Also gives a scratch folder that every node can reach."""
    assert settings.ray
    scratch = folder.absolute() / ".scratch"
    with ExitStack() as opened:
        scratch.mkdir(exist_ok=True)
        opened.callback(shutil.rmtree, scratch, ignore_errors=True)
        opened.enter_context(connected(settings.ray.address))
        placement = Placement(settings)
        opened.enter_context(placement.reserved())
        group = RankGroup(settings.ray.ranks, placement, scratch)
        for rank in group.ranks:
            opened.callback(ray.kill, rank)
        yield group, placement, scratch


class OnRay(Engine):
    """Everything that it starts is put on `opened`, which ends it."""

    def __init__(
        self, recipe: Recipe, tokenizer: ChatTokenizer, specs: Sequence[EnvSpec], *, folder: Path, opened: ExitStack
    ) -> None:
        super().__init__(recipe, tokenizer, specs)
        assert recipe.ray
        ranks, placement, scratch = opened.enter_context(ranks_on_ray(recipe, folder))
        policy = ranks.add(recipe, **learner_options(recipe))
        critic = ranks.add(recipe, is_critic=True) if recipe.critic else None
        is_judge_trained = recipe.judge and recipe.judge.trained
        judge = ranks.add(recipe.of_judge(), **learner_options(recipe.of_judge())) if is_judge_trained else None
        self.learners = Learners(policy, critic, judge)
        if placement.shares_gpus:  # vLLM measures the free memory, so the learners take their own first
            ranks.wait_until_loaded()
        placed = recipe.model_copy(update={"device": "cuda" if placement.on_gpus else "cpu"})
        places = [placement.engine(number) for number in range(recipe.ray.engines)]
        self._fleets = [Fleet(placed, places, policy, scratch, shares_gpus=placement.shares_gpus)]
        if recipe.judge and recipe.judge.is_local:
            self._fleets += [Fleet(placed.of_judge(), [placement.judge()], judge, scratch / "judge", shares_gpus=False)]
            self.judge_sampler = self._fleets[1].sampler
        servers = [(fleet, server) for fleet in self._fleets for server in fleet.servers]
        for _, server in servers:
            opened.callback(ray.kill, server)
        self.workers = opened.enter_context(ray_workers(recipe.ray.workers, recipe.ray.address))
        ranks.wait_until_loaded()
        for fleet in self._fleets:
            fleet.wait_until_ready()
        self.sampler = self._fleets[0].sampler
        # Groups go on while the learner works, so they have an event loop of their own.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        opened.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        self._playing = AsyncExitStack()
        opened.callback(lambda: self.wait(self._playing.aclose()))
        self._groups_in_play = {self._executor_on(server): 0 for server in self._fleets[0].servers}
        self._stream: GroupStream | None = None
        for fleet, server in servers:
            opened.callback(asyncio.run_coroutine_threadsafe(fleet.watch(server), self._loop).cancel)

    def play(self, tasks: TaskSource, count: int, step: int) -> list[PlayedGroup]:
        if self._stream is None:
            self._stream = GroupStream(
                lambda step: self._play_group(tasks, tasks.draw(step)),
                staleness=self.recipe.staleness,
                last_step=self.recipe.steps,
            )
            self._playing.push_async_callback(self._stream.close)
        return self.wait(self._stream.take(count, step))

    def sleep(self) -> None:
        for fleet in self._fleets:
            fleet.sleep()

    def publish(self, version: int) -> None:
        for fleet in self._fleets:
            fleet.publish(version)

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _executor_on(self, server: Any) -> Executor:
        """Each server has its own, so that a group stays on one: its episodes begin with the same prompt."""
        sampler = RemoteSampler([server], self.sampler.context_length)
        executor = self.training_executor(sampler, among=len(self._fleets[0].servers))
        return self.wait(self._playing.enter_async_context(executor))

    async def _play_group(self, tasks: TaskSource, task: GroupTask) -> PlayedGroup:
        executor = min(self._groups_in_play, key=self._groups_in_play.__getitem__)
        self._groups_in_play[executor] += 1
        try:
            return await play_group(executor, task, tasks.jobs(task))
        finally:
            self._groups_in_play[executor] -= 1
