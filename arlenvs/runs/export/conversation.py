"""A turn as the messages that TRL and chat templates take."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from arlenvs.core.errors import DataError
from arlenvs.core.messages import Message, Reply
from arlenvs.core.tags import opens_reasoning
from arlenvs.datasets.writing import JSON
from arlenvs.rollout.episode import Episode
from arlenvs.rollout.pictures import PNG_URL
from arlenvs.rollout.transcript import call_messages
from arlenvs.runs.run import Run


class Layout(NamedTuple):
    """What any of the runs needs. All rows then have one shape, which Arrow requires."""

    pictures: bool
    tools: bool

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Layout":
        chats = [record.chat for run in runs for record in run.manifest.environments.values()]
        return cls(any(chat.get("images") for chat in chats), any(chat.get("actions") == "tools" for chat in chats))

    def columns(self, *conversations: str) -> dict[str, Any]:
        # In a struct, a key that a message lacks would come back as null, and chat templates take it for present.
        message = JSON if self.pictures or self.tools else {"role": str, "content": str}
        extras = {"images": [str]} if self.pictures else {}
        return {name: [message] for name in conversations} | extras | ({"tools": str} if self.tools else {})

    def prompt(self, episode: Episode, turn: int) -> dict[str, Any]:
        """The `prompt` column, and those that go with it."""
        images: list[str] = []
        row: dict[str, Any] = {"prompt": [self._shaped(message, images) for message in episode.prompt(turn)]}
        row |= {"images": images} if self.pictures else {}
        return row | ({"tools": json.dumps(episode.tools or [])} if self.tools else {})

    def completion(self, reply: Reply, turn: int) -> list[Message]:
        text = f"<think>{reply.text}" if opens_reasoning(reply.text) else reply.text
        text = f"<think>{reply.reasoning}</think>{text}" if reply.reasoning else text
        calls = {"tool_calls": call_messages(reply, turn + 1)} if reply.tool_calls and self.tools else {}
        return [self._shaped({"role": "assistant", "content": text} | calls, [])]

    def _shaped(self, message: Message, images: list[str]) -> Message:
        """With pictures, each is a mark in the message and a data URL in `images`."""
        if not self.pictures:
            return message
        content = message["content"]
        parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
        for url in (part["image_url"]["url"] for part in parts if "image_url" in part):
            if not url.startswith(PNG_URL):  # a trainer would open it as a path or an address
                raise DataError(f"The picture {url!r:.80} is missing from its run folder.")
            images.append(url)
        return message | {"content": [{"type": "image"} if "image_url" in part else part for part in parts]}
