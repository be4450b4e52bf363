"""The messages that one turn adds to a history that appends."""

import json
from typing import Any

from arlenvs.core.messages import Message, Reply
from arlenvs.core.tools import arguments_of

_TOO_LONG = "(This reply was over the length limit, and was not read.)"
NOT_RUN = "Not run: only the first call of a reply counts."


def turn_messages(reply: Reply, text: str, answer: Any, turn: int) -> list[Message]:
    """The model's `reply`, shown as `text`, and then the environment's `answer`."""
    if reply.too_long or not reply.tool_calls:
        shown = _TOO_LONG if reply.too_long else text
        return [{"role": "assistant", "content": shown}, {"role": "user", "content": answer}]
    calls = call_messages(reply, turn)
    # Every call needs an answer, and a tool message cannot hold a picture.
    has_picture = not isinstance(answer, str)
    results = ["The result follows." if has_picture else answer, *[NOT_RUN] * (len(calls) - 1)]
    return [
        {"role": "assistant", "content": text, "tool_calls": calls},
        *(
            {"role": "tool", "tool_call_id": call["id"], "content": result}
            for call, result in zip(calls, results, strict=True)
        ),
        *([{"role": "user", "content": answer}] if has_picture else []),
    ]


def call_messages(reply: Reply, turn: int) -> list[dict[str, Any]]:
    return [
        {
            "id": call.id or f"call_{turn}_{index}",
            "type": "function",
            # A server refuses a history that holds arguments which are not JSON.
            "function": {"name": call.name, "arguments": json.dumps(arguments_of(call) or {})},
        }
        for index, call in enumerate(reply.tool_calls)
    ]
