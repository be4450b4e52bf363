"""Anthropic's Messages, in which calls and their results are blocks of a message."""

import json
from collections.abc import Iterator, Sequence

from arlenvs.agents import wire
from arlenvs.agents.wire import Answer, Api, Json, Problem
from arlenvs.core.types import Message, ModelCall, Reply, arguments_of
from arlenvs.policies.base import Query

_ERRORS = {400: "invalid_request_error", 401: "authentication_error", 404: "not_found_error"}
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
# Claude Code's first system block differs from request to request, so no history would match an earlier one.
_BILLING = "x-anthropic-billing-header:"
_NOT_CONTENT = ("tool_use", "tool_result", "thinking", "redacted_thinking")


class AnthropicMessages(Api):
    def read(self, body: Json) -> list[Query]:
        blocks = [block for block in _blocks(body.get("system") or []) if not block["text"].startswith(_BILLING)]
        system = [wire.message("system", list(map(_part, blocks)))] if blocks else []
        choice = body.get("tool_choice") or {}
        named = wire.named_choice(choice["name"]) if "name" in choice else None
        schema = ((body.get("output_config") or {}).get("format") or {}).get("schema")
        query = wire.query_of(
            system + [message for given in body["messages"] for message in _messages(given)],
            list(map(_tool, body.get("tools") or ())),
            stop=body.get("stop_sequences"),
            tool_choice=named or (_CHOICES[choice["type"]] if choice else None),
            parallel_tool_calls=False if choice.get("disable_parallel_tool_use") else None,
            response_format=schema and {"type": "json_schema", "json_schema": {"name": "output", "schema": schema}},
            **{name: body.get(name) for name in ("max_tokens", "temperature", "top_p", "top_k")},
        )
        return [query]

    def write(self, body: Json, calls: Sequence[ModelCall]) -> Answer:
        reply = calls[0].reply
        counted = wire.usage_of(calls)
        message = {
            "id": wire.new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": body.get("model", ""),
            "content": list(_content(reply)),
            "stop_reason": "max_tokens" if reply.cut_short else "tool_use" if reply.tool_calls else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": counted.prompt_tokens, "output_tokens": counted.completion_tokens},
        }
        return Answer.of_named_events(_events(message)) if body.get("stream") else Answer.of(message)

    def refusal(self, problem: Problem) -> Answer:
        """Clients know an overflow by these words."""
        lead = "prompt is too long: " if problem.is_overflow else ""
        error = {"type": _ERRORS.get(problem.status, "api_error"), "message": lead + problem.message}
        return Answer.of({"type": "error", "error": error}, problem.status)


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _messages(given: Json) -> Iterator[Message]:
    """Each result becomes a message of its own."""
    blocks = _blocks(given["content"])
    results = [block for block in blocks if block["type"] == "tool_result"]
    for result in results:
        content = list(map(_part, _blocks(result.get("content") or "")))
        yield wire.message("tool", content, tool_call_id=result["tool_use_id"])
    parts = [_part(block) for block in blocks if block["type"] not in _NOT_CONTENT]
    calls = [wire.tool_call(each["id"], each["name"], each["input"]) for each in blocks if each["type"] == "tool_use"]
    reasoning = "\n".join(block["thinking"] for block in blocks if block["type"] == "thinking")
    if parts or calls or not results:
        yield wire.message(given["role"], parts, calls, reasoning_content=reasoning)


def _part(block: Json) -> Json:
    if block["type"] == "text":
        return wire.text_part(block["text"])
    if block["type"] != "image":
        raise wire.unsupported("block", block["type"])
    source = block["source"]
    return wire.image_part(source.get("url") or f"data:{source['media_type']};base64,{source['data']}")


def _tool(tool: Json) -> Json:
    if tool.get("type") not in (None, "custom"):
        raise wire.unsupported("tool", tool["type"])
    return wire.function_tool(tool, tool.get("input_schema"))


def _content(reply: Reply) -> Iterator[Json]:
    if reply.reasoning:
        yield {"type": "thinking", "thinking": reply.reasoning, "signature": ""}
    if reply.text or not reply.tool_calls:
        yield {"type": "text", "text": reply.text}
    for call in reply.tool_calls:
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_of(call) or {}}


def _events(message: Json) -> Iterator[Json]:
    begun = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 0}}
    yield {"type": "message_start", "message": message | begun}
    for index, block in enumerate(message["content"]):
        kind = block["type"]
        if kind == "tool_use":
            empty: Json = {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        else:
            empty = {kind: ""}
            delta = {"type": f"{kind}_delta", kind: block[kind]}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {key: message[key] for key in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}
