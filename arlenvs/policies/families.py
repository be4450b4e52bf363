"""The forms in which families of models write their reasoning and their tool calls."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from arlenvs.errors import OptionError

Tools = list[dict[str, Any]] | None
Call = tuple[str, str]  # a name, and arguments as JSON

# Some tokenizers mark these as special, and they are still a part of the reply's text.
MARKUP = (
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<arg_key>",
    "</arg_key>",
    "<arg_value>",
    "</arg_value>",
)

_UNREADABLE = (ValueError, TypeError, LookupError, RecursionError)
_CALL_BLOCK = re.compile(r"<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.DOTALL)
_CHANNEL_MESSAGE = re.compile(r"<\|(?:end|call|return)\|>")
_RECIPIENT = re.compile(r"\bto=(?:functions\.)?([^\s<]+)")
_CONTROL_TOKEN = re.compile(r"<\|\w+\|>")


class Written(NamedTuple):
    """A reply, taken apart. A call that cannot be read stays in its text."""

    text: str
    calls: list[Call]
    reasoning: str | None = None  # where it is not in the text


class Family(NamedTuple):
    """One form.

    Attributes:
        read: Takes a reply apart. Without tools, it looks for no calls.
        around_name: What a call has before its tool's name, and after it. With these, a call can be forced.
        mark: A token that only this family has.
        stops: Tokens that end a reply, besides the one that the chat template puts there.
    """

    read: Callable[[str, Tools], Written]
    around_name: tuple[str, str]
    mark: str | None = None
    stops: tuple[str, ...] = ()


def _in_blocks(read_block: Callable[[str, Tools], list[Call]], text: str, tools: Tools) -> Written:
    calls: list[Call] = []

    def take(block: re.Match[str]) -> str:
        with suppress(*_UNREADABLE):
            calls.extend(read_block(block[1], tools))
            return ""
        return block[0]

    thought, closer, answer = text.rpartition("</think>")
    answer, opener, unfinished = answer.partition("<think>")
    return Written(thought + closer + _CALL_BLOCK.sub(take, answer) + opener + unfinished if tools else text, calls)


def _json_block(block: str, tools: Tools) -> list[Call]:
    """SmolLM2 puts a list of calls in one block."""
    written = json.loads(block)
    listed = written if isinstance(written, list) and written else [written]
    return [(str(call["name"]), json.dumps(call["arguments"])) for call in listed]


def _tagged_block(opening: str, argument: str, block: str, tools: Tools) -> list[Call]:
    """Values stand as bare text, so transformers gives each the type that the tool's schema asks for."""
    try:
        from transformers.utils.chat_parsing import parse_response
    except ImportError:
        raise OptionError("Reading this model's tool calls needs transformers 5.15 or newer.") from None
    call = {
        "open_pattern": rf"<tool_call>\s*{opening}",
        "close": "</tool_call>",
        "repeats": True,
        "content": "xml-inline",
        "content_args": {"tag_pattern": argument, "value_parser": {"name": "text", "args": {"strip": False}}},
        "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
    }
    form = {"start_anchor": "<reply>", "fields": {"tool_calls": call}}
    (found,) = parse_response(f"<tool_call>{block}</tool_call>", form, prefix="", tools=tools)["tool_calls"]
    return [(found["function"]["name"], json.dumps(found["function"].get("arguments") or {}))]


def _bare_json(text: str, tools: Tools) -> Written:
    """The whole reply is one call, or several with semicolons between them."""
    rest = text.strip()
    calls = []
    with suppress(*_UNREADABLE):
        while tools and rest:
            call, end = json.JSONDecoder().raw_decode(rest)
            calls.append((str(call["name"]), json.dumps(call.get("parameters", call.get("arguments")))))
            if not call.keys() & {"parameters", "arguments"}:
                break
            rest = rest[end:].lstrip("; \n")
    return Written(text, []) if rest else Written("", calls)


def _in_channels(text: str, tools: Tools) -> Written:
    """Each message has a header, which names its channel and perhaps the tool that it goes to."""
    texts = []
    thoughts = []
    calls = []
    for message in filter(None, _CHANNEL_MESSAGE.split(text)):
        header, has_body, body = message.partition("<|message|>")
        body = _CONTROL_TOKEN.sub("", body)
        if tools and (recipient := _RECIPIENT.search(header)):
            calls += [(recipient[1], body)] if has_body else []
        elif "<|channel|>analysis" in header:
            thoughts.append(body)
        else:
            texts.append(body if has_body or "<|" in header else header)
    return Written("\n".join(texts), calls, "\n".join(thoughts) or None)


HERMES = Family(partial(_in_blocks, _json_block), around_name=('<tool_call>\n{"name": "', '", "arguments":'))
_QWEN_3_5 = Family(
    partial(
        _in_blocks,
        partial(
            _tagged_block,
            r"<function=(?P<name>[^\s>]+)>",
            r"<parameter=(?P<key>[^>]+)>\n?(?P<value>.*?)\n?</parameter>",
        ),
    ),
    around_name=("<tool_call>\n<function=", ">\n"),
)
_GLM = Family(
    partial(
        _in_blocks,
        partial(
            _tagged_block,
            r"(?P<name>[\w.-]+)\s*(?=<)",
            r"<arg_key>(?P<key>[^<]+)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>",
        ),
    ),
    around_name=("<tool_call>", ""),
    mark="<arg_key>",
    stops=("<|user|>", "<|observation|>"),
)
_LLAMA_3 = Family(
    _bare_json, around_name=('{"name": "', '", "parameters":'), mark="<|python_tag|>", stops=("<|eom_id|>",)
)
GPT_OSS = Family(
    _in_channels,
    around_name=("<|channel|>commentary to=functions.", " <|constrain|>json<|message|>"),
    mark="<|constrain|>",
    stops=("<|return|>", "<|call|>"),
)
FAMILIES = (HERMES, _QWEN_3_5, _GLM, _LLAMA_3, GPT_OSS)
