"""The trainer's stream of groups under a simulated engine and a simulated learner, which only wait."""

import asyncio
import math
import random
import time
from collections.abc import Iterator
from typing import Any

import ray

from arlenvs._support.cluster import connected
from arlenvs.rollout.executor import Assignment, LocalExecutor
from arlenvs.rollout.tokens import ChatTokenizer, Request, Sampled, Sampler, TokenPolicy
from arlenvs_train.batch import batch_of
from arlenvs_train.cluster.remote_sampler import RemoteSampler
from arlenvs_train.config.recipe import Recipe
from arlenvs_train.groups import GroupStream, play_group
from arlenvs_train.tasks import TaskSource, training_specs
from benchmarks.measure import Figure

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_TURN_SECONDS = 0.05  # the median. Delays are log-normal, so one in a hundred takes ten times as long
_LEARNING_SECONDS = 1.5
_STEPS = 12


class _SimulatedEngine(Sampler):
    context_length = 8192

    def __init__(self, reply: tuple[int, ...], seconds: float) -> None:
        self._ids, self._seconds, self.version = reply, seconds, 0

    async def sample(self, request: Request) -> Sampled:
        version = self.version
        await asyncio.sleep(self._seconds * random.Random(request.seed).lognormvariate(0, 1))
        return Sampled(self._ids, (0.0,) * len(self._ids), (version,) * len(self._ids), "stop")

    async def update(self, version: int) -> None:
        self.version = version


class _EngineOnRay(RemoteSampler):
    def __init__(self, reply: tuple[int, ...]) -> None:
        self._actor: Any = ray.remote(max_concurrency=100_000)(_SimulatedEngine).remote(reply, 0)
        super().__init__([self._actor], _SimulatedEngine.context_length)

    async def update(self, version: int) -> None:
        await self._actor.update.remote(version)


_Engine = _SimulatedEngine | _EngineOnRay


def run() -> Iterator[Figure]:
    tokenizer = ChatTokenizer.load(MODEL)
    reply = tuple(tokenizer.tokenizer.encode("<action>up</action>"))
    rates = []
    for staleness in (0, 1, 2):
        engine = _SimulatedEngine(reply, _TURN_SECONDS)
        rates.append(_STEPS / asyncio.run(_train(engine, tokenizer, _STEPS, _LEARNING_SECONDS, staleness=staleness))[0])
    for staleness, rate in enumerate(rates[1:], 1):
        detail = f"{60 * rate:.1f} steps a minute against {60 * rates[0]:.1f}"
        yield Figure(f"simulated: staleness {staleness} over 0", rate / rates[0], detail, at_least=1.5)
    yield from _overhead(_SimulatedEngine(reply, 0), tokenizer, "in one process")
    with connected(None):
        yield from _overhead(_EngineOnRay(reply), tokenizer, "with Ray's call")


def _overhead(engine: _Engine, tokenizer: ChatTokenizer, how: str) -> Iterator[Figure]:
    for episodes in (64, 512, 4096):
        steps = math.ceil(1024 / episodes)
        seconds, turns = asyncio.run(_train(engine, tokenizer, steps, 0, groups=episodes // 8, concurrency=episodes))
        name = f"our own work at {episodes:,} episodes, {how}"
        yield Figure(name, 1e6 * seconds / turns, "from reset to rows", unit=" µs a turn")


async def _train(
    engine: _Engine, tokenizer: ChatTokenizer, steps: int, learning_seconds: float, **more: Any
) -> tuple[float, int]:
    env = {"name": "sokoban", "data": "builtin", "options": {"max_turns": 15}}
    recipe = Recipe.parse({"model": MODEL, "env": env, "groups": 8, "concurrency": 1024, **more})
    specs = training_specs(recipe)
    tasks = TaskSource(recipe, specs)
    executor = LocalExecutor(Assignment(specs, TokenPolicy(engine, tokenizer), concurrency=recipe.concurrency))

    def play_next(step: int) -> Any:
        task = tasks.draw(step)
        return play_group(executor, task, tasks.jobs(task))

    stream = GroupStream(play_next, staleness=recipe.staleness, last_step=steps)
    await engine.update(0)  # also waits for an actor to start
    assert specs[0].chat  # and this builds the environment
    rng = random.Random(0)
    turns = 0
    started = time.perf_counter()
    async with executor:
        for step in range(1, steps + 1):
            batch = batch_of([played.episodes for played in await stream.take(recipe.groups, step)], recipe)
            turns += len(batch.tokens) if batch else 0
            await asyncio.sleep(learning_seconds * rng.lognormvariate(0, 0.3))
            await engine.update(step)
    return time.perf_counter() - started, turns
