"""The gateway: what it adds to a model call, and a thousand agents at once. The endpoint behind it only waits."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from functools import cache

import aiohttp
import openai

import arlenvs
from benchmarks.endpoint import waiting_endpoint
from benchmarks.measure import Figure, duration

_TURNS = 25
_EPISODES = 128
_REPEATS = 3
_AT_ONCE = 1000
_CROWD_TURNS = 4
_REPLY_SECONDS = 2


def run() -> Iterator[Figure]:
    with waiting_endpoint() as url:
        yield _cost_of_a_call(f"{url}/0")
        yield _crowd(f"{url}/{_REPLY_SECONDS}")


def _cost_of_a_call(url: str) -> Figure:
    """One agent, whose history grows, calls the endpoint through the gateway and then past it.

    The difference holds the server, the client of the endpoint, and the record of each call.
    """

    def cpu_seconds(*, is_direct: bool) -> float:
        async def agent(task: arlenvs.AgentTask) -> None:
            address = f"{url if is_direct else task.base_url}/chat/completions"
            messages = []
            async with aiohttp.ClientSession(headers={"authorization": f"Bearer {task.api_key}"}) as http:
                while not task.done:
                    messages.append({"role": "user", "content": task.observation})
                    async with http.post(address, json={"model": "m", "messages": messages}) as response:
                        messages.append((await response.json(content_type=None))["choices"][0]["message"])
                    messages[-1]["role"] = "assistant"
                    await task.astep("wait")

        started = time.process_time()
        _evaluate(arlenvs.Agent(agent, arlenvs.Endpoint("m", url)), episodes=_EPISODES, turns=_TURNS, concurrency=32)
        return (time.process_time() - started) / (_EPISODES * _TURNS)

    pairs = [(cpu_seconds(is_direct=False), cpu_seconds(is_direct=True)) for _ in range(_REPEATS)]
    through, past = map(statistics.median, zip(*pairs, strict=True))
    detail = f"a turn takes {duration(through)} through it, and {duration(past)} past it"
    return Figure("CPU that the gateway adds to a call", (through - past) * 1000, detail, at_most=2, unit=" ms")


def _crowd(url: str) -> Figure:
    everyone = asyncio.Barrier(_AT_ONCE)

    @cache
    def shared_client() -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(api_key="none", max_retries=0)

    async def agent(task: arlenvs.AgentTask) -> None:
        client = shared_client().with_options(base_url=task.base_url, api_key=task.api_key)
        await everyone.wait()
        while not task.done:
            await client.responses.create(model=task.model, input=task.observation)
            await task.astep("wait")

    started = time.perf_counter()
    policy = arlenvs.Agent(agent, arlenvs.Endpoint("m", url, retries=0))
    played = _evaluate(policy, episodes=_AT_ONCE, turns=_CROWD_TURNS, concurrency=_AT_ONCE)
    detail = f"{_CROWD_TURNS} replies of {_REPLY_SECONDS} s each, in {time.perf_counter() - started:.0f} s"
    whole = sum(len(episode.model_calls) == _CROWD_TURNS and not episode.error for episode in played.episodes())
    return Figure(f"episodes lost of {_AT_ONCE:,} agents at once", _AT_ONCE - whole, detail, at_most=0, unit="")


def _evaluate(policy: arlenvs.Agent, *, episodes: int, turns: int, concurrency: int) -> arlenvs.Run:
    return arlenvs.evaluate(
        "sokoban",
        policy,
        data="builtin",
        split="train",
        tasks=episodes,
        options={"max_turns": turns},
        concurrency=concurrency,
        progress=False,
    )
