"""`AgentTask`: all that an agent has of its episode."""

import asyncio
import copy
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from arlenvs.agents.session import Session, StepResult
from arlenvs.core.calls import ToolSpec
from arlenvs.core.types import Info
from arlenvs.tools.functions import arguments_for, describe


class Address(NamedTuple):
    """Where the gateway serves one episode."""

    url: str
    key: str


class AgentTask:
    """One episode, as an agent sees it. Only `Agent` makes one. It can be used from any thread and any event loop.

    Attributes:
        instruction: What is to be done.
        model: A name to ask the gateway for. Any other gives the same model.
        api_key: The key of this episode's gateway, which opens no other.
        base_url: For Chat Completions and Responses. It ends in /v1.
        anthropic_base_url: For Anthropic's Messages.
        mcp_url: An MCP server with `tools` and `step`. It holds the key.
    """

    def __init__(self, _session: Session, _address: Address) -> None:
        self._session = _session
        self.instruction: str = _session.info["instruction"]
        self.model = _session.model_name
        self.api_key = _address.key
        self.base_url = f"{_address.url}/v1"
        self.anthropic_base_url = _address.url
        self.mcp_url = f"{_address.url}/{_address.key}/mcp"

    @property
    def observation(self) -> str:
        """What the environment showed last."""
        observation: str = self._session.info["observation"]
        return observation

    @property
    def info(self) -> Info:
        """The environment's latest info. Once the episode has ended, it has `success`, `score` and `stop_reason`."""
        return copy.deepcopy({key: value for key, value in self._session.info.items() if key != "observation"})

    @property
    def done(self) -> bool:
        """Whether the environment has ended the episode."""
        return self._session.is_done

    @property
    def tools(self) -> list[Callable[..., str]]:
        """The tools of the present turn as typed, documented functions. Each call of one is a turn."""
        return list(map(self._function, self._session.tools))

    def step(self, command: str) -> StepResult:
        """Play a bare command, and return the observation, the reward, terminated, truncated and the info.

        Raises:
            ResetNeeded: The episode has ended.
            BackendError: A backend has broken, so the episode will not be scored.
        """
        return asyncio.run_coroutine_threadsafe(self._session.step(_text(command)), self._session.loop).result()

    async def astep(self, command: str) -> StepResult:
        """`step`, without holding up the agent's event loop."""
        stepping = asyncio.run_coroutine_threadsafe(self._session.step(_text(command)), self._session.loop)
        return await asyncio.shield(asyncio.wrap_future(stepping))  # half a step would leave no true record

    def _function(self, spec: ToolSpec) -> Callable[..., str]:
        def tool(*positional: Any, **named: Any) -> str:
            given = dict(zip(inspect.signature(tool).parameters, positional, strict=False)) | named
            calling = self._session.call_tool(spec["name"], arguments_for(spec, to_jsonable_python(given)))
            return asyncio.run_coroutine_threadsafe(calling, self._session.loop).result()

        describe(tool, spec)
        tool.__annotations__["return"] = str
        tool.__signature__ = inspect.signature(tool).replace(return_annotation=str)  # type: ignore[attr-defined]
        return tool


def _text(command: object) -> str:
    """A client gives None as the content of a reply that has no text."""
    if not isinstance(command, str | None):
        raise TypeError(f"A command is a string, unlike {command!r:.60}.")
    return command or ""
