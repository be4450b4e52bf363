"""What the environments that are made of tools share."""

import marshal
from collections.abc import Iterable
from typing import Any

from arlenvs.chat.tool_prompt import ToolPrompt
from arlenvs.core.env import Env
from arlenvs.core.types import StateT
from arlenvs.errors import unknown


class ToolEnv(Env[StateT]):
    """Its commands are those of `core.calls`, and `info["tools"]` lists the tools of the present turn."""

    prompt = ToolPrompt
    stands_in = True
    reads_data = True
    calls_tools = True


class Frozen:
    """JSON values of which each reader gets a copy, since no two infos may share an object."""

    def __init__(self, value: Any) -> None:
        self._stored = marshal.dumps(value)

    def copy(self) -> Any:
        """It takes a twentieth of the time of `copy.deepcopy`."""
        return marshal.loads(self._stored)


def no_such_tool(name: str, known: Iterable[str]) -> str:
    """What a model is told when it calls a tool that it does not have."""
    names = list(known)
    if not name:
        return 'Error: This call cannot be read. A call is a JSON object like {"name": "NAME", "arguments": {...}}.'
    return f"Error: {unknown('tool', name[:100], names)}" if names else "Error: There are no tools here."
