"""One agent's episode: its model calls, its commands, and how it is scored when something goes wrong."""

import asyncio
import json
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from time import perf_counter
from typing import Any

from gymnasium.error import ResetNeeded

from arlenvs.chat.messages import message_of
from arlenvs.chat.tool_prompt import ToolPrompt
from arlenvs.core.calls import ToolSpec, results_in
from arlenvs.core.prompt import View
from arlenvs.core.types import Episode, Info, Message, ModelCall, Reply, ToolCall
from arlenvs.errors import BackendError, ContextOverflowError, OptionError
from arlenvs.policies.base import Policy, Query, QueryError
from arlenvs.policies.histories import Histories
from arlenvs.rollout.rollout import Rollout

StepResult = tuple[str, float, bool, bool, Info]

# A sampler that forms batches waits this many ticks for an agent that asks for nothing.
_PATIENT_TICKS = 2
_LONGEST_TRACEBACK = 4000


class AgentHungError(Exception):
    """The agent met its limit of idle time."""


class AgentExitError(OptionError):
    """The agent's program has ended with another exit code than 0."""


class Session:
    """It lives on the rollout's event loop, where the gateway and the agent's task reach it.

    Attributes:
        model_name: What the agent may call its model.
        fault: What has broken on our side, which is then never scored, whatever the agent makes of it.
    """

    def __init__(self, rollout: Rollout, model: Policy, *, max_calls: int) -> None:
        self.model_name = model.name
        self.fault: Exception | None = None
        self.loop = asyncio.get_running_loop()
        self._rollout = rollout
        self._model = model
        self._answerer = model._answerer(rollout.chat, rollout.seed)
        self._calls_left = max_calls
        self._limit = f"The agent met its limit of {max_calls} model calls."
        self._calls: list[ModelCall] = []
        self._histories = Histories[int]()
        self._overflow: str | None = None  # if that is the last thing that has happened
        self._stepping = asyncio.Lock()
        self._waits = 0  # of the agent's, for its model or its environment
        self._idle_ticks = 0
        self._is_closed = False
        self._in_play = ExitStack()
        self._in_play.enter_context(model.in_play())
        prompt = rollout.chat.prompt
        self._prompt = type(prompt)(replace(prompt.style, use_tools=True, images=False))

    @property
    def info(self) -> Info:
        """The environment's own, with its `observation`."""
        return self._rollout.info

    @property
    def is_done(self) -> bool:
        """Whether the environment has ended the episode."""
        return self._rollout.stop_reason is not None

    @property
    def is_over(self) -> bool:
        """Whether the agent's requests are refused from now on."""
        return self.fault is not None or self._calls_left < 0 or self._is_closed

    @property
    def tools(self) -> list[ToolSpec]:
        """Those of the present turn."""
        prompt = self._prompt
        schemas = prompt.at(self.info).schemas if isinstance(prompt, ToolPrompt) else [t.schema() for t in prompt.tools]
        return [schema["function"] for schema in schemas]

    def tick(self) -> bool:
        """Note that some time has passed. Returns whether the agent has been waiting for nothing since the last."""
        self._idle_ticks = 0 if self._waits else self._idle_ticks + 1
        if self._idle_ticks > _PATIENT_TICKS:  # it may wait for something that the others hold
            self._in_play.close()
        return self._idle_ticks > 1

    async def ask(self, query: Query) -> ModelCall:
        """Make and record one model call.

        Raises:
            QueryError: The request is wrong, or one too many.
            ContextOverflowError: Its prompt does not fit. The agent may go on with a shorter one.
            BackendError: The model's side has failed, now or earlier.
        """
        self._calls_left -= 1
        if self._calls_left < 0 and not self.fault:
            raise QueryError(self._limit)
        known = list(self._histories.prefixes(query.messages))
        query = query._replace(messages=self._as_sent(query.messages, known))
        started = perf_counter()
        with self._waiting():
            try:
                reply = Reply.of(await self._answerer(query), f"The model {self.model_name}")
            except ContextOverflowError as error:
                self._overflow = str(error)
                raise
        self._overflow = None
        number = len(self._calls)
        calls = (replace(call, id=call.id or f"call_{number}_{at}") for at, call in enumerate(reply.tool_calls))
        call = ModelCall(
            query.messages,
            replace(reply, tool_calls=tuple(calls)) if reply.tool_calls else reply,
            turn=self.info["turn"],
            tools=query.tools,
            parent=known[-1][1] if known else None,
            settings=dict(query.settings),
            seconds=round(perf_counter() - started, 6),
        )
        self._calls.append(call)
        self._histories.add([*query.messages, message_of(reply)], number)
        return call

    async def step(self, command: str) -> StepResult:
        """Play a bare command, as `Env.step` does."""
        async with self._stepping:
            if self.is_done:
                raise ResetNeeded("The episode has ended, as task.done says, so it takes no more commands.")
            self._overflow = None
            with self._waiting():
                return await self._rollout.command(command, self.model_name)

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> str:
        """Make one call of one of `tools`. The result says so if the episode has ended."""
        prompt = self._prompt.at(self.info) if isinstance(self._prompt, ToolPrompt) else self._prompt
        command = prompt.parse(Reply(tool_calls=(ToolCall("", name, json.dumps(arguments)),))).command
        try:
            observation, *_, info = await self.step(command)
        except ResetNeeded:
            return self._ending()
        if isinstance(prompt, ToolPrompt):
            text = next(iter(results_in(observation, command)), observation)
        else:
            shown = prompt.format_observation(observation, info)
            text = shown if "stop_reason" in info else prompt.follow_up(View(shown, info | {"format_valid": True}, ()))
        return f"{text}\n\n{self._ending()}".lstrip() if "stop_reason" in info else text

    async def finish(self, returned: object, trouble: BaseException | None) -> Episode:
        """The record, once the agent has ended with this result or this `trouble`.

        Raises:
            BackendError: A backend broke, or the agent hung before its model could have caused that.
            Exception: The agent's own, if it came before any answer of its model.
        """
        was_answered = bool(self._calls or self._overflow)
        is_number = isinstance(returned, int | float) and not isinstance(returned, bool)
        returned = str(returned) if is_number else returned
        if isinstance(trouble, BackendError) or (isinstance(trouble, AgentHungError) and not was_answered):
            self.fault = self.fault or (trouble if isinstance(trouble, BackendError) else BackendError(str(trouble)))
        async with self._stepping:  # a step that the agent has left behind
            self._rollout.model_calls = self._calls
        if self.fault:
            raise self.fault
        if trouble and not was_answered:
            self._rollout.is_policys_turn = True
            raise trouble
        if isinstance(returned, str) and not self.is_done:
            self._overflow = None
            await self._rollout.command(returned, self.model_name)
        stop_reason = self._rollout.stop_reason or ("context" if self._overflow else "void")
        if stop_reason == "context":
            return self._rollout.episode(stop_reason, self._overflow)
        if self._calls_left < 0:
            return self._rollout.episode(stop_reason, self._limit)
        return self._rollout.episode(stop_reason, _told(trouble) if trouble else None)

    def close(self) -> None:
        """Refuse whatever still comes from the agent."""
        self._is_closed = True
        self._in_play.close()

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        if self.fault or self._is_closed:
            raise _for_the_agent(self.fault)
        if self._idle_ticks > _PATIENT_TICKS:
            self._in_play.enter_context(self._model.in_play())
        self._waits += 1
        self._idle_ticks = 0
        try:
            yield
        except (QueryError, ContextOverflowError):
            raise
        except Exception as error:
            self.fault = self.fault or error
            raise _for_the_agent(error) from None
        finally:
            self._waits -= 1

    def _as_sent(self, messages: list[Message], known: list[tuple[int, int]]) -> list[Message]:
        """With what the provider wants back of its replies, and without what it would refuse of them.

        Messages that the parent call had too are its very objects, so a growing history is held once.
        """
        sent = list(messages)
        for length, number in known:
            sent[length - 1] = _with_extras(sent[length - 1], self._calls[number].reply)
        earlier = self._calls[known[-1][1]].messages if known else []
        return [old if old == new else new for old, new in zip(earlier, sent, strict=False)] + sent[len(earlier) :]

    def _ending(self) -> str:
        outcome = "solved" if self.info["success"] else "not solved"
        return f"The episode has ended, and the task is {outcome}. Call no more tools."


def _for_the_agent(fault: Exception | None) -> BackendError:
    """Only the first line of a fault is sure to hold no address, and any other exception may quote hidden state."""
    if isinstance(fault, BackendError):
        return BackendError(str(fault).partition("\n")[0])
    return BackendError(f"The episode has stopped with {type(fault).__name__}." if fault else "The episode is closed.")


def _with_extras(message: Message, reply: Reply) -> Message:
    """Such as a signature, which most clients drop."""
    if not (reply.extra or reply.tool_calls):
        return message
    calls = [
        call | (own.extra or {}) | {"function": (own.extra or {}).get("function", {}) | call["function"]}
        for call, own in zip(message.get("tool_calls", ()), reply.tool_calls, strict=True)
    ]
    return message | (reply.extra or {}) | ({"tool_calls": calls} if calls else {})


def _told(trouble: BaseException) -> str:
    if isinstance(trouble, AgentHungError | AgentExitError):
        return str(trouble)
    return f"The agent raised {trouble!r:.500}\n\n{''.join(traceback.format_exception(trouble))[-_LONGEST_TRACEBACK:]}"
