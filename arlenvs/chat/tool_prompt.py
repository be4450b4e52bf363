"""How the tools of an environment are put to a model, natively or in tags, and how its calls are read."""

import copy
import json
import marshal
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Self

from arlenvs._support.hashing import fingerprint
from arlenvs.core.calls import Call, ToolSpec, calls_command, calls_in, is_call, reply_command, reply_in, results_in
from arlenvs.core.prompt import Exchange, Parsed, Prompt, Style, View
from arlenvs.core.tags import split_reasoning
from arlenvs.core.types import Advice, Message, Reply, ToolCall, arguments_of

_LONGEST_NAME = 64
_REFUSED_IN_A_NAME = re.compile(r"[^\w-]|^(?=[\d-]|$)", re.ASCII)
_CALL_BLOCK = re.compile(r"<tool_call>((?:(?!</?tool_call>).)*+)(</tool_call>)?", re.DOTALL)
_OUR_TAG = re.compile(r"<(/?tool_(?:call|response))>")
_NOT_RUN = "Not run: a call of this reply could not be read."
_HOW_TO_CALL = (
    'To call a tool, write <tool_call>{"name": "NAME", "arguments": {...}}</tool_call> and wait for its result. '
    "You can make several calls in one reply."
)


class ToolPrompt(Prompt):
    """The prompt of an environment whose `info["tools"]` lists the tools of each turn.

    An instance stands for the tools of one turn, and `at` gives the one for the next.
    """

    template = "{task_description}\n\n{tool_list}\n\nYour latest turns:\n{action_history}\n\n{latest_result}"
    history = "all"
    tools = ()
    placeholders = (*Prompt.placeholders, "tool_list")
    # What the model is to do once it needs no more calls.
    ending: ClassVar[str] = "Once you have the answer, reply with the answer alone and no call."

    def __init__(self, style: Style) -> None:
        super().__init__(style)
        self.specs: list[ToolSpec] = []
        self.schemas: list[dict[str, Any]] = []  # the same in the OpenAI form, by names that providers take
        self._spellings: dict[str, str] = {}

    def at(self, info: Mapping[str, Any]) -> Self:
        """The prompt for the turn that `info` begins. An episode that has ended keeps its last tools."""
        specs = info.get("tools", [])
        if specs == self.specs or "stop_reason" in info:
            return self
        twin = copy.copy(self)
        twin.specs = marshal.loads(marshal.dumps(specs))  # the caller has `info` too, and may change it
        twin._spellings = provider_names(spec["name"] for spec in specs)
        twin.schemas = [
            {"type": "function", "function": self.offered(spec) | {"name": twin._spellings[spec["name"]]}}
            for spec in twin.specs
        ]
        return twin

    def offered(self, spec: ToolSpec) -> ToolSpec:
        """What a model is told of a tool. Some providers refuse any other field."""
        return {key: spec[key] for key in ("name", "description", "parameters")}

    # From the environment to the model.

    def opening(self, view: View) -> list[Message]:
        """The first messages of a history that appends."""
        return [{"role": "user", "content": self.render(view)}]

    def answer(self, reply: Reply, view: View, earlier: Self) -> tuple[list[str], str]:
        """The result for each of the reply's native calls, and the user's message after them, which may be empty.

        `earlier` is the prompt of the turn in which the reply was given.
        """
        results = results_in(view.observation, view.info["command"])
        if reply.tool_calls:
            said = "" if results else view.observation
            results = results or [_NOT_RUN] * len(reply.tool_calls)
        else:
            said = self.format_results(results, view.info["command"]) if results else view.observation
            results = []
        new = [] if self.style.use_tools else [spec for spec in self.specs if spec not in earlier.specs]
        reminder = "" if view.info["format_valid"] else self._reminder(view)
        return results, "\n\n".join(filter(None, (said, self.list_tools(new, "You now also have"), reminder)))

    def fields(self, view: View) -> dict[str, str]:
        """In a window of history, each command is shown with what it brought."""
        outcomes = [*(past.observation for past in view.past), view.observation][1:]
        past = [Exchange(outcome, earlier.command) for earlier, outcome in zip(view.past, outcomes, strict=True)]
        return super().fields(view._replace(past=past)) | {
            "tool_list": "" if self.style.use_tools else self.list_tools(self.specs, "You have"),
            "latest_result": view.observation if view.info["turn"] and not past else "",
        }

    def format_turn(self, number: int, past: Exchange) -> str:
        results = results_in(past.observation, past.command)
        outcome = self.format_results(results, past.command) if results else past.observation
        return f"Turn {number}: {self.write_command(past.command) or '(your reply was empty)'}\n{outcome}"

    def format_results(self, results: Sequence[str], command: str) -> str:
        """The results of the calls in `command` as one text. A result cannot close its own tag."""
        harmless = (_OUR_TAG.sub("\u2039\\1\u203a", result) for result in results)
        return "\n".join(f"<tool_response>\n{result}\n</tool_response>" for result in harmless)

    def list_tools(self, specs: Sequence[ToolSpec], lead: str) -> str:
        """The schemas as text, or nothing if there are none."""
        lines = (json.dumps(self.offered(spec), ensure_ascii=False) for spec in specs)
        return "\n".join((f"{lead} these tools:", *lines)) if specs else ""

    def how_to_reply(self) -> str:
        think = "First reason between <think> and </think>." if self.style.think_required else ""
        how = "Call tools where they help." if self.style.use_tools else _HOW_TO_CALL
        return " ".join(filter(None, (think, how, self.ending)))

    def format_error(self, reply: Reply, parsed: Parsed) -> str:
        if reply.too_long:
            return "Your last reply was too long to be read."
        if reply.cut_short:
            return "Your last reply was cut off, so keep the next one shorter."
        if not parsed.command:
            return "Your last reply had no call and no answer."
        return "Your last reply did not have the form that is asked for."

    # From the model to the environment.

    def parse(self, reply: Reply) -> Parsed:
        reasoning, text = split_reasoning(reply.text)
        if reply.tool_calls:
            calls = [self._true_call(call.name, self.read_arguments(call)) for call in reply.tool_calls]
            is_well_formed = True
        else:
            calls, is_well_formed = self.read_calls(text)
        if calls:
            command = calls_command(calls)
            is_well_formed &= all(call["name"] and isinstance(call["arguments"], dict) for call in calls)
        else:
            command = "" if reply.cut_short else reply_command(text.strip())  # an answer may have lost its end
            is_well_formed &= bool(command)
        has_reasoned = bool(reasoning or (reply.reasoning or "").strip())
        return Parsed(command, is_well_formed and (has_reasoned or not self.style.think_required))

    def read_arguments(self, call: ToolCall) -> Any:
        """The arguments of a native call, or their text if they are no JSON object."""
        arguments = arguments_of(call) if call.arguments.strip() else {}
        return call.arguments if arguments is None else arguments

    def read_calls(self, text: str) -> tuple[list[Call], bool]:
        """The calls in a reply's text, and whether they have the form that was asked for.

        They are read where native calls were asked for too, since a server passes on what it cannot parse.
        """
        blocks = list(_CALL_BLOCK.finditer(_before_results(text)))
        calls = [self._true_call(call["name"], call["arguments"]) for block in blocks for call in _calls_of(block[1])]
        return calls, not blocks or (not self.style.use_tools and all(block[2] for block in blocks))

    def echo(self, reply: Reply, command: str) -> str:
        """Without any results that the model made up after its calls."""
        return _before_results(reply.text) if "<tool_call>" in reply.text else reply.text

    def write(self, advice: Advice, turn: int) -> Reply:
        thought = f"<think>{advice.reason}</think>" if advice.reason else ""
        calls = calls_in(advice.command)
        if not (calls and self.style.use_tools):
            return Reply(thought + self.write_command(advice.command), finish_reason="stop")
        native = []
        for index, call in enumerate(calls):
            name: str = call["name"]
            arguments = json.dumps(call["arguments"])
            native.append(ToolCall(f"call_{turn}_{index}", self._spellings.get(name, name), arguments))
        return Reply(thought, tool_calls=tuple(native), finish_reason="tool_calls")

    def write_command(self, command: str) -> str:
        blocks = (json.dumps(call, ensure_ascii=False).replace("</", "<\\/") for call in calls_in(command))
        return "\n".join(f"<tool_call>{block}</tool_call>" for block in blocks) or reply_in(command)

    def _true_call(self, name: str, arguments: Any) -> Call:
        """By the environment's own name for the tool."""
        names = (true for true, spelt in self._spellings.items() if spelt == name and self.style.use_tools)
        return {"name": next(names, name), "arguments": arguments}


def provider_names(names: Iterable[str]) -> dict[str, str]:
    """A distinct name that every provider takes, for each of these. Adding a name changes none before it."""
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(names):
        spelt = _REFUSED_IN_A_NAME.sub("_", name)
        if len(spelt) > _LONGEST_NAME or spelt in spellings.values():
            suffix = f"_{fingerprint([name])[:8]}"
            spelt = spelt[: _LONGEST_NAME - len(suffix)] + suffix
        spellings[name] = spelt
    return spellings


def _before_results(text: str) -> str:
    start = text.find("<tool_call>")
    end = text.find("<tool_response>", start)
    return text if start < 0 or end < 0 else text[:end]


def _calls_of(block: str) -> list[Call]:
    """The call in a block, or its list of calls. One that cannot be read has no name, and its result says so."""
    with suppress(ValueError, RecursionError):
        value = json.loads(block)
        calls = value if isinstance(value, list) else [value]
        calls = [{"arguments": call.get("parameters", {})} | call if isinstance(call, dict) else call for call in calls]
        if calls and all(map(is_call, calls)):
            return calls
    return [{"name": "", "arguments": block.strip()}]
