"""What the gateway's three APIs share. Each turns a request into the OpenAI chat form, and a reply back."""

import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from arlenvs.chat.messages import arguments_text
from arlenvs.chat.protocol import Sampling
from arlenvs.core.types import Message, ModelCall, ToolCall, Usage
from arlenvs.errors import OptionError
from arlenvs.policies.base import Query, QueryError

Json = dict[str, Any]

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)  # what reading a wrong request raises

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
_SAMPLING = ("temperature", "top_p", "top_k", "max_tokens", "stop")
_NO_PARAMETERS = {"type": "object", "properties": {}}


class Answer(NamedTuple):
    """An HTTP response."""

    body: bytes
    status: int = 200
    is_stream: bool = False

    @classmethod
    def of(cls, value: Json, status: int = 200) -> Self:
        """In ASCII, so that a lone surrogate can be sent."""
        return cls(json.dumps(value).encode(), status)

    @classmethod
    def of_events(cls, events: Iterable[Json]) -> Self:
        """Server-sent events, with the last line of Chat Completions."""
        lines = (f"data: {data}\n\n" for data in (*map(json.dumps, events), "[DONE]"))
        return cls("".join(lines).encode(), is_stream=True)

    @classmethod
    def of_named_events(cls, events: Iterable[Json]) -> Self:
        """Server-sent events, each named after its type."""
        lines = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        return cls("".join(lines).encode(), is_stream=True)


class Problem(NamedTuple):
    """Why a request is refused."""

    status: int
    message: str
    is_overflow: bool = False


class Api(ABC):
    """One API, for one episode."""

    @abstractmethod
    def read(self, body: Json) -> list[Query]:
        """A query for each reply that is asked for. It raises `QueryError`, or one of `MALFORMED`."""

    @abstractmethod
    def write(self, body: Json, calls: Sequence[ModelCall]) -> Answer:
        """The response to the request `body`, whole or as a stream."""

    def refusal(self, problem: Problem) -> Answer:
        """In OpenAI's form. Frameworks know an overflow by its code, or by these words."""
        lead = "This model's maximum context length is exceeded. " if problem.is_overflow else ""
        kind = "invalid_request_error" if problem.status < 500 else "server_error"
        code = "context_length_exceeded" if problem.is_overflow else None
        error = {"message": lead + problem.message, "type": kind, "param": None, "code": code}
        return Answer.of({"error": error}, problem.status)


def query_of(messages: list[Message], tools: Sequence[Json], **settings: Any) -> Query:
    """`settings` have their names in Chat Completions. One that is None is left out."""
    if not messages:
        raise QueryError("A request needs at least one message.")
    try:
        sampling = Sampling.parse({key: settings.pop(key, None) for key in _SAMPLING}, "The request").given()
    except OptionError as error:
        raise QueryError(str(error)) from None
    stops = list(filter(None, sampling.pop("stop", ())))
    given = {key: value for key, value in settings.items() if value is not None}
    if not tools:  # providers refuse these without tools
        given = {key: value for key, value in given.items() if key not in ("tool_choice", "parallel_tool_calls")}
    names = [tool["function"]["name"] for tool in tools]
    choice = given.get("tool_choice", "auto")
    is_known = (
        choice["function"]["name"] in names if isinstance(choice, dict) else choice in ("auto", "none", "required")
    )
    if not is_known:
        raise QueryError("tool_choice is auto, none, required, or one of the request's tools.")
    if not isinstance(given.get("response_format", {}).get("json_schema", {}), dict):
        raise QueryError("json_schema is an object.")
    return Query(messages, list(tools) or None, given | sampling | ({"stop": stops} if stops else {}))


def message(role: str, content: str | list[Json] | None, calls: Sequence[Json] = (), **more: str | None) -> Message:
    """A message in the one form that is recorded: its content is a string, unless it has an image."""
    if role not in _ROLES:
        raise QueryError(f"{role!r:.40} is no role. The roles are {', '.join(_ROLES)}.")
    if isinstance(content, list) and all(part["type"] == "text" for part in content):
        content = ("" if role == "assistant" else "\n").join(part["text"] for part in content)
    given = {key: text(value) for key, value in more.items() if value}
    shaped = {"role": _ROLES[role], "content": content if isinstance(content, list) else text(content or ""), **given}
    return shaped | ({"tool_calls": list(calls)} if calls else {})


def text_part(value: str) -> Json:
    """A part of a message's content."""
    return {"type": "text", "text": text(value)}


def image_part(url: str) -> Json:
    """A part of a message's content."""
    return {"type": "image_url", "image_url": {"url": text(url)}}


def tool_call(call_id: str, name: str, arguments: Any) -> Json:
    """A call in a history. A model must not be able to break its next request by writing arguments that are no JSON."""
    written = arguments if isinstance(arguments, str) else json.dumps(arguments)
    function = {"name": text(name), "arguments": arguments_text(ToolCall("", "", written))}
    return {"id": text(call_id), "type": "function", "function": function}


def function_tool(tool: Mapping[str, Any], parameters: Json | None) -> Json:
    """A tool that the agent offers."""
    function: Json = {"name": text(tool["name"]), "description": text(tool.get("description") or "")}
    function |= {"parameters": dict(parameters or _NO_PARAMETERS)} | ({"strict": True} if tool.get("strict") else {})
    return {"type": "function", "function": function}


def named_choice(name: str) -> Json:
    """The `tool_choice` that forces a call of one tool."""
    return {"type": "function", "function": {"name": name}}


def text(value: Any) -> str:
    """`value`, if it is a string."""
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.60} stands where a string belongs")
    return value


def unsupported(what: str, kind: object) -> QueryError:
    """For something that only its provider's own servers could give a meaning."""
    return QueryError(f"The gateway takes no {what} of the type {kind!r:.60}.")


def usage_of(calls: Sequence[ModelCall]) -> Usage:
    """The prompt counts once, as it does for several choices."""
    counted = [call.reply.usage or Usage() for call in calls]
    return Usage(counted[0].prompt_tokens, sum(usage.completion_tokens for usage in counted))


def new_id(prefix: str) -> str:
    """An id for a response, or for one of its items."""
    return prefix + secrets.token_hex(12)
