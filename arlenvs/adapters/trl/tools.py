"""`environment_factory`: TRL runs the loop, and calls our tools."""

import asyncio
import inspect
import json
from collections.abc import Callable, Sequence
from typing import Any, Literal

from arlenvs.adapters.play import Play
from arlenvs.adapters.setup import Setup
from arlenvs.core.errors import OptionError
from arlenvs.core.messages import Message, Reply, ToolCall
from arlenvs.core.threads import run_to_end
from arlenvs.core.tools import Tool
from arlenvs.rollout.transcript import NOT_RUN

_ENDED = "The episode has ended. Call no more tools."


class ToolHooks:
    """For native tool calls. Give `GRPOTrainer` its `dataset()`, `environment` and `reward`."""

    def __init__(self, env: str, **choices: Any) -> None:
        self._setup = Setup("TRL", env, choices, history="all", actions="tools")
        chat = self._setup.pool().chat
        if chat.options.think == "required":
            raise OptionError("TRL shows a tool only its arguments, so think='required' cannot be checked.")
        # TRL offers the model every public method of the class.
        self._tools = type("Tools", (_Tools,), {tool.name: _as_method(tool) for tool in chat.prompt.tools})

    def dataset(self, split: str | None = None) -> Any:
        """The prompts are empty: TRL appends what `reset` gives."""
        from datasets import Dataset

        chat, tasks = self._setup.pool(split)
        ids, prompt = [task.id for task in tasks], [{"role": "user", "content": ""}]
        same = {"prompt": [prompt] * len(ids), "split": [chat.unwrapped.split] * len(ids)}
        return Dataset.from_dict(same | {"task_id": ids})

    def environment(self) -> Any:
        return self._tools(self._setup)

    def reward(
        self, environments: Sequence["_Tools"], completions: Sequence[list[Message]], log_metric: Any, **row: Any
    ) -> list[float]:
        async def finish_all() -> list[Play]:
            pairs = zip(environments, completions, strict=True)
            return await asyncio.gather(*(tools._finish(messages[-1]) for tools, messages in pairs))

        plays = run_to_end(finish_all())
        log_metric("success", sum(play.info["success"] for play in plays) / len(plays))
        return [play.total for play in plays]


class _Tools:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._is_busy = setup, False
        self._fault: Exception | None = None

    def reset(self, task_id: str, split: str | None = None, **row: Any) -> str:
        self._play, self._fault = Play(self._setup, self._setup.pool(split).chat, {"task": task_id}), None
        return str(self._play.new_messages[-1]["content"])

    async def _call(self, name: str, arguments: dict[str, Any]) -> str:
        if self._is_busy:
            return NOT_RUN
        if self._play.done or self._fault:
            return _ENDED
        self._is_busy = True
        try:
            await asyncio.sleep(0)  # the other calls of this reply start now, and find it busy
            await self._play.step(Reply(tool_calls=(ToolCall("", name, json.dumps(arguments)),)))
        except Exception as error:  # TRL would show it to the model, and train on what follows
            self._fault = error
            return _ENDED
        finally:
            self._is_busy = False
        result = self._play.new_messages[0]["content"]
        return f"{self._play.info['observation']}\n\n{_ENDED}".lstrip() if self._play.done else str(result)

    async def _finish(self, last: Message) -> Play:
        """TRL stops at a reply without a call, which is a turn too: it may hold an answer."""
        if self._fault:
            raise self._fault
        is_unplayed = last.get("role") == "assistant" and not last.get("tool_calls")
        if is_unplayed:
            await self._play.step(Reply(last.get("content") or "", last.get("reasoning_content")))
        await self._play.finish("void" if is_unplayed else "context")
        return self._play


def _as_method(tool: Tool) -> Callable[..., Any]:
    """With the signature and the docstring from which transformers writes its schema."""

    async def method(self: _Tools, /, **arguments: Any) -> str:
        return await self._call(tool.name, arguments)

    kind = Literal[tool.choices] if tool.choices else str
    names = (inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in ("self", tool.parameter))
    own, parameter = names
    method.__signature__ = inspect.Signature([own, parameter.replace(annotation=kind)])  # type: ignore[attr-defined]
    method.__name__, method.__annotations__ = tool.name, {tool.parameter: kind}
    method.__doc__ = f"{tool.description}\n\nArgs:\n    {tool.parameter}: The {tool.parameter}."
    return method
