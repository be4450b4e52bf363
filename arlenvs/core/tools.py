"""Commands offered as native tool calls."""

import json
from dataclasses import dataclass
from typing import Any

from arlenvs.core.messages import ToolCall


@dataclass(frozen=True, slots=True)
class Tool:
    """A function of one string, which becomes a command by filling the `{}` of `command`."""

    name: str
    description: str
    parameter: str
    command: str = "{}"
    choices: tuple[str, ...] = ()

    def schema(self) -> dict[str, Any]:
        """The tool in the OpenAI form."""
        value = {"type": "string", **({"enum": list(self.choices)} if self.choices else {})}
        parameters = {"type": "object", "properties": {self.parameter: value}, "required": [self.parameter]}
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}

    def read(self, call: ToolCall) -> str | None:
        """The command that `call` gives, if it is a well-formed call of this tool."""
        value = (arguments_of(call) or {}).get(self.parameter)
        if call.name != self.name or not isinstance(value, str | int | float):
            return None
        return self.command.replace("{}", str(value).strip())

    def write(self, command: str, call_id: str) -> ToolCall | None:
        """The call that gives `command`, if this tool can."""
        before, _, after = self.command.partition("{}")
        if not (command.startswith(before) and command.endswith(after)):
            return None
        value = command.removeprefix(before).removesuffix(after)
        return ToolCall(call_id, self.name, json.dumps({self.parameter: value}))


def arguments_of(call: ToolCall) -> dict[str, Any] | None:
    """The arguments of a call, or None if they are not a JSON object. Some models encode them twice."""
    try:
        arguments = json.loads(call.arguments)
        if isinstance(arguments, str):
            arguments = json.loads(arguments)
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None
