"""OpenAI's Chat Completions."""

import time
from collections.abc import Iterator, Sequence

from arlenvs.agents import wire
from arlenvs.agents.wire import Answer, Api, Json
from arlenvs.core.types import Message, ModelCall, Reply
from arlenvs.policies.base import Query, QueryError

_MOST_CHOICES = 16
# The fields that we read ourselves, and those that are only about a provider's own books. All others go to the model.
_NOT_SETTINGS = (
    *("model", "messages", "tools", "n", "max_tokens", "max_completion_tokens", "stream", "stream_options", "api"),
    *("logprobs", "top_logprobs", "store", "metadata", "user", "safety_identifier", "prompt_cache_key", "service_tier"),
)


class ChatCompletions(Api):
    def read(self, body: Json) -> list[Query]:
        count = body.get("n") or 1
        if count not in range(1, _MOST_CHOICES + 1):
            raise QueryError(f"n is from 1 to {_MOST_CHOICES}.")
        query = wire.query_of(
            list(map(_message, body["messages"])),
            list(map(_tool, body.get("tools") or ())),
            max_tokens=body.get("max_completion_tokens") or body.get("max_tokens"),
            **{name: value for name, value in body.items() if name not in _NOT_SETTINGS},
        )
        return [query] * count

    def write(self, body: Json, calls: Sequence[ModelCall]) -> Answer:
        counted = wire.usage_of(calls)
        usage = {
            "prompt_tokens": counted.prompt_tokens,
            "completion_tokens": counted.completion_tokens,
            "total_tokens": counted.prompt_tokens + counted.completion_tokens,
        }
        head = {"id": wire.new_id("chatcmpl-"), "created": int(time.time()), "model": body.get("model", "")}
        choices = [_choice(index, call.reply) for index, call in enumerate(calls)]
        if not body.get("stream"):
            return Answer.of(head | {"object": "chat.completion", "choices": choices, "usage": usage})
        chunks: list[Json] = [{"choices": [chunk]} for choice in choices for chunk in _chunks(choice)]
        options = body.get("stream_options")
        if isinstance(options, dict) and options.get("include_usage"):
            chunks.append({"choices": [], "usage": usage})
        return Answer.of_events(head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks)


def _message(given: Json) -> Message:
    content = given.get("content")
    calls = [
        wire.tool_call(call.get("id") or "", call["function"]["name"], call["function"].get("arguments"))
        for call in given.get("tool_calls") or ()
    ]
    return wire.message(
        given["role"],
        list(map(_part, content)) if isinstance(content, list) else content,
        calls,
        **{key: given.get(key) for key in ("name", "tool_call_id", "reasoning_content")},
    )


def _part(part: Json) -> Json:
    if part["type"] in ("text", "refusal"):
        return wire.text_part(part[part["type"]])
    if part["type"] == "image_url":
        return wire.image_part(part["image_url"]["url"])
    raise wire.unsupported("content", part["type"])


def _tool(tool: Json) -> Json:
    if tool.get("type", "function") != "function":
        raise wire.unsupported("tool", tool["type"])
    return wire.function_tool(tool["function"], tool["function"].get("parameters"))


def _choice(index: int, reply: Reply) -> Json:
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in reply.tool_calls
    ]
    message: Json = {"role": "assistant", "content": reply.text or (None if calls else "")}
    message |= {"tool_calls": calls} if calls else {}
    message |= {"reasoning_content": reply.reasoning} if reply.reasoning else {}
    finish_reason = "length" if reply.cut_short else "tool_calls" if calls else "stop"
    return {"index": index, "message": message, "finish_reason": finish_reason, "logprobs": None}


def _chunks(choice: Json) -> Iterator[Json]:
    message = dict(choice["message"])
    calls = message.pop("tool_calls", ())
    for delta in (message, *({"tool_calls": [call | {"index": at}]} for at, call in enumerate(calls))):
        yield {"index": choice["index"], "delta": delta, "finish_reason": None}
    yield {"index": choice["index"], "delta": {}, "finish_reason": choice["finish_reason"]}
