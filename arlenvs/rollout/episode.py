"""The one record of play, for evaluation, export, the viewer and training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from arlenvs.core.errors import DataError
from arlenvs.core.messages import Message, Reply, ToolCall, Usage
from arlenvs.core.steps import Info, StopReason

Record = TypeVar("Record")
# A part replaces the environment's reward in the return, joins the return, or stays on its own turn.
Role = Literal["outcome", "return", "turn"]

_TOKEN_FIELDS = ("prompt_ids", "token_ids", "logprobs", "policy_versions")


@dataclass(frozen=True, slots=True)
class Turn:
    observation: str  # before acting
    messages: list[Message]  # as sent; where history appends, only those since the turn before
    reply: Reply
    command: str
    format_valid: bool
    valid: bool
    reward: float  # always the environment's
    player: str
    policy_seconds: float = 0.0
    env_seconds: float = 0.0
    parts: dict[str, float] = field(default_factory=dict)  # other rewards, by name


@dataclass(frozen=True, slots=True)
class Episode:
    env: str
    task_id: str
    sample: int
    success: bool | None  # None, like `score`, if it ended in an error
    score: float | None
    stop_reason: StopReason
    turns: list[Turn]
    tags: dict[str, str] = field(default_factory=dict)
    reset: dict[str, Any] = field(default_factory=dict)  # the arguments of `reset`
    observation: str = ""  # the last one
    info: Info = field(default_factory=dict)  # the last one
    appends: bool = False  # whether each prompt extends the one before
    tools: list[dict[str, Any]] | None = None
    error: str | None = None
    branch: dict[str, int] | None = None  # the recorded `sample` that it continues, and from which `turn`
    roles: dict[str, Role] = field(default_factory=dict)  # of the parts that its turns should have

    @property
    def reward(self) -> float:
        """The sum of the environment's rewards."""
        return sum(turn.reward for turn in self.turns)

    @property
    def total(self) -> float:
        """The episode's return."""
        return sum(self.rewards("outcome", "return"))

    def rewards(self, *roles: Role) -> list[float]:
        """For each turn, the sum of the parts in these roles. With no outcome part, `reward` is the outcome."""
        names = [name for name, role in self.roles.items() if role in roles]
        with_reward = "outcome" in roles and "outcome" not in self.roles.values()
        try:
            return [turn.reward * with_reward + sum(turn.parts[name] for name in names) for turn in self.turns]
        except KeyError as missing:
            raise DataError(f"{self.task_id}, sample {self.sample}, has not been scored for {missing}.") from None

    def prompt(self, turn: int) -> list[Message]:
        """Exactly the messages that the policy saw at `turns[turn]`."""
        index = range(len(self.turns))[turn]
        first = 0 if self.appends else index
        return [message for past in self.turns[first : index + 1] for message in past.messages]

    def to_json(self, *, tokens: bool = False) -> dict[str, Any]:
        """As JSON values. Token arrays are large, so they are kept only on request."""
        turns = [_values(turn) | {"reply": _reply_to_json(turn.reply, tokens)} for turn in self.turns]
        return _values(self) | {"turns": turns}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Episode":
        """Fields that this release does not know are ignored."""
        turns = [_build(Turn, turn, reply=_reply_from_json(turn["reply"])) for turn in stored["turns"]]
        return _build(cls, stored, turns=turns)


def _values(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__slots__}


def _build(record_type: type[Record], stored: Mapping[str, Any], **nested: Any) -> Record:
    known = record_type.__slots__  # type: ignore[attr-defined]
    return record_type(**{name: stored[name] for name in known if name in stored} | nested)


def _reply_to_json(reply: Reply, tokens: bool) -> dict[str, Any]:
    values = _values(reply)
    values["tool_calls"] = [_values(call) for call in reply.tool_calls] or None
    values["usage"] = reply.usage and _values(reply.usage)
    for name in _TOKEN_FIELDS:
        values[name] = list(values[name]) if tokens and values[name] is not None else None
    return {name: value for name, value in values.items() if value is not None}


def _reply_from_json(stored: Mapping[str, Any]) -> Reply:
    calls = tuple(_build(ToolCall, call) for call in stored.get("tool_calls") or ())
    usage = _build(Usage, stored["usage"]) if stored.get("usage") else None
    tokens = {name: tuple(stored[name]) for name in _TOKEN_FIELDS if stored.get(name) is not None}
    return _build(Reply, stored, tool_calls=calls, usage=usage, **tokens)
