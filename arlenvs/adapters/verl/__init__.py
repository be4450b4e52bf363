"""An agent loop for verl. `CONFIG` is the path of its YAML entry."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from arlenvs.adapters.verl.loop import AgentLoop

__all__ = ["CONFIG", "AgentLoop"]

CONFIG = Path(__file__).with_name("agent_loop.yaml")


def __getattr__(name: str) -> Any:
    if name != "AgentLoop":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from arlenvs.adapters.verl.loop import AgentLoop

    return AgentLoop
