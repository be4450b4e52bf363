"""BFCL's two forms: native calls, and the prompted form, in which a reply is a Python list of calls."""

import copy
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

from arlenvs.chat.tool_prompt import ToolPrompt
from arlenvs.core.calls import Call, ToolSpec, call, calls_in, reply_in, results_in
from arlenvs.core.prompt import View, fill
from arlenvs.core.types import Advice, Message, Reply, ToolCall
from arlenvs.envs.bfcl.pool import SEARCH
from arlenvs.envs.bfcl.python_calls import read_calls, write_call, write_calls

_WORD = re.compile(r"\[[^\[\]]*\]|[\w.]*\w")  # a list counts as one


class BfclPrompt(ToolPrompt):
    """The benchmark's own messages. The prompted form also reads `<tool_call>` blocks of other formats."""

    template = (
        "{task_description}\n\n{tool_list}\n\nYour latest turns:\n{action_history}\n\n{latest_result}\n\n"
        "The user's latest request: {request}"
    )
    ending = "When there is nothing to call, or nothing more, say so without a call."

    def opening(self, view: View) -> list[Message]:
        if self.style.templates:
            return super().opening(view)
        messages: list[Message] = [dict(message) for message in view.info["messages"]]
        system = [messages.pop(0)["content"]] if messages[0]["role"] == "system" else []
        if not self.style.use_tools:
            functions = json.dumps(view.info.get("new_functions", []), indent=4)
            system.insert(0, fill(view.info["system_prompt"], {"functions": functions}))
        if self.style.think_required:
            system.append("First reason between <think> and </think>.")
        return [*([{"role": "system", "content": "\n\n".join(system)}] if system else []), *messages]

    def answer(self, reply: Reply, view: View, earlier: Self) -> tuple[list[str], str]:
        """The original never reminds a model of the format, and puts new functions before the user's sentence."""
        if self.style.use_tools or reply.tool_calls:
            return super().answer(reply, view._replace(info={**view.info, "format_valid": True}), earlier)
        command = view.info["command"]
        arrived = str(view.info.get("new_functions") or "")
        if results := results_in(view.observation, command):
            parts = (self.format_results(results, command), arrived)  # a search of the pool has found them
        else:
            parts = (arrived, view.observation)
        return [], "\n".join(filter(None, parts))

    def fields(self, view: View) -> dict[str, str]:
        request = view.info.get("request", "")
        return super().fields(view) | {"request": "" if request in view.info["instruction"] else request}

    def format_results(self, results: Sequence[str], command: str) -> str:
        pairs = zip(calls_in(command), results, strict=True)
        return repr([{"role": "tool", "name": write_call(each), "content": result} for each, result in pairs])

    def how_to_reply(self) -> str:
        if self.style.use_tools:
            return super().how_to_reply()
        think = "First reason between <think> and </think>. " if self.style.think_required else ""
        return f"{think}To call tools, reply with only a Python list such as [f(a=1), g(b='x')]. {self.ending}"

    def read_arguments(self, call: ToolCall) -> Any:
        """Arguments that are encoded twice, or left empty, do not count."""
        try:
            arguments = json.loads(call.arguments)
        except (ValueError, RecursionError):
            return call.arguments
        return arguments if isinstance(arguments, dict) else call.arguments

    def read_calls(self, text: str) -> tuple[list[Call], bool]:
        if self.style.use_tools:
            return [], "<tool_call>" not in text
        if calls := read_calls(text):
            return calls, True
        in_tags = self._calls_in_tags(text)
        was_meant_as_calls = in_tags or (text.strip("`\n ").startswith("[") and "(" in text)
        return in_tags, not was_meant_as_calls

    def write_command(self, command: str) -> str:
        calls = calls_in(command)
        return write_calls(calls) if calls else reply_in(command)

    def _calls_in_tags(self, text: str) -> list[Call]:
        return super().read_calls(text)[0]


class LeaderboardPrompt(BfclPrompt):
    """Exactly the original: a function keeps its `response` field, and the prompted form has one way to call."""

    def offered(self, spec: ToolSpec) -> ToolSpec:
        return spec

    def echo(self, reply: Reply, command: str) -> str:
        return reply.text

    def _calls_in_tags(self, text: str) -> list[Call]:
        return []


class CompactBfclPrompt(ToolPrompt):
    """The request's words and the names of the tools. The reply is one name, and then its values in their order.

    A search needs no value: its query is the request.
    """

    _request = ""

    def at(self, info: Mapping[str, Any]) -> Self:
        twin = copy.copy(super().at(info))
        twin._request = info.get("request", self._request)
        return twin

    def render(self, view: View) -> str:
        words = (word.replace(" ", "") for word in _WORD.findall(self._request))
        return " ".join([*sorted(spec["name"] for spec in self.specs), *words])

    def read_calls(self, text: str) -> tuple[list[Call], bool]:
        name, *values = text.split() or [""]
        if name == SEARCH:
            return [call(SEARCH, query=self._request)], True
        arguments = dict(zip(self._parameters_of(name), map(_value_of, values), strict=False))
        return ([{"name": name, "arguments": arguments}], True) if name else ([], False)

    def write(self, advice: Advice, turn: int) -> Reply:
        words = []
        for each in calls_in(advice.command)[:1]:
            values = () if each["name"] == SEARCH else map(each["arguments"].get, self._parameters_of(each["name"]))
            words = [each["name"], *(str(value).replace(" ", "") for value in values)]
        return Reply(" ".join(words), finish_reason="stop")

    def _parameters_of(self, name: str) -> list[str]:
        return next((list(spec["parameters"]["properties"]) for spec in self.specs if spec["name"] == name), [])


def _value_of(word: str) -> Any:
    try:
        return json.loads(word)
    except (ValueError, RecursionError):
        return word
