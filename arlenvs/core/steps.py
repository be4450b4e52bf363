"""What an environment's own code returns."""

from collections.abc import Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeVar

StateT = TypeVar("StateT")
StopReason = Literal["done", "max_turns", "void", "context", "error"]
Info = dict[str, Any]


class Start(NamedTuple, Generic[StateT]):
    """The beginning of a task."""

    state: StateT
    observation: str
    instruction: str
    actions: Sequence[str] | None = None  # the admissible commands, where they can be listed


class Step(NamedTuple, Generic[StateT]):
    """The result of one command."""

    state: StateT
    observation: str
    reward: float = 0.0
    done: bool = False
    success: bool = False
    score: float | None = None  # 0 to 1; left out, it is 1 on success and 0 otherwise
    valid: bool = True  # the command was understood
    actions: Sequence[str] | None = None
    submitted: str | None = None  # the final answer, where there is one
    stop_reason: Literal["done", "void"] = "done"  # read only when `done`


class Advice(NamedTuple):
    """An expert's next command, with a short true reason."""

    command: str
    reason: str
