"""Sokoban behind OpenEnv's own server, in its fastest form: the async methods, which need no thread."""

import socket
from typing import Any

import gymnasium as gym
import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app

SOKOBAN: Any = gym.make("arlenvs:arlenvs/Sokoban-v0", data="builtin")


class Command(Action):
    command: str


class Seen(Observation):
    text: str
    info: dict[str, Any]


class Sokoban(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self) -> None:
        super().__init__()
        self._env = SOKOBAN.fork()

    def reset(self, task: int = 0) -> Seen:
        text, info = self._env.reset(options={"task": task})
        return Seen(text=text, info=info)

    def step(self, action: Command) -> Seen:
        text, reward, terminated, truncated, info = self._env.step(action.command)
        return Seen(text=text, info=info, reward=reward, done=terminated or truncated)

    async def reset_async(self, task: int = 0) -> Seen:
        return self.reset(task)

    async def step_async(self, action: Command) -> Seen:
        return self.step(action)

    @property
    def state(self) -> State:
        return State()


app = create_fastapi_app(Sokoban, Command, Seen, max_concurrent_envs=4096)
listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
