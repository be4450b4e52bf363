"""What every policy is."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Self

from arlenvs.chat.chat import Chat
from arlenvs.core.types import Message, Reply

Player = Callable[[list[Message]], Awaitable[Reply | str]]


class Query(NamedTuple):
    """What an agent asks of its model, in the OpenAI chat form."""

    messages: list[Message]
    tools: list[dict[str, Any]] | None = None
    settings: Mapping[str, Any] = {}  # sampling, `tool_choice`, `response_format` and the like


Answerer = Callable[[Query], Awaitable[Reply | str]]


class QueryError(Exception):
    """The agent's request is wrong. The message tells it why."""


class Policy(ABC):
    """Opened once for each episode, which is where it can keep that episode's own state."""

    @abstractmethod
    def start(self, chat: Chat, seed: int) -> Player:
        """Open the policy for one episode.

        Args:
            chat: The episode's own chat, which has been reset.
            seed: The episode's own seed, for any random choice.

        Returns:
            An async function from the messages of each turn to its reply.
        """

    @property
    def name(self) -> str:
        """What a run and its turns record as their player."""
        return type(self).__name__

    def settings(self, chat: Chat) -> dict[str, Any]:
        """What can change this policy's replies in `chat`, as JSON without secrets.

        A run records it and resumes only if it is the same. It is also the place to refuse a `chat`.
        """
        return {}

    def in_play(self) -> AbstractContextManager[None]:
        """Entered before each episode's reset, and left when the episode ends in any way."""
        return nullcontext()

    async def aclose(self) -> None:  # noqa: B027
        """Release what was opened on the running event loop. The policy stays usable."""

    def _answerer(self, chat: Chat, seed: int) -> Answerer:
        """`start`, for an agent's model. It is asked for any number of replies, also at once."""
        player = self.start(chat, seed)
        return lambda query: player(query.messages)

    def _settings_for_agent(self, chat: Chat) -> dict[str, Any]:
        """`settings`, where an agent writes the prompts and `chat` does not."""
        return self.settings(chat)

    def _secrets(self) -> list[str]:
        """What an agent's program must not inherit."""
        return []

    def _with_tokens(self) -> Self:
        """This policy, with ids and log-probs in its replies if it must be asked for them."""
        return self


def sampling_for(query: Query, *, protocol: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """The model's `own` settings go over the agent's, and those over the protocol's. No limit is raised by that."""
    layers = (protocol, query.settings, own)
    settings = {key: value for layer in layers for key, value in layer.items()}
    if limits := [layer["max_tokens"] for layer in layers if "max_tokens" in layer]:
        settings["max_tokens"] = min(limits)
    if "stop" in own:
        settings["stop"] = [*own["stop"], *query.settings.get("stop", ())]
    return settings


def before_stop(text: str, query: Query) -> str:
    """An agent expects a reply without the stop string that it asked for."""
    for stop in query.settings.get("stop", ()):
        text = text.partition(stop)[0]
    return text
