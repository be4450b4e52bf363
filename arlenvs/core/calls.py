"""The commands and observations of environments that are made of tools.

A command that is a JSON array of `{"name", "arguments"}` objects makes those calls, and its observation is a JSON array
with one text for each. Any other command is a plain reply.
"""

import json
from collections.abc import Sequence
from typing import Any

# `name` is a string. `arguments` is a dict, unless the model wrote something else there.
Call = dict[str, Any]
# `name`, `description` and `parameters`, which is a JSON schema.
ToolSpec = dict[str, Any]

# Whatever is nested deeper could overflow the stack of the code that handles it.
_MOST_NESTING = 100


def call(name: str, /, **arguments: Any) -> Call:
    """A call of the tool `name`."""
    return {"name": name, "arguments": arguments}


def calls_command(calls: Sequence[Call]) -> str:
    """The command that makes these calls."""
    return json.dumps(calls, ensure_ascii=False)


def calls_in(command: str) -> list[Call]:
    """The calls that a command makes. A plain reply has none."""
    calls = _json_that_begins(command, "[")
    if not (calls and all(map(is_call, calls))):
        return []
    may_be_deep = command.count("[") + command.count("{") > _MOST_NESTING
    return [] if may_be_deep and _is_too_deep(calls) else calls


def is_call(value: Any) -> bool:
    """Whether a JSON value has the form of one call."""
    return isinstance(value, dict) and isinstance(value.get("name"), str) and "arguments" in value


def reply_command(text: str) -> str:
    """The command for a plain reply. One that would be read as anything else is written as a JSON string."""
    return json.dumps(text, ensure_ascii=False) if _would_be_misread(text) else text


def reply_in(command: str) -> str:
    """The reverse of `reply_command`."""
    text = _json_that_begins(command, '"')
    return text if text and _would_be_misread(text) else command


def results_observation(results: Sequence[str]) -> str:
    """The observation that gives the result of each call."""
    return json.dumps(results, ensure_ascii=False)


def results_in(observation: str, command: str) -> list[str]:
    """The result of each call of `command`. There are none if it made no calls, or if they were not run."""
    count = len(calls_in(command))
    results = _json_that_begins(observation, "[") if count else None
    return results if results and len(results) == count and all(isinstance(text, str) for text in results) else []


def _would_be_misread(text: str) -> bool:
    """Whether it makes calls, or is a reply of that kind written as a JSON string any number of times."""
    while inner := _json_that_begins(text, '"'):
        text = inner
    return bool(calls_in(text))


def _json_that_begins(text: str, first: str) -> Any:
    if not text.lstrip().startswith(first):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _is_too_deep(values: list[Any]) -> bool:
    for _ in range(_MOST_NESTING):
        containers = (value for value in values if isinstance(value, list | dict))
        values = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    return bool(values)
