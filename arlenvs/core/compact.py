"""How a record stores what grows from call to call: each prompt holds only what an earlier one lacks.

Everything here works on JSON values, and each `unpack` is the reverse of its `pack`.
"""

import base64
import zlib
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

Json = dict[str, Any]

TOKEN_FIELDS = ("prompt_ids", "token_ids", "logprobs", "policy_versions")

_TOKENS_FORMAT = 1
_TYPES = dict(zip(TOKEN_FIELDS, ("<i4", "<i4", "<f8", "<i4"), strict=True))
_ID_BYTES = 4
# A prompt is compared with this many before it, which is enough for sub-agents that take turns.
_CANDIDATES = 16
_LEAST_KEPT_CHARS = 100


def pack_calls(calls: Sequence[Json]) -> list[Json]:
    """Model calls without what an earlier one has. Tools that an earlier call had stand as that call's number.

    `kept` is an earlier call's number, the place from which this call's messages are that one's, how many whole
    messages are, and how many characters of the next. The place is 1 for an agent that rewrites its system prompt, and
    the characters are for one that keeps its whole history in one message.
    """
    packed = []
    first_with: dict[int, Any] = {}  # each distinct list of tools, by the first call that had it
    for number, call in enumerate(calls):
        messages = call["messages"]
        earlier = [*range(number)[-_CANDIDATES:], *([] if call["parent"] is None else [call["parent"]])]
        options = (
            (*_shared(calls[at]["messages"][start:], messages[start:]), start, at)
            for at in earlier
            for start in [int(len(messages) > 1 and calls[at]["messages"][:1] != messages[:1])]
        )
        count, chars, start, base = max(options, default=(0, 0, 0, 0))
        new = messages[:start] + messages[start + count :]
        if chars:
            new[start] = new[start] | {"content": new[start]["content"][chars:]}
        same = next((at for at, tools in first_with.items() if tools == call["tools"]), None)
        if call["tools"] and same is None:
            first_with[number] = call["tools"]
        kept = {"kept": [base, start, count, chars]} if count or chars else {}
        packed.append(call | kept | {"messages": new, "tools": call["tools"] if same is None else same})
    return packed


def unpack_calls(packed: Sequence[Json]) -> list[Json]:
    calls: list[Json] = []
    for call in packed:
        messages = list(call["messages"])
        if "kept" in call:
            base, start, count, chars = call["kept"]
            earlier = calls[base]["messages"][start:]
            if chars:
                text = earlier[count]["content"][:chars] + messages[start]["content"]
                messages[start] = messages[start] | {"content": text}
            messages[start:start] = earlier[:count]
        tools = calls[call["tools"]]["tools"] if isinstance(call["tools"], int) else call["tools"]
        calls.append(call | {"messages": messages, "tools": tools})
    return calls


def pack_tokens(record: Json) -> None:
    """Move the token fields of an episode's replies to `record["tokens"]`, as one compressed array for each field.

    `replies` has an item for each reply: an earlier reply's number, how many ids its prompt takes from that one's
    prompt and reply, and the length of what is stored of each field.
    """
    arrays = {name: bytearray() for name in TOKEN_FIELDS}
    rows: list[bytes] = []
    sizes = []
    for reply in _replies(record):
        own = {name: np.array(reply.pop(name), _TYPES[name]) for name in TOKEN_FIELDS if name in reply}
        prompt, sampled = (own[name].tobytes() if name in own else b"" for name in TOKEN_FIELDS[:2])
        earlier = range(len(rows))[-_CANDIDATES:]
        kept, base = max(((_common_length(rows[at], prompt) // _ID_BYTES, at) for at in earlier), default=(0, 0))
        rows.append(prompt + sampled)
        if kept:
            own["prompt_ids"] = own["prompt_ids"][kept:]
        for name, values in own.items():
            arrays[name] += values.tobytes()
        sizes.append([base, kept, *(len(own[name]) if name in own else None for name in TOKEN_FIELDS)])
    if any(rows):
        texts = {name: base64.b64encode(zlib.compress(values)).decode() for name, values in arrays.items()}
        record["tokens"] = {"format": _TOKENS_FORMAT, "replies": sizes, **texts}


def unpack_tokens(stored: Mapping[str, Any]) -> Iterator[dict[str, tuple[Any, ...]]]:
    """The token fields of each reply, from `record["tokens"]`."""
    if stored["format"] != _TOKENS_FORMAT:
        raise ValueError(f"these tokens have the format {stored['format']!r}, which needs a newer release")
    try:
        contents = {name: zlib.decompress(base64.b64decode(stored[name])) for name in TOKEN_FIELDS}
    except zlib.error as error:
        raise ValueError(f"the tokens are damaged: {error}") from None
    arrays = {name: iter(np.frombuffer(content, _TYPES[name]).tolist()) for name, content in contents.items()}
    rows: list[tuple[int, ...]] = []
    for base, kept, *lengths in stored["replies"]:
        pairs = zip(TOKEN_FIELDS, lengths, strict=True)
        own = {name: tuple(islice(arrays[name], length)) for name, length in pairs if length is not None}
        if kept:
            own["prompt_ids"] = rows[base][:kept] + own["prompt_ids"]
        rows.append(own.get("prompt_ids", ()) + own.get("token_ids", ()))
        yield own


def _replies(record: Mapping[str, Any]) -> list[Json]:
    """Those that a model wrote: of an agent's calls, or else of the turns."""
    return [each["reply"] for each in record.get("model_calls", record["turns"])]


def _shared(earlier: Sequence[Json], messages: Sequence[Json]) -> tuple[int, int]:
    """How many whole messages both begin with, and how many characters of the next one."""
    count = _common_length(earlier, messages)
    texts = [each[count]["content"] if count < len(each) else None for each in (earlier, messages)]
    chars = _common_length(*texts) if all(isinstance(text, str) for text in texts) else 0  # type: ignore[arg-type]
    return count, chars if chars >= _LEAST_KEPT_CHARS else 0


def _common_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    lengths = range(1, min(len(first), len(second)) + 1)
    return bisect_left(lengths, True, key=lambda length: first[:length] != second[:length])
