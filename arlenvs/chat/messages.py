"""Chat messages: the images in them, as data URLs, and those that one turn adds to a history that appends."""

import base64
import copy
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any

from arlenvs.core.env import Pixels
from arlenvs.core.prompt import IMAGE_MARK
from arlenvs.core.types import Message, Reply, ToolCall, arguments_of
from arlenvs.errors import DataError

PNG_URL = "data:image/png;base64,"
EMPTY_REPLY = "(This reply was empty.)"  # some servers refuse a history with an empty message

_NOT_RUN = "Not run: only the first call of a reply counts."
_TOO_LONG = "(This reply was over the length limit, and was not read.)"


def content_with(text: str, pixels: Pixels) -> list[dict[str, Any]]:
    """Message content with the image at its mark in `text`, or else at the end."""
    before, _, after = text.partition(IMAGE_MARK)
    parts: list[dict[str, Any]] = [
        {"type": "text", "text": before},
        {"type": "image_url", "image_url": {"url": data_url(pixels)}},
        {"type": "text", "text": after.replace(IMAGE_MARK, "")},
    ]
    return [part for part in parts if part.get("text") != ""]


def image_urls(messages: Sequence[Message]) -> tuple[str, ...]:
    """The data URL of each image in the messages, in order."""
    contents = (message["content"] for message in messages if isinstance(message["content"], list))
    return tuple(part["image_url"]["url"] for parts in contents for part in parts if "image_url" in part)


def open_picture(url: str) -> Any:
    """The PIL image in a data URL. It never opens a path or an address."""
    from PIL import Image

    try:
        return Image.open(io.BytesIO(base64.b64decode(url.partition(";base64,")[2]))).convert("RGB")
    except (OSError, ValueError):
        raise DataError(f"{url!r:.60} is not a picture in a data URL.") from None


def data_url(pixels: Pixels) -> str:
    """An RGB array as a PNG in a data URL."""
    from PIL import Image  # on demand: text-only runs never need it

    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "png")
    return PNG_URL + base64.b64encode(encoded.getvalue()).decode()


def turn_messages(
    reply: Reply, *, text: str, answer: Any, turn: int, results: Sequence[str] | None = None
) -> list[Message]:
    """The model's `reply`, shown as `text`, and then the environment's `answer`.

    `results` has a text for each call, where all of them are run. Otherwise `answer` is the result of the first.
    """
    if reply.too_long or not reply.tool_calls:
        said = {"content": _TOO_LONG} if reply.too_long else {"content": text, **(reply.extra or {})}
        return [{"role": "assistant", **said}, {"role": "user", "content": answer}]
    calls = call_messages(reply, turn)
    if results is None:  # every call needs an answer, and a tool message cannot hold an image
        first, answer = (answer, "") if isinstance(answer, str) else ("The result follows.", answer)
        results = [first, *[_NOT_RUN] * (len(calls) - 1)]
    return [
        {"role": "assistant", "content": text, "tool_calls": calls, **(reply.extra or {})},
        *(
            {"role": "tool", "tool_call_id": call["id"], "content": result}
            for call, result in zip(calls, results, strict=True)
        ),
        *([{"role": "user", "content": answer}] if answer else []),
    ]


def message_of(reply: Reply) -> Message:
    """The assistant's message for a reply, without what its server added."""
    calls = {"tool_calls": call_messages(reply, 0)} if reply.tool_calls else {}
    reasoning = {"reasoning_content": reply.reasoning} if reply.reasoning else {}
    return {"role": "assistant", "content": reply.text, **reasoning, **calls}


def call_messages(reply: Reply, turn: int) -> list[dict[str, Any]]:
    """The `tool_calls` of the assistant's message for `reply`."""
    return [
        {
            "id": call.id or f"call_{turn}_{index}",
            "type": "function",
            **(call.extra or {}),
            "function": {
                "name": call.name,
                "arguments": arguments_text(call),
                **(call.extra or {}).get("function", {}),
            },
        }
        for index, call in enumerate(reply.tool_calls)
    ]


def arguments_text(call: ToolCall) -> str:
    """As they were written, unless they are no JSON object: a server refuses a history that holds such a call."""
    arguments = arguments_of(call)
    is_object = arguments is not None and call.arguments.lstrip().startswith("{")
    return call.arguments if is_object else json.dumps(arguments or {})


def copies_of(messages: Iterable[Message]) -> list[Message]:
    """Copies, so that a caller who edits them changes neither a chat's history nor a fork's."""
    return [dict(m) if len(m) == 2 and isinstance(m["content"], str) else copy.deepcopy(m) for m in messages]
