"""`Agent`: someone's own loop, played as it is."""

import asyncio
import copy
import inspect
import shlex
from collections.abc import Callable, Sequence
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from arlenvs._support.hashing import fingerprint
from arlenvs._support.settings import check_counts, find_program, load_object
from arlenvs.agents.running import Running, start_function, start_program
from arlenvs.agents.session import AgentHungError, Session
from arlenvs.agents.task import AgentTask
from arlenvs.chat.chat import Chat
from arlenvs.core.types import Episode
from arlenvs.errors import BackendError, MissingExtraError, OptionError
from arlenvs.policies.named import PolicyLike, as_policy, name_of
from arlenvs.rollout.rollout import Driver, Rollout

# An agent that has been told of a fault or a limit has so long to end by itself.
_GRACE_SECONDS = 5
_LONGEST_TICK_SECONDS = 0.5


class Agent(Driver):
    """A policy that hands each episode to your own agent, and records every call that it makes of its model.

    Once the model has answered, whatever goes wrong in the agent is scored as the episode then stands, so that a model
    cannot escape a loss by causing it. Before that it is an error, and a fault of the provider always is.

    Args:
        agent: A function of an `AgentTask`, sync or async, or its `module:name`. A text or a number that it returns is
            played as its last command. With `command`, give None.
        model: The `Endpoint` or `TokenPolicy` behind the gateway. Its own sampling settings go over the agent's.
        command: A program to run for each episode instead, as a command line or a list of words.
        max_calls: The most model calls in an episode. The next is refused, and the agent is then ended.
        idle_seconds: How long the agent may go on without waiting for its model or its environment.
    """

    def __init__(
        self,
        agent: Callable[[AgentTask], Any] | str | None,
        model: PolicyLike,
        *,
        command: str | Sequence[str] | None = None,
        max_calls: int = 500,
        idle_seconds: float = 600,
    ) -> None:
        check_counts(max_calls=max_calls)
        if (agent is None) == (command is None):
            raise OptionError("Give an agent either as a function or as a command.")
        if not idle_seconds > 0:
            raise OptionError("idle_seconds must be above 0.")
        if not find_spec("uvicorn"):
            raise MissingExtraError("An agent's gateway", "serve")
        if command is not None and not find_spec("mcp"):
            raise MissingExtraError("An agent that is a program acts over MCP, which", "mcp")
        self._agent = agent  # a name stays one, so that each worker loads its own
        self._command = None if command is None else _words_of(command)
        self._model = as_policy(model)
        self._max_calls = max_calls
        self._idle_seconds = idle_seconds
        function = self._function
        yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        if agent is not None and (yields or not callable(function)):
            raise OptionError(f"{agent!r:.80} is no agent: that is a function which takes an AgentTask, and returns.")

    @property
    def name(self) -> str:
        return self._model.name

    def settings(self, chat: Chat) -> dict[str, Any]:
        if chat._preamble.content():
            raise OptionError("An agent writes its own prompts, so it would never show system or examples.")
        return self._model._settings_for_agent(chat) | {"agent": self._label, "max_calls": self._max_calls}

    async def aclose(self) -> None:
        await self._model.aclose()

    async def _drive(self, rollout: Rollout) -> Episode:
        from arlenvs.agents.gateway import address_for  # on demand: the server is slow to load

        rollout.agent = self._label
        with closing(Session(rollout, self._model, max_calls=self._max_calls)) as session:
            async with address_for(session) as address:
                task = AgentTask(session, address)
                if self._command:
                    running = await start_program(self._command, task, secrets=self._model._secrets())
                else:
                    running = start_function(self._function, task)
                try:
                    trouble = await self._wait_for(running, session)
                finally:
                    await running.stop()
            return await session.finish(running.result, trouble)

    async def _wait_for(self, running: Running, session: Session) -> BaseException | None:
        """Until the agent ends or meets a limit. Returns what went wrong, if anything did.

        Time is counted in ticks, so that none passes for the agent while this process is too busy to serve it.
        """
        tick = min(self._idle_seconds / 4, _LONGEST_TICK_SECONDS)
        idle = 0.0
        held_up = 0.0
        grace = 0.0
        while not (await asyncio.wait([running.ended], timeout=tick))[0]:
            is_idle = session.tick()
            held_up = held_up + tick if running.is_held_up() else 0.0
            if not is_idle:
                idle = 0.0
            elif not held_up:
                idle += tick
            grace += tick if session.is_over else 0
            if grace > _GRACE_SECONDS:
                return None
            if idle > self._idle_seconds:
                return AgentHungError(f"The agent did nothing for {self._idle_seconds:g} s, and was ended.")
            if is_idle and held_up > 2 * self._idle_seconds + _GRACE_SECONDS:
                running.give_up_loop()
                return BackendError("Another episode's agent blocked the event loop that async agents share.")
        return running.ended.result()

    def _with_tokens(self) -> Self:
        twin = copy.copy(self)
        twin._model = self._model._with_tokens()
        return twin

    @property
    def _function(self) -> Any:
        return load_object(self._agent) if isinstance(self._agent, str) else self._agent

    @property
    def _label(self) -> str:
        """What a run records. A command's arguments may hold a key, so only their hash is kept."""
        if self._command:
            return f"{Path(self._command[0]).name} ({fingerprint(self._command[1:])[:8]})"
        return self._agent if isinstance(self._agent, str) else name_of(self._agent)


def _words_of(command: str | Sequence[str]) -> list[str]:
    try:
        program, *arguments = shlex.split(command) if isinstance(command, str) else map(str, command)
    except ValueError:
        raise OptionError("An agent's command names a program, and every quote in it is closed.") from None
    found = find_program(program)
    if found is None:
        raise OptionError(f"There is no program {program.partition('=')[0]} on PATH to run as the agent.")
    return [found, *arguments]
