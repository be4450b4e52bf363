"""OpenEnv's own client against our server."""

import asyncio

import gymnasium as gym
import httpx
import pytest
from openenv.core.env_server.types import EnvironmentMetadata, HealthResponse, SchemaResponse, State
from openenv.core.generic_client import GenericEnvClient

import arlenvs

from support import ENVS, serving


@pytest.mark.parametrize("name", ENVS)
def test_the_client_wins(name):
    local = arlenvs.task_pool(name, options={"data": "builtin"}).chat
    commands = [turn.command for turn in asyncio.run(arlenvs.run_episode(local, "expert", 0)).turns]
    env = gym.make(local.unwrapped.id, data="builtin")
    with serving("env", name, "--data", "builtin") as url, GenericEnvClient(base_url=url).sync() as client:
        assert client.reset(task=0, episode_id="mine").observation["text"] == env.reset(options={"task": 0})[0]
        for command in commands:
            result, (text, reward, *_) = client.step({"command": command}), env.step(command)
            assert (result.observation["text"], result.reward) == (text, reward)
        assert (result.done, result.observation["info"]["success"], result.metadata) == (
            True,
            True,
            {"truncated": False},
        )
        state = State(**client.state())
        assert (state.episode_id, state.step_count) == ("mine", len(commands))


def test_routes_fit_its_types_and_errors_reach_it():
    async def crowd(url):
        async with GenericEnvClient(base_url=url) as first, GenericEnvClient(base_url=url) as second:
            await first.reset(seed=1)
            with pytest.raises(RuntimeError, match="CAPACITY_REACHED"):
                await second.reset()
            with pytest.raises(RuntimeError, match="VALIDATION_ERROR"):
                await first.step({"move": "up"})
            return await first.step({"command": "nonsense"})

    with serving("env", "sokoban", "--data", "builtin", "--max-sessions", 1, "-o", "max_turns=1") as url:
        for route, kind in (("health", HealthResponse), ("metadata", EnvironmentMetadata), ("schema", SchemaResponse)):
            kind.model_validate(httpx.get(url + route).json())
        last = asyncio.run(crowd(url))
    assert (last.done, last.metadata) == (True, {"truncated": True})
