"""What goes to a model, and what comes back."""

from dataclasses import dataclass
from typing import Any

from arlenvs.core.errors import ReplyTypeError

# In the OpenAI chat form: `role` and `content`, and where they apply `tool_calls` or `tool_call_id`.
Message = dict[str, Any]

# A longer reply is not parsed: it makes an invalid turn.
MAX_REPLY_CHARS = 1_000_000


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # as the model wrote them, so not always valid JSON


@dataclass(frozen=True, slots=True)
class Usage:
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

    @classmethod
    def of(cls, reply: "str | Reply", source: str = "The caller") -> "Reply":
        if isinstance(reply, Reply):
            return reply
        if isinstance(reply, str):
            return cls(reply)
        raise ReplyTypeError(f"{source} gave {reply!r:.60} as a reply, which must be a str or an arlenvs.Reply.")

    @property
    def cut_short(self) -> bool:
        return self.finish_reason == "length"

    @property
    def too_long(self) -> bool:
        return len(self.text) + sum(len(call.arguments) for call in self.tool_calls) > MAX_REPLY_CHARS
