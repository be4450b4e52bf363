"""OpenAI's Responses, in which a conversation is a list of items."""

import time
from collections.abc import Iterable, Iterator, Sequence

from arlenvs.agents import wire
from arlenvs.agents.wire import Answer, Api, Json
from arlenvs.core.types import Message, ModelCall, Reply
from arlenvs.policies.base import Query, QueryError

_BEFORE_ITS_BODY: dict[str, Json] = {
    "message": {"content": []},
    "function_call": {"arguments": ""},
    "reasoning": {"summary": []},
}


class Responses(Api):
    """It keeps its own responses and their items, since a later request may name one in place of sending it."""

    def __init__(self) -> None:
        self._conversations: dict[str, list[Json]] = {}
        self._items: dict[str, Json] = {}

    def read(self, body: Json) -> list[Query]:
        system = [wire.message("system", body["instructions"])] if body.get("instructions") else []
        choice = body.get("tool_choice")
        query = wire.query_of(
            system + _messages(self._input_of(body)),
            list(map(_tool, body.get("tools") or ())),
            max_tokens=body.get("max_output_tokens"),
            tool_choice=wire.named_choice(choice["name"]) if isinstance(choice, dict) else choice,
            response_format=_response_format((body.get("text") or {}).get("format")),
            reasoning_effort=(body.get("reasoning") or {}).get("effort"),
            **{name: body.get(name) for name in ("temperature", "top_p", "parallel_tool_calls")},
        )
        return [query]

    def write(self, body: Json, calls: Sequence[ModelCall]) -> Answer:
        reply = calls[0].reply
        counted = wire.usage_of(calls)
        output = list(_output(reply))
        response = {
            "id": wire.new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": body.get("model", ""),
            "status": "incomplete" if reply.cut_short else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if reply.cut_short else None,
            "error": None,
            "output": output,
            "tools": body.get("tools") or [],
            "tool_choice": body.get("tool_choice") or "auto",
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "usage": {
                "input_tokens": counted.prompt_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": counted.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": counted.prompt_tokens + counted.completion_tokens,
            },
        }
        if body.get("store") is not False:
            self._conversations[response["id"]] = [*self._input_of(body), *output]
            self._items |= {item["id"]: item for item in output}
        if not body.get("stream"):
            return Answer.of(response)
        events = (event | {"sequence_number": number} for number, event in enumerate(_events(response)))
        return Answer.of_named_events(events)

    def _input_of(self, body: Json) -> list[Json]:
        given = body.get("input") or []
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        earlier = body.get("previous_response_id")
        named = [item["id"] for item in items if item.get("type") == "item_reference"]
        if (
            body.get("conversation")
            or (earlier and earlier not in self._conversations)
            or set(named) - self._items.keys()
        ):
            raise QueryError("The request names a response, an item or a conversation that this episode does not have.")
        resolved = (self._items[item["id"]] if item.get("type") == "item_reference" else item for item in items)
        return [*self._conversations.get(earlier or "", ()), *resolved]


def _messages(items: Iterable[Json]) -> list[Message]:
    """The items of one reply become one message. Items that only OpenAI knows are left out."""
    messages: list[Message] = []
    for item in items:
        kind = item.get("type", "message")
        if kind == "message":
            new = wire.message(item["role"], _content(item["content"]))
        elif kind == "reasoning" and item.get("summary"):
            new = wire.message("assistant", "", reasoning_content="\n".join(part["text"] for part in item["summary"]))
        elif kind == "function_call":
            new = wire.message("assistant", "", [wire.tool_call(item["call_id"], item["name"], item["arguments"])])
        elif kind == "function_call_output":
            new = wire.message("tool", _content(item["output"]), tool_call_id=item["call_id"])
        else:
            continue
        if messages and messages[-1]["role"] == new["role"] == "assistant":
            last = messages.pop()
            calls = [*last.get("tool_calls", ()), *new.get("tool_calls", ())]
            reasoning = last.get("reasoning_content") or new.get("reasoning_content")
            new = wire.message("assistant", last["content"] + new["content"], calls, reasoning_content=reasoning)
        messages.append(new)
    return messages


def _content(content: str | list[Json]) -> str | list[Json]:
    return list(map(_part, content)) if isinstance(content, list) else content


def _part(part: Json) -> Json:
    if part["type"] in ("input_text", "output_text", "text", "refusal"):
        return wire.text_part(part["refusal" if part["type"] == "refusal" else "text"])
    if part["type"] == "input_image":
        return wire.image_part(part["image_url"])
    raise wire.unsupported("content", part["type"])


def _tool(tool: Json) -> Json:
    if tool["type"] != "function":
        raise wire.unsupported("tool", tool["type"])
    return wire.function_tool(tool, tool.get("parameters"))


def _response_format(form: Json | None) -> Json | None:
    if not form or form["type"] == "text":
        return None
    schema = {key: value for key, value in form.items() if key != "type"}
    return {"type": form["type"]} | ({"json_schema": schema} if schema else {})


def _output(reply: Reply) -> Iterator[Json]:
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        yield {"type": "reasoning", "id": wire.new_id("rs_"), "summary": summary}
    if reply.text or not reply.tool_calls:
        content = [{"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}]
        yield {
            "type": "message",
            "id": wire.new_id("msg_"),
            "role": "assistant",
            "status": "completed",
            "content": content,
        }
    for call in reply.tool_calls:
        made = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
        yield {"type": "function_call", "id": wire.new_id("fc_"), "status": "completed", **made}


def _events(response: Json) -> Iterator[Json]:
    begun: Json = response | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    yield {"type": "response.created", "response": begun}
    for index, item in enumerate(response["output"]):
        yield {
            "type": "response.output_item.added",
            "output_index": index,
            "item": item | _BEFORE_ITS_BODY[item["type"]],
        }
        for kind, fields in _body_of(item):
            yield {"type": f"response.{kind}", "output_index": index, "item_id": item["id"], **fields}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


def _body_of(item: Json) -> Iterator[tuple[str, Json]]:
    if item["type"] == "function_call":
        yield "function_call_arguments.delta", {"delta": item["arguments"]}
        yield "function_call_arguments.done", {"arguments": item["arguments"], "name": item["name"]}
        return
    if item["type"] == "message":
        part = "content_part"
        text = "output_text"
        place: Json = {"content_index": 0, "logprobs": []}
    else:
        part = "reasoning_summary_part"
        text = "reasoning_summary_text"
        place = {"summary_index": 0}
    (whole,) = item.get("content") or item["summary"]
    yield f"{part}.added", place | {"part": whole | {"text": ""}}
    yield f"{text}.delta", place | {"delta": whole["text"]}
    yield f"{text}.done", place | {"text": whole["text"]}
    yield f"{part}.done", place | {"part": whole}
