"""`Chat` puts an environment to a model."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from arlenvs._support.hashing import fingerprint
from arlenvs._support.threads import in_thread
from arlenvs.chat.messages import EMPTY_REPLY, content_with, copies_of, turn_messages
from arlenvs.chat.preamble import Preamble
from arlenvs.chat.protocol import Protocol
from arlenvs.chat.tool_prompt import ToolPrompt
from arlenvs.core import snapshots
from arlenvs.core.env import Env
from arlenvs.core.prompt import Exchange, History, Parsed, Style, View
from arlenvs.core.spaces import MessagesSpace, ReplySpace
from arlenvs.core.tasks import Tasks
from arlenvs.core.types import EDITION_KEYS, Info, Message, Reply, Turn, without_classic
from arlenvs.datasets.files import read_text
from arlenvs.errors import DataError, OptionError

Transition = tuple[list[Message], float, bool, bool, Info]

_LARGEST_TEMPLATE = 4 << 20  # ReAct's example stands in a notebook, with all its output
_IN_THE_PROMPT = {"template", "system", "system_file", "examples", "shots"}  # these count by their content


class Memory(NamedTuple):
    """All that `Chat` adds to the environment's state. It is replaced, never changed, so forks share it.

    A snapshot holds the first four fields, which the next prompt needs. The others are for the episode's record.
    """

    shown: str = ""  # the current observation, as the prompt wrote it
    past: tuple[Exchange, ...] = ()  # what a window of history shows
    messages: tuple[Message, ...] = ()  # the next prompt
    last: Parsed = Parsed("", True)
    info: Mapping[str, Any] = {}  # the last one
    reset: Mapping[str, Any] = {}  # the arguments that began the episode
    turns: tuple[Turn, ...] = ()  # since then, each with its reply's sampled tokens
    recorded: int = 0  # how many of `messages` stand in `turns`

    @property
    def new_messages(self) -> tuple[Message, ...]:
        """The next prompt or, where history appends, the part of it that the last prompt did not have."""
        return self.messages[self.recorded :]


class Chat(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Its observation is the list of messages for the next turn, and its action the model's whole reply.

    Args:
        env: One of our environments, or a Gymnasium wrapper of one.
        protocol: A protocol's name or file, whose chat options and prompt are used.
        **options: The keyword arguments below, each of which overrides the protocol's.

    Raises:
        OptionError: An option is unknown, or has a wrong value.
        DataError: The protocol, or a file that an option names, cannot be found or read.

    Keyword Args:
        history: how many past turns a fresh prompt shows, or "all" to append to one conversation.
        think: "optional", or "required" to count a reply without reasoning as badly formed.
        actions: "tags" for blocks in the reply's text, or "tools" for native tool calls. The second is the default
            where the environment is made of tools.
        images: send the environment's picture in place of its text.
        show_actions: list the admissible commands.
        template: a file whose text replaces the prompt's.
        wording: "current", or "classic" for the prompts of the first release.
        reading: "current", or "classic" to read replies as the first release did.
        system: a system prompt. `system_file` names a file that holds one.
        examples: a file of messages, or a run whose wins are shown, before each task's own messages.
        shots: how many of that run's wins are shown. None of them is ever of the task in play.
    """

    def __init__(
        self, env: gym.Env[str, str], *, protocol: str | Path | Protocol | None = None, **options: Any
    ) -> None:
        RecordConstructorArgs.__init__(self, protocol=protocol, **options)
        super().__init__(env)
        if not isinstance(env.unwrapped, Env):
            raise TypeError(f"Chat wraps an arlenvs.Env, not {type(env.unwrapped).__name__}.")
        self.observation_space = MessagesSpace()
        self.action_space = ReplySpace()
        self.protocol = Protocol.load(protocol)
        section = self.protocol.section(self.unwrapped.id)
        prompt_class = section.prompt_class() or self.unwrapped.prompt
        self.options = section.chat_options(prompt_class, options)
        if self.options.images and not self.unwrapped.has("picture"):
            raise OptionError(f"{self.unwrapped.id} has no pictures, so images=True cannot work.")
        self.sampling = section.sampling
        file = self.options.template or section.fetch_prompt_file()
        style = Style(
            think_required=self.options.think == "required",
            use_tools=self.options.actions == "tools",
            images=self.options.images,
            show_actions=self.options.show_actions,
            templates=prompt_class.read_templates(read_text(file, _LARGEST_TEMPLATE), str(file)) if file else None,
            wording=self.options.wording,
            reading=self.options.reading,
        )
        self.prompt = prompt_class(style)
        # Models learn tool calls in a conversation where each call is followed by its result.
        usual: History = "all" if style.use_tools else prompt_class.history
        self.history = usual if self.options.history is None else self.options.history
        self.memory = Memory()
        self._offer({"tools": self.unwrapped._fixed_tools()})
        self._preamble = Preamble(self.options, self.unwrapped.id, self.prompt)

    @property
    def unwrapped(self) -> Env[Any]:
        """The environment, without any wrapper."""
        return self.env.unwrapped  # type: ignore[return-value]

    @property
    def tasks(self) -> Tasks:
        """The environment's tasks."""
        return self.unwrapped.tasks

    @property
    def tools(self) -> list[dict[str, Any]] | None:
        """The tools to offer the model in the present turn, in the OpenAI form, where `actions="tools"`."""
        return copy.deepcopy(self._offered) if isinstance(self.prompt, ToolPrompt) else self._offered

    @property
    def _offered(self) -> list[dict[str, Any]] | None:
        """Never an empty list, which providers refuse."""
        if not self.prompt.style.use_tools:
            return None
        if isinstance(self.prompt, ToolPrompt):
            return self.prompt.schemas or None
        return [tool.schema() for tool in self.prompt.tools]

    def settings(self) -> dict[str, Any]:
        """All that decides what the model sees and how it is read. The prompt counts by its content."""
        editions = {key: getattr(self.prompt.style, key) for key in EDITION_KEYS}
        options = without_classic(self.options.model_dump(exclude=_IN_THE_PROMPT) | editions)
        if isinstance(self.prompt, ToolPrompt):  # its tools are the environment's, and count through that fingerprint
            content: list[Any] = [type(self.prompt)(self.prompt.style).specimen()]
        else:
            content = [self.prompt.specimen(), self.tools]
        prompt = f"{type(self.prompt).__name__}-{fingerprint([*content, *self._preamble.content()])}"
        return options | {"history": self.history, "prompt": prompt}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[list[Message], Info]:
        """Begin an episode.

        Args:
            seed: As for `Env.reset`.
            options: As for `Env.reset`, whose errors these are too.

        Returns:
            The messages to send to the model, and the info.
        """
        return self._begin(*self.env.reset(seed=seed, options=options), seed=seed, options=options)

    def step(self, action: str | Reply) -> Transition:
        """Read the command out of a model's reply, and play it.

        Args:
            action: The whole reply, as text or as a `Reply`.

        Returns:
            The messages to send next, and then the reward, terminated, truncated and the info, as in `Env.step`.
        """
        reply, parsed = self._read(action)
        return self._advance(reply, parsed, self.env.step(parsed.command))

    async def areset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[list[Message], Info]:
        """`reset`, without holding up the event loop."""
        # Gymnasium's wrappers have no async twins, and a picture may be slow to take.
        if isinstance(self.env, Env) and not self.options.images:
            return self._begin(*await self.env.areset(seed=seed, options=options), seed=seed, options=options)
        reset = partial(self.reset, seed=seed, options=options)
        return await in_thread(reset, if_cancelled=self.unwrapped.release_episode)

    async def astep(self, action: str | Reply) -> Transition:
        """`step`, without holding up the event loop."""
        if isinstance(self.env, Env) and not self.options.images:
            reply, parsed = self._read(action)
            return self._advance(reply, parsed, await self.env.astep(parsed.command))
        return await in_thread(partial(self.step, action), if_cancelled=self.unwrapped.release_episode)

    def fork(self) -> Self:
        """An independent copy of the conversation and of the environment."""
        twin = copy.copy(self)
        twin.env = self.env.fork() if isinstance(self.env, Env) else copy.deepcopy(self.env)
        return twin

    def snapshot(self) -> dict[str, Any]:
        """The conversation and the environment as plain JSON."""
        return {
            "format": snapshots.FORMAT,
            "env": self.unwrapped.snapshot(),
            "chat": self.settings(),
            "shown": self.memory.shown,
            "past": [list(exchange) for exchange in self.memory.past],
            "messages": copies_of(self.memory.messages),
            "last": list(self.memory.last),
        }

    def restore(self, snapshot: Mapping[str, Any]) -> tuple[list[Message], Info]:
        """Continue from a snapshot, and return its messages and info. The episode keeps its wording and reading."""
        snapshots.check_format(snapshot, snapshots.FORMAT, "snapshot")
        twin = copy.copy(self)  # so that a snapshot that is refused leaves this chat as it was
        try:
            memory = Memory(
                shown=snapshot["shown"],
                past=tuple(Exchange(*exchange) for exchange in snapshot["past"]),
                messages=tuple(copy.deepcopy(snapshot["messages"])),
                last=Parsed(*snapshot["last"]),
            )
            twin._use_editions({key: snapshot["chat"].get(key, "classic") for key in EDITION_KEYS})
            snapshots.check_same("chat option", snapshot["chat"], twin.settings())
        except (KeyError, TypeError, AttributeError):
            raise DataError("This is not a snapshot of a Chat. Restore an environment's on the environment.") from None
        info = self._info(*self.unwrapped.restore(snapshot["env"]), memory.last)
        self.prompt = twin.prompt
        self._offer(info)
        self.memory = memory._replace(info=dict(info), reset={"options": {"task": info["task_id"]}})
        return copies_of(memory.messages), info

    def _use_editions(self, editions: Mapping[str, Any]) -> None:
        if any(getattr(self.prompt.style, key) != edition for key, edition in editions.items()):
            self.prompt = type(self.prompt)(replace(self.prompt.style, **editions))

    def _offer(self, info: Mapping[str, Any]) -> None:
        if isinstance(self.prompt, ToolPrompt):
            self.prompt = self.prompt.at(info)

    def _read(self, action: str | Reply) -> tuple[Reply, Parsed]:
        reply = Reply.of(action)
        return reply, Parsed("", False) if reply.too_long else self.prompt.parse(reply)

    def _begin(
        self, observation: str, info: Info, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[list[Message], Info]:
        self._use_editions({key: getattr(self.options, key) for key in EDITION_KEYS})  # a snapshot may have had others
        info = self._info(observation, info, Memory().last)
        self._offer(info)
        shown = self.prompt.format_observation(observation, info)
        names_a_task = (options or {}).keys() <= {"task"}  # by an index, or by leaving it to the seed
        self.memory = Memory(
            shown=shown,
            messages=self._fresh_prompt(View(shown, info, ())),
            info=dict(info),
            reset={"seed": seed, "options": {"task": info["task_id"]} if names_a_task else options},
        )
        return copies_of(self.memory.messages), info

    def _advance(self, reply: Reply, parsed: Parsed, result: tuple[str, Any, bool, bool, Info]) -> Transition:
        """Take in the `result` of the environment's step."""
        observation, reward, terminated, truncated, info = result
        info = self._info(observation, info, parsed)
        earlier = self.prompt
        offered = self._offered
        self._offer(info)
        shown = self.prompt.format_observation(observation, info)
        is_current = self.prompt.style.wording == "current"
        told = info  # only the prompt sees the error, so that a restored chat gives the same info
        if is_current and not parsed.format_valid:
            told = info | {"format_error": self.prompt.format_error(reply, parsed)}
        before = self.memory
        past: tuple[Exchange, ...] = ()
        if self.history == "all":
            messages = (*before.messages, *self._exchange(reply, View(shown, told, ()), earlier))
        else:
            past = (*before.past, Exchange(before.shown, parsed.command))[-self.history :] if self.history else ()
            messages = self._fresh_prompt(View(shown, told, past))
        turn = Turn(
            observation=before.info.get("observation", ""),
            messages=copies_of(before.new_messages),
            reply=reply,
            command=parsed.command,
            format_valid=parsed.format_valid,
            valid=info["valid"],
            reward=reward,
            player=reply.player or "caller",
            tools=offered,
        )
        self.memory = Memory(
            shown=shown,
            past=past,
            messages=messages,
            last=parsed,
            info=dict(info),
            reset=before.reset,
            turns=(*before.turns, turn),
            recorded=len(before.messages) if self.history == "all" else 0,
        )
        return copies_of(messages), reward, terminated, truncated, info

    def _exchange(self, reply: Reply, view: View, earlier: Any) -> list[Message]:
        """The reply and what answers it, for a history that appends. `earlier` is the prompt that was replied to."""
        echo = self.prompt.echo(reply, view.info["command"])
        if self.prompt.style.wording == "current" and not (echo.strip() or reply.tool_calls):
            echo = EMPTY_REPLY
        results = None
        if isinstance(self.prompt, ToolPrompt):
            results, text = self.prompt.answer(reply, view, earlier)
        else:
            text = self.prompt.follow_up(view)
        return turn_messages(reply, text=echo, answer=self._content(text), turn=view.info["turn"], results=results)

    def _fresh_prompt(self, view: View) -> tuple[Message, ...]:
        if isinstance(self.prompt, ToolPrompt) and self.history == "all":
            messages = self.prompt.opening(view)
        else:
            messages = [{"role": "user", "content": self._content(self.prompt.render(view))}]
        return self._preamble.before(messages, view.info["task_id"], self.unwrapped._opening)

    def _content(self, text: str) -> str | list[dict[str, Any]]:
        pixels = self.unwrapped.picture() if self.options.images else None
        return text if pixels is None else content_with(text, pixels)

    def _info(self, observation: str, info: Info, parsed: Parsed) -> Info:
        return info | {
            "valid": info["turn"] == 0 or self.prompt.is_valid(parsed.command, info),
            "observation": observation,
            "command": parsed.command,
            "format_valid": parsed.format_valid,
        }


def catch_up(chat: Chat) -> None:
    """If the environment was played without `chat`, begin the conversation where the environment stands now."""
    env = chat.unwrapped
    if any(chat.memory.info.get(key) != env.info[key] for key in ("task_id", "turn")):
        chat._begin(env._last_step().observation, env.info)


def fork_to_reset(chat: Chat) -> Chat:
    """A fork that will begin another episode. It takes nothing of one that `chat` is playing, even in a thread."""
    if not isinstance(chat.env, Env):
        return chat.fork()
    twin = copy.copy(chat)
    twin.env = chat.env._fork_to_reset()
    return twin
