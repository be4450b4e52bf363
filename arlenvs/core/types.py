"""The vocabulary that every package shares: tasks, steps, messages, replies, and the record of an episode."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from arlenvs.core.compact import TOKEN_FIELDS, pack_calls, unpack_calls, unpack_tokens
from arlenvs.errors import DataError, ReplyTypeError

StateT = TypeVar("StateT")
StopReason = Literal["done", "max_turns", "void", "context", "error"]
Info = dict[str, Any]
# In the OpenAI chat form: `role` and `content`, and where they apply `tool_calls` or `tool_call_id`.
Message = dict[str, Any]
# A reward's part replaces the environment's reward in the return, joins the return, or stays on its own turn.
Role = Literal["outcome", "return", "turn"]
# How prompts are worded, and how replies are read. "classic" is as in the first release.
Edition = Literal["current", "classic"]
EDITION_KEYS = ("wording", "reading")

# A longer reply is not parsed: it makes an invalid turn.
MAX_REPLY_CHARS = 1_000_000


def without_classic(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as they are stored. The first release stored no edition, so one that is absent means "classic"."""
    return {key: value for key, value in settings.items() if not (key in EDITION_KEYS and value == "classic")}


def classic_editions(stored: Mapping[str, Any]) -> dict[str, Edition]:
    """The chat options that `without_classic` left out of these stored settings."""
    return {key: "classic" for key in EDITION_KEYS if key not in stored}


# What an environment's own code gives.


@dataclass(frozen=True, slots=True)
class Task:
    """One problem of an environment.

    Reports break results down by `tags`; a `cluster` tag groups related tasks for intervals.
    `data` is the environment's own: it may hold the answer, and never reaches a model or a run folder.
    """

    id: str
    tags: Mapping[str, str] = field(default_factory=dict, hash=False)
    data: Any = field(default=None, repr=False, compare=False)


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


# What a model is offered, and what it gives back.


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A native tool call in a reply."""

    id: str
    name: str
    arguments: str  # as the model wrote them, so not always valid JSON
    extra: dict[str, Any] | None = field(default=None, hash=False)  # as for `Reply`


@dataclass(frozen=True, slots=True)
class Tool:
    """A command offered as a native tool: a function of one string, which fills the `{}` of `command`."""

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
        """The call of this tool that gives `command`, under the id `call_id`. It is None if no call of it does."""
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


@dataclass(frozen=True, slots=True)
class Usage:
    """How many tokens one model call read and wrote."""

    prompt_tokens: int = 0
    completion_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's whole reply, never edited. A token-level policy also fills the four token fields."""

    text: str = ""
    reasoning: str | None = None  # when it came in a field of its own
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: str | None = None
    usage: Usage | None = None
    prompt_ids: tuple[int, ...] | None = None
    token_ids: tuple[int, ...] | None = None
    logprobs: tuple[float, ...] | None = None
    policy_versions: tuple[int, ...] | None = None
    player: str | None = None  # who wrote it, if not the policy itself
    # Other fields that its server gave, such as a signature. A history that appends hands them back unchanged.
    extra: dict[str, Any] | None = field(default=None, hash=False)
    opening_entropy: float | None = None  # summed over its first tokens, where the sampler measures that

    @classmethod
    def of(cls, reply: "str | Reply", source: str = "The caller") -> "Reply":
        """A string as a `Reply`. Any other type raises a `TypeError` that names `source`."""
        if isinstance(reply, Reply):
            return reply
        if isinstance(reply, str):
            return cls(reply)
        raise ReplyTypeError(f"{source} gave {reply!r:.60} as a reply, which must be a str or an arlenvs.Reply.")

    @property
    def cut_short(self) -> bool:
        """Whether a token limit ended it."""
        return self.finish_reason == "length"

    @property
    def too_long(self) -> bool:
        """Whether it has over a million characters, and so is not read."""
        return len(self.text) + sum(len(call.arguments) for call in self.tool_calls) > MAX_REPLY_CHARS


# The one record of play, for evaluation, export, the viewer and training.


@dataclass(frozen=True, slots=True)
class Turn:
    """What the policy was shown, what it replied, and what the environment made of that.

    An agent gives bare commands. Its turn has no messages, its reply is the command, and `Episode.model_calls` holds
    what its model saw and said.
    """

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
    tools: list[dict[str, Any]] | None = None  # those that were offered natively, in the OpenAI form


