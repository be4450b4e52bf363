"""Recognising a conversation that a client sends back, however it has spelt it."""

import json
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from arlenvs.core.tags import split_reasoning
from arlenvs.core.types import Message

T = TypeVar("T")


class Histories(Generic[T]):
    """Conversations, each with a value.

    Two messages are the same if their roles, texts, images and calls are. Call ids, reasoning, space around a text and
    the spelling of arguments do not count, since clients change those. Reasoning only decides between two conversations
    that are otherwise the same.
    """

    def __init__(self) -> None:
        self._nodes: dict[tuple[int, Hashable], int] = {}  # by the node before it and a message; 0 is the start
        self._values: dict[int, dict[str, T]] = {}  # by the last message's reasoning

    def add(self, messages: Sequence[Message], value: T) -> None:
        """It takes the place of any earlier value for these messages."""
        node = 0
        for message in messages:
            node = self._nodes.setdefault((node, _key(message)), len(self._nodes) + 1)
        values = self._values.setdefault(node, {})
        reasoning = _reasoning_in(messages[-1]) if messages else ""
        values.pop(reasoning, None)  # so that the latest stands last
        values[reasoning] = value

    def prefixes(self, messages: Sequence[Message]) -> Iterator[tuple[int, T]]:
        """The length and the value of each known conversation with which `messages` begin, shortest first."""
        node = 0
        for length, message in enumerate(messages, 1):
            if not (node := self._nodes.get((node, _key(message)), 0)):
                return
            if values := self._values.get(node):
                latest = next(reversed(values.values()))
                yield length, values.get(_reasoning_in(message), latest) if len(values) > 1 else latest


def _reasoning_in(message: Message) -> str:
    content = message["content"]
    return message.get("reasoning_content") or (split_reasoning(content)[0] if isinstance(content, str) else "")


def _key(message: Message) -> Hashable:
    content = message["content"]
    if message["role"] == "assistant" and isinstance(content, str) and "</think>" in content:
        content = split_reasoning(content)[1]
    text = content.strip() if isinstance(content, str) else json.dumps(content, sort_keys=True)
    functions = (call["function"] for call in message.get("tool_calls") or ())
    return message["role"], text, tuple((each["name"], _respelt(each["arguments"])) for each in functions)


def _respelt(arguments: str) -> str:
    """JavaScript writes 1.0 as 1."""
    with suppress(ValueError, RecursionError, OverflowError):
        return json.dumps(json.loads(arguments, parse_int=float), sort_keys=True)
    return arguments
