"""One connection's episodes: a message in, a message out."""

import json
import logging
from collections.abc import Callable
from typing import Any
from uuid import uuid4

from gymnasium.error import ResetNeeded

from arlenvs.adapters.openenv.description import Description
from arlenvs.core.env import Env
from arlenvs.core.errors import BackendError, DataError, OptionError, unknown
from arlenvs.core.threads import run_cpu, run_io
from arlenvs.rollout.pictures import data_url

Json = dict[str, Any]

_TYPES = ("reset", "step", "state", "close")
_HIDDEN = ("solve", "distance", "expert")
_log = logging.getLogger(__name__)


def failure(code: str, message: str) -> Json:
    return {"type": "error", "data": {"message": message[:2000], "code": code}}


class Session:
    def __init__(self, env: Env[Any], description: Description, identity: str, reveal: bool) -> None:
        self._env, self._hooks, self._identity, self._reveal = env.fork(), description.hooks, identity, reveal
        self._episode_id: str | None = None

    async def answer(self, text: str | bytes) -> Json | None:
        """None if the client asks to close. No message, however bad, ends the session."""
        try:
            message = json.loads(text)
        except (ValueError, RecursionError) as error:
            return failure("INVALID_JSON", f"Invalid JSON: {error}")
        if not (isinstance(message, dict) and isinstance(data := message.get("data") or {}, dict)):
            return failure("VALIDATION_ERROR", 'A message is an object like {"type": "reset", "data": {}}.')
        try:
            return await self._answer(message.get("type"), data)
        except (OptionError, ResetNeeded) as error:
            return failure("VALIDATION_ERROR", str(error))
        except (BackendError, DataError) as error:
            return failure("EXECUTION_ERROR", str(error))
        except Exception as error:  # its text may quote hidden state
            _log.exception("%s failed", self._env.id)
            return failure("EXECUTION_ERROR", f"The environment raised {type(error).__name__}. See the server's log.")

    async def _answer(self, kind: Any, data: Json) -> Json | None:
        if kind == "step":
            return await self._step(data)
        if kind == "reset":
            return await self._reset(data)
        if kind == "state":
            return {"type": "state", "data": self._state()}
        if kind == "close":
            return None
        if kind in self._hooks:
            return {"type": kind, "data": {"value": await self._hook(kind)}}
        if kind in _HIDDEN and not self._reveal:
            return failure("UNKNOWN_TYPE", f"{kind} gives the answer away, so the server needs --reveal for it.")
        return failure("UNKNOWN_TYPE", unknown("message type", str(kind)[:80], [*_TYPES, *self._hooks]))

    async def _reset(self, options: Json) -> Json:
        seed, episode_id = options.pop("seed", None), options.pop("episode_id", None)
        if not (seed is None or (type(seed) is int and seed >= 0)):
            raise OptionError("seed is a whole number from 0 up.")
        if not (episode_id is None or (isinstance(episode_id, str) and len(episode_id) < 256)):
            raise OptionError("episode_id is a text of at most 255 characters.")
        text, info = await self._env.areset(seed=seed, options=options)
        self._episode_id = episode_id or uuid4().hex
        metadata = {"truncated": False, "tags": dict(self._env.task.tags), "identity": self._identity}
        return _observation(text, info, None, False, metadata)

    async def _step(self, action: Json) -> Json:
        if not isinstance(action.get("command"), str) or action.keys() - {"command", "metadata"}:
            raise OptionError('An action is {"command": "..."}.')
        text, reward, terminated, truncated, info = await self._env.astep(action["command"])
        return _observation(text, info, reward, terminated or truncated, {"truncated": truncated})

    def _state(self) -> Json:
        if self._episode_id is None:
            return {"episode_id": None, "step_count": 0}
        state = {"episode_id": self._episode_id, "step_count": self._env.info["turn"], "task_id": self._env.task.id}
        return state | ({"snapshot": self._env.snapshot()} if self._reveal else {})

    async def _hook(self, name: str) -> Any:
        if self._episode_id is None:
            raise ResetNeeded("Call reset() first.")
        hook: Callable[[], Any] = getattr(self._env, name)
        value = await (run_io if self._env.blocks else run_cpu)(hook)
        if name == "picture":
            return None if value is None else data_url(value)
        return "inf" if value == float("inf") else value  # strict JSON has no infinity


def _observation(text: str, info: Json, reward: float | None, done: bool, metadata: Json) -> Json:
    observation = {"text": text, "info": info, "metadata": metadata}
    return {
        "type": "observation",
        "data": {"observation": observation, "reward": reward, "done": done, "metadata": metadata},
    }
