"""`Chat` puts an environment to a model."""

import copy
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from arlenvs.core import snapshots
from arlenvs.core.env import Env
from arlenvs.core.errors import DataError, OptionError
from arlenvs.core.hashing import fingerprint
from arlenvs.core.messages import Message, Reply
from arlenvs.core.prompt import Exchange, History, Parsed, Style, View
from arlenvs.core.spaces import MessagesSpace, ReplySpace
from arlenvs.core.steps import Info
from arlenvs.core.tasks import Tasks
from arlenvs.core.threads import run_io
from arlenvs.datasets.files import read_text
from arlenvs.rollout.pictures import content_with
from arlenvs.rollout.protocol import Protocol
from arlenvs.rollout.settings import ChatOptions
from arlenvs.rollout.transcript import turn_messages

Transition = tuple[list[Message], float, bool, bool, Info]


class _Memory(NamedTuple):
    """All that `Chat` adds to the environment's state. It is replaced, never changed, so forks share it."""

    shown: str = ""  # the current observation, as the prompt wrote it
    past: tuple[Exchange, ...] = ()
    messages: tuple[Message, ...] = ()
    last: Parsed = Parsed("", True)


class Chat(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Its observation is the list of messages for the next turn, and its action the model's whole reply.

    Options, each of which overrides the protocol's:
        history: how many past turns a fresh prompt shows, or "all" to append to one conversation.
        think: "optional", or "required" to count a reply without reasoning as badly formed.
        actions: "tags" for `<action>` blocks, or "tools" for native tool calls.
        images: send the environment's picture in place of its text.
        show_actions: list the admissible commands.
        template: a file whose text replaces the prompt's.
    """

    def __init__(
        self, env: gym.Env[str, str], *, protocol: str | Path | Protocol | None = None, **options: Any
    ) -> None:
        RecordConstructorArgs.__init__(self, protocol=protocol, **options)
        super().__init__(env)
        if not isinstance(env.unwrapped, Env):
            raise TypeError(f"Chat wraps an arlenvs.Env, not {type(env.unwrapped).__name__}.")
        self.observation_space, self.action_space = MessagesSpace(), ReplySpace()
        self.protocol = Protocol.load(protocol)
        part = self.protocol.part(self.unwrapped.id)
        self.options = chosen = ChatOptions.parse(part.chat | options, "Chat")
        if chosen.images and not self.unwrapped.has("picture"):
            raise OptionError(f"{self.unwrapped.id} has no pictures, so images=True cannot work.")
        self.sampling = part.sampling
        prompt_class = part.prompt_class() or self.unwrapped.prompt
        source = chosen.template or part.fetch_prompt_file()
        templates = prompt_class.read_templates(read_text(source), str(source)) if source else None
        use_tools = chosen.actions == "tools"
        self.prompt = prompt_class(
            Style(chosen.think == "required", use_tools, chosen.images, chosen.show_actions, templates)
        )
        # Models learn tool calls in a conversation where each call is followed by its result.
        usual: History = "all" if use_tools else prompt_class.history
        self.history = usual if chosen.history is None else chosen.history
        self._memory = _Memory()

    @property
    def unwrapped(self) -> Env[Any]:
        return self.env.unwrapped  # type: ignore[return-value]

    @property
    def tasks(self) -> Tasks:
        return self.unwrapped.tasks

    @property
    def tools(self) -> list[dict[str, Any]] | None:
        """The tools to offer the model, in the OpenAI form, where `actions="tools"`."""
        return [tool.schema() for tool in self.prompt.tools] if self.prompt.style.use_tools else None

    def settings(self) -> dict[str, Any]:
        """All that decides what the model sees and how it is read. The prompt counts by its content."""
        options = self.options.model_dump(exclude={"template"})
        prompt = f"{type(self.prompt).__name__}-{fingerprint([self.prompt.specimen(), self.tools])}"
        return options | {"history": self.history, "prompt": prompt}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[list[Message], Info]:
        return self._begin(*self.env.reset(seed=seed, options=options))

    def step(self, action: str | Reply) -> Transition:
        reply, parsed = self._read(action)
        return self._advance(reply, parsed, *self.env.step(parsed.command))

    async def areset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[list[Message], Info]:
        if isinstance(self.env, Env) and not self.options.images:
            return self._begin(*await self.env.areset(seed=seed, options=options))
        return await run_io(partial(self.reset, seed=seed, options=options))

    async def astep(self, action: str | Reply) -> Transition:
        # Gymnasium's wrappers have no async twins, and a picture may be slow to take.
        if isinstance(self.env, Env) and not self.options.images:
            reply, parsed = self._read(action)
            return self._advance(reply, parsed, *await self.env.astep(parsed.command))
        return await run_io(partial(self.step, action))

    def fork(self) -> Self:
        """An independent copy of the conversation and of the environment."""
        twin = copy.copy(self)
        twin.env = self.env.fork() if isinstance(self.env, Env) else copy.deepcopy(self.env)
        return twin

    def snapshot(self) -> dict[str, Any]:
        """The conversation and the environment as plain JSON."""
        shown, past, messages, last = self._memory
        return {
            "format": snapshots.FORMAT,
            "env": self.unwrapped.snapshot(),
            "chat": self.settings(),
            "shown": shown,
            "past": [list(exchange) for exchange in past],
            "messages": copy.deepcopy(list(messages)),
            "last": list(last),
        }

    def restore(self, snapshot: Mapping[str, Any]) -> tuple[list[Message], Info]:
        """Continue from a snapshot, and return its messages and info."""
        snapshots.check_format(snapshot, snapshots.FORMAT, "snapshot")
        try:
            past = tuple(Exchange(*exchange) for exchange in snapshot["past"])
            messages = tuple(copy.deepcopy(snapshot["messages"]))
            memory = _Memory(snapshot["shown"], past, messages, Parsed(*snapshot["last"]))
            snapshots.check_same("chat option", snapshot["chat"], self.settings())
        except (KeyError, TypeError, AttributeError):
            raise DataError("This is not a snapshot of a Chat. Restore an environment's on the environment.") from None
        observation, info = self.unwrapped.restore(snapshot["env"])
        self._memory = memory
        return self._messages(), self._info(observation, info, memory.last)

    def _read(self, action: str | Reply) -> tuple[Reply, Parsed]:
        reply = Reply.of(action)
        return reply, Parsed("", False) if reply.too_long else self.prompt.parse(reply)

    def _begin(self, observation: str, info: Info) -> tuple[list[Message], Info]:
        info = self._info(observation, info, _Memory().last)
        shown = self.prompt.format_observation(observation, info)
        self._memory = _Memory(shown, (), self._fresh_prompt(View(shown, info, ())))
        return self._messages(), info

    def _advance(
        self, reply: Reply, parsed: Parsed, observation: str, reward: Any, terminated: bool, truncated: bool, info: Info
    ) -> Transition:
        info = self._info(observation, info, parsed)
        shown = self.prompt.format_observation(observation, info)
        before = self._memory
        if self.history == "all":
            answer = self._content(self.prompt.follow_up(View(shown, info, ())))
            added = turn_messages(reply, self.prompt.echo(reply, parsed.command), answer, info["turn"])
            self._memory = _Memory(shown, (), (*before.messages, *added), parsed)
        else:
            past = (*before.past, Exchange(before.shown, parsed.command))[-self.history :] if self.history else ()
            self._memory = _Memory(shown, past, self._fresh_prompt(View(shown, info, past)), parsed)
        return self._messages(), reward, terminated, truncated, info

    def _fresh_prompt(self, view: View) -> tuple[Message, ...]:
        return ({"role": "user", "content": self._content(self.prompt.render(view))},)

    def _content(self, text: str) -> str | list[dict[str, Any]]:
        picture = self.unwrapped.picture() if self.options.images else None
        return text if picture is None else content_with(text, picture)

    def _messages(self) -> list[Message]:
        """Copies, so that a caller who edits them changes neither this history nor a fork's."""
        return [
            dict(m) if len(m) == 2 and isinstance(m["content"], str) else copy.deepcopy(m)
            for m in self._memory.messages
        ]

    def _info(self, observation: str, info: Info, parsed: Parsed) -> Info:
        valid = info["turn"] == 0 or self.prompt.is_valid(parsed.command, info)
        return info | {
            "valid": valid,
            "observation": observation,
            "command": parsed.command,
            "format_valid": parsed.format_valid,
        }
