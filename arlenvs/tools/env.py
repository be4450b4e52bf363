"""What the environments that are made of tools share."""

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
    """A JSON list of which each reader gets a copy, since no two infos may share an object."""

    def __init__(self, value: list[Any]) -> None:
        self._containers: list[Any] = [value]
        self._places: list[tuple[int, Any]] = []  # of each further container: its parent's number, and its key there
        for number, container in enumerate(self._containers):  # which grows meanwhile
            for key, item in container.items() if isinstance(container, dict) else enumerate(container):
                if isinstance(item, dict | list):
                    self._containers.append(item)
                    self._places.append((number, key))

    def copy(self) -> Any:
        """Every step pays for this. It shares the strings, and so is far quicker than `deepcopy` or `marshal`."""
        copies = [container.copy() for container in self._containers]
        for (parent, key), child in zip(self._places, copies[1:], strict=True):
            copies[parent][key] = child
        return copies[0]


def no_such_tool(name: str, known: Iterable[str]) -> str:
    """What a model is told when it calls a tool that it does not have."""
    names = list(known)
    if not name:
        return 'Error: This call cannot be read. A call is a JSON object like {"name": "NAME", "arguments": {...}}.'
    return f"Error: {unknown('tool', name[:100], names)}" if names else "Error: There are no tools here."