@dataclass(frozen=True, slots=True)
class ModelCall:
    """One request of an agent's to its model, in the OpenAI chat form whatever its protocol, and the reply."""

    messages: list[Message]  # the whole prompt
    reply: Reply
    turn: int  # how many turns had been played when the reply came
    tools: list[dict[str, Any]] | None = None
    parent: int | None = None  # the number of the latest call whose prompt and reply begin this prompt
    settings: dict[str, Any] = field(default_factory=dict)  # what else the agent asked for, such as `tool_choice`
    seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class Episode:
    """One try at one task, from its reset to its end. `env`, `task_id` and `sample` name it within a run."""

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
    tools: list[dict[str, Any]] | None = None  # of the first turn
    error: str | None = None
    branch: dict[str, int] | None = None  # the recorded `sample` that it continues, and from which `turn`
    roles: dict[str, Role] = field(default_factory=dict)  # of the parts that its turns should have
    agent: str | None = None  # its name, if one played in place of our loop
    model_calls: list[ModelCall] = field(default_factory=list)  # an agent's, in the order of their replies
    dead_end: bool = False  # it ran out of turns where no number of them could have won; only runs look for that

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
        """Exactly the messages that the policy saw at `turns[turn]`. For an agent, those of its last call before it."""
        index = range(len(self.turns))[turn]
        if self.agent:
            return next((call.messages for call in reversed(self.model_calls) if call.turn <= index), [])
        first = 0 if self.appends else index
        return [message for past in self.turns[first : index + 1] for message in past.messages]

    def to_json(self, *, tokens: bool = False) -> dict[str, Any]:
        """The episode as JSON values, which `from_json` reads back.

        Args:
            tokens: Keep the ids and log-probs of the replies too. They are large.
        """
        turns = []
        offered = self.tools
        for turn in self.turns:
            turns.append(_fields_of(turn) | {"reply": _reply_to_json(turn.reply, tokens)})
            if turn.tools in (None, offered):  # tools are long, so they are stored only where they change
                del turns[-1]["tools"]
            offered = turn.tools or offered
        calls = [_fields_of(call) | {"reply": _reply_to_json(call.reply, tokens)} for call in self.model_calls]
        values = _fields_of(self) | {"turns": turns, "model_calls": pack_calls(calls)}
        if not self.agent:
            del values["agent"], values["model_calls"]
        if not self.dead_end:
            del values["dead_end"]
        return values

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Episode":
        """The reverse of `to_json`. Fields that this release does not know are ignored."""
        calls = unpack_calls(stored.get("model_calls", ()))
        tokens = unpack_tokens(stored["tokens"]) if "tokens" in stored else repeat({})
        model_calls = [
            ModelCall(**_known(ModelCall, call) | {"reply": _reply_from_json(call["reply"] | next(tokens, {}))})
            for call in calls
        ]
        turns = []
        offered = stored.get("tools")
        for turn in stored["turns"]:
            offered = turn.get("tools", offered)
            reply = _reply_from_json(turn["reply"] | next(tokens, {}))
            turns.append(Turn(**_known(Turn, turn) | {"reply": reply, "tools": offered}))
        return cls(**_known(cls, stored) | {"turns": turns, "model_calls": model_calls})


def calls_of(episode: Episode) -> Iterator[ModelCall]:
    """Each call of the model, whoever played: our own loop makes one a turn."""
    if episode.agent:
        return iter(episode.model_calls)
    return (ModelCall(episode.prompt(at), turn.reply, at, turn.tools) for at, turn in enumerate(episode.turns))


def replies_by_turn(episode: Episode) -> list[list[Reply]]:
    """What the model wrote for each turn. What it wrote after an agent's last turn counts for that one."""
    if not episode.agent:
        return [[turn.reply] for turn in episode.turns]
    replies: list[list[Reply]] = [[] for _ in episode.turns]
    for call in episode.model_calls if replies else ():
        replies[min(call.turn, len(replies) - 1)].append(call.reply)
    return replies


def _fields_of(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__slots__}


def _known(record_type: Any, stored: Mapping[str, Any]) -> Any:
    return {name: stored[name] for name in record_type.__slots__ if name in stored}


def _reply_to_json(reply: Reply, tokens: bool) -> dict[str, Any]:
    values = _fields_of(reply)
    values["tool_calls"] = [_without_none(_fields_of(call)) for call in reply.tool_calls] or None
    values["usage"] = reply.usage and _fields_of(reply.usage)
    for name in TOKEN_FIELDS:
        values[name] = list(values[name]) if tokens and values[name] is not None else None
    return _without_none(values)


def _without_none(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _reply_from_json(stored: Mapping[str, Any]) -> Reply:
    calls = tuple(ToolCall(**_known(ToolCall, call)) for call in stored.get("tool_calls") or ())
    usage = Usage(**_known(Usage, stored["usage"])) if stored.get("usage") else None
    tokens = {name: tuple(stored[name]) for name in TOKEN_FIELDS if stored.get(name) is not None}
    return Reply(**_known(Reply, stored) | tokens | {"tool_calls": calls, "usage": usage})
