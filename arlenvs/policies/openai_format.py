"""The OpenAI wire format, with the variations of the servers that speak it."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from arlenvs.core.types import Message, Reply, ToolCall, Usage

# How servers say that the model ended its reply, or that a limit did. Any other reason is the server's own doing.
_FINISH_REASONS = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "refusal"), "stop"),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use", "function_call"), "tool_calls"),
    **dict.fromkeys(("length", "max_tokens", "max_length", "model_length", "repetition"), "length"),
}
# The fields that we read, and those that servers give but do not take back. All others go back as they came.
_OWN_FIELDS = ("role", "content", "tool_calls", "refusal", "annotations", "audio", "function_call", "executed_tools")
_OWN_CALL_FIELDS = ("id", "type", "index")
# Holds the parts of a reply's content that are not text, so that a message's own content stays a string.
_PARTS = "content_parts"
_CLOSING_TAG = re.compile(r"</(\w+)>")


def raw_prompt(messages: Sequence[Message]) -> str:
    """The conversation as one text for a base model to continue."""
    text = ""
    for message in messages:
        content = message["content"]
        is_separated = not text or text[-1].isspace() or content[:1].isspace()
        text += content if is_separated else f"\n{content}"
    return text


def as_sent(message: Message) -> Message:
    """A message of the history, with any parts that its content came with."""
    if _PARTS not in message:
        return message
    text = [{"type": "text", "text": message["content"]}] if message["content"] else []
    return {key: value for key, value in message.items() if key != _PARTS} | {"content": [*message[_PARTS], *text]}


def read_reply(answer: Any, stops: Sequence[str]) -> Reply:
    """The first choice of a chat or raw completion. It raises one of `GARBLED` unless that is surely the model's."""
    choice = answer["choices"][0]
    if answer.get("error") or choice.get("error"):
        raise ValueError("the server failed part of the way")
    message = choice["message"] if "message" in choice else {"content": choice["text"]}
    finish_reason = _FINISH_REASONS[choice["finish_reason"].lower()] if choice.get("finish_reason") else None
    content = message.get("content")
    other_parts = [part for part in content if not _is_text(part)] if isinstance(content, list) else []
    text = _text_of(content) or _text_of(message.get("refusal"))
    reasoning = _text_of(message.get("reasoning_content") or message.get("reasoning")) or _thoughts_in(other_parts)
    calls = tuple(map(_tool_call, message.get("tool_calls") or ()))
    is_silent = (finish_reason == "stop" and "content" in message) or (finish_reason == "length" and message)
    if not (text or reasoning or calls or is_silent):
        raise ValueError("nothing says that the model chose to be silent")
    if finish_reason == "stop":
        text += _stripped_tag(text, _stops_met(choice, stops))
    usage = answer.get("usage")
    return Reply(
        text,
        reasoning=reasoning or None,
        tool_calls=calls,
        finish_reason=finish_reason,
        usage=Usage(*(int(usage.get(key) or 0) for key in ("prompt_tokens", "completion_tokens"))) if usage else None,
        extra=_others(message | {_PARTS: other_parts}, _OWN_FIELDS),
    )


def with_tokens(reply: Reply, answer: Any) -> Reply:
    """`reply` with the ids and log-probs in vLLM's or SGLang's `answer`. Without them it raises one of `GARBLED`."""
    choice = answer["choices"][0]
    scored = choice["logprobs"]
    logprobs = scored["token_logprobs"] if "text" in choice else [token["logprob"] for token in scored["content"]]
    sampled = choice.get("token_ids") or choice["response_token_ids"]
    if len(sampled) != len(logprobs):
        raise ValueError("not every token has its log-prob")
    return replace(
        reply,
        prompt_ids=tuple(map(int, answer.get("prompt_token_ids") or choice["prompt_token_ids"])),
        token_ids=tuple(map(int, sampled)),
        logprobs=tuple(map(float, logprobs)),
    )


def _is_text(part: Mapping[str, Any]) -> bool:
    return part.get("type", "text") in ("text", "output_text", "refusal") and not part.get("thought")


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(_text_of(part.get("text") or part.get("refusal")) for part in content if _is_text(part))
    if not isinstance(content, str | None):
        raise TypeError(f"{content!r} is not text")
    return content or ""


def _thoughts_in(parts: Sequence[Mapping[str, Any]]) -> str:
    return "".join(_text_of(part.get("thinking") or part.get("reasoning") or part.get("text")) for part in parts)


def _others(fields: Mapping[str, Any], own: Sequence[str]) -> dict[str, Any] | None:
    """An empty string counts, since DeepSeek wants even that back."""
    return {key: value for key, value in fields.items() if key not in own and value not in (None, [])} or None


def _tool_call(call: Any) -> ToolCall:
    function = call.get("function") or {}
    arguments = function.get("arguments") or ""
    written = arguments if isinstance(arguments, str) else json.dumps(arguments)
    extra = _others(call | {"function": _others(function, ("name", "arguments"))}, _OWN_CALL_FIELDS)
    return ToolCall(str(call.get("id") or ""), str(function.get("name") or ""), written, extra=extra)


def _stops_met(choice: Mapping[str, Any], stops: Sequence[str]) -> Sequence[str]:
    """vLLM and SGLang name the stop string that they met, if it was one. With other servers it could be any."""
    for key in ("stop_reason", "matched_stop"):
        if key in choice:
            return [choice[key]] if isinstance(choice[key], str) else []
    return stops


def _stripped_tag(text: str, stops: Sequence[str]) -> str:
    """The closing tag that the server stopped at and left out, if there is one."""
    for stop in stops:
        tag = _CLOSING_TAG.match(stop)
        if tag and text.rfind(f"<{tag[1]}>") > text.rfind(tag[0]):
            return tag[0]
    return ""
