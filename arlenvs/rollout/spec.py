"""Episodes as data: `EnvSpec` describes what is played, and a `Job` names one episode of it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration

from arlenvs._support.progress import logged_if_slow
from arlenvs._support.settings import load_module
from arlenvs.chat.chat import Chat
from arlenvs.chat.protocol import ChatOptions, Protocol
from arlenvs.core import registry
from arlenvs.core.env import Env, env_class
from arlenvs.core.tasks import UnknownSplitError
from arlenvs.core.types import Episode, Task, classic_editions
from arlenvs.datasets.task_file import TaskList, read_task_file
from arlenvs.envs.remote.env import RemoteEnv
from arlenvs.envs.remote.link import Link
from arlenvs.errors import OptionError
from arlenvs.policies.tokenizer import ChatTokenizer
from arlenvs.policies.tokens import check_chat
from arlenvs.rewards import Reward
from arlenvs.rollout.tree import Tree

_SCHEMES = ("http://", "https://", "ws://", "wss://")


@dataclass(frozen=True)
class EnvSource:
    """Where an environment comes from. Records hold only its `id`, so its address may change."""

    id: str
    registration: Registration | None = field(default=None, repr=False)  # its entry in Gymnasium's registry
    url: str | None = field(default=None, repr=False)  # of the server that runs it; it may hold a token

    @classmethod
    def find(cls, name: str | type) -> Self:
        """From a class, an id, a short name in any case, `module:Id`, `module:Class` or a server's URL."""
        if isinstance(name, type):
            env_id = registry.id_of(name)
            registered: object = env_id in gym.registry and gym.spec(env_id).entry_point
            if env_id == name.__name__ and registered is not name:
                registry.register_by_its_name(name)
        elif not isinstance(name, str):
            raise OptionError("Give an environment's name or class, with data= and options=, not an instance.")
        elif name.startswith(_SCHEMES):
            env_id = Link(name).description.id
            return cls(env_id, gym.registry.get(env_id), name)
        elif ":" in name:
            module, _, rest = name.partition(":")
            found = getattr(load_module(module), rest, None)
            try:
                return cls.find(found if isinstance(found, type) else rest)
            except OptionError as error:
                raise OptionError(f"{module} has no such class, and registers no such id. {error}") from None
        elif name.endswith(".py"):
            raise OptionError(f"Name the class or the id too, as in {name}:Name.")
        else:
            env_id = registry.resolve(name)
        return cls(env_id, gym.registry[env_id])

    @property
    def env_class(self) -> type[Env[Any]]:
        """The class that `make` gives an instance of."""
        return env_class(self.registration) if self.registration and not self.url else RemoteEnv

    def make(self, **options: Any) -> Env[Any]:
        """`gym.make` without wrappers, also in a process where nobody has registered the id."""
        if self.registration and self.id not in gym.registry:
            registry.register(self.id, env_class(self.registration), **self.registration.kwargs)
        with logged_if_slow(f"Loading {self.id}"):
            if self.env_class is RemoteEnv:
                return RemoteEnv(str(self.url), **options)
            return gym.make(self.registration, **options).unwrapped  # type: ignore[arg-type, return-value]


def find_environments(names: Iterable[str | type]) -> list[EnvSource]:
    """Each named environment once, under an id of its own. Two classes called `Game` become `a/Game` and `b/Game`."""
    sources: list[EnvSource] = []
    for source in map(EnvSource.find, names):
        if source not in sources:
            sources.append(source)
    times = Counter(source.id for source in sources)
    sources = [_named_after_module(source) if times[source.id] > 1 else source for source in sources]
    for env_id, count in Counter(source.id for source in sources).items():
        if count > 1:
            raise OptionError(
                f"Two of these environments have the id {env_id}. A run plays each id in one place, so give either "
                "its name or one address, or register them under different ids."
            )
    return sources


def _named_after_module(source: EnvSource) -> EnvSource:
    kind = source.env_class
    if source.id != kind.__name__:
        return source
    env_id = f"{kind.__module__.replace('.', '-')}/{kind.__name__}"
    # Not through our own registry: played alone, the class keeps its plain name.
    gym.registry[env_id] = Registration(env_id, kind, order_enforce=False, disable_env_checker=True)
    return EnvSource(env_id, gym.registry[env_id])


@dataclass(frozen=True, eq=False)
class EnvSpec:
    """All that is needed to build an environment with its chat and rewards, in any process.

    A process builds `env` and `chat` once, on first use, and each episode plays on a fork of them.
    A pickle holds the description alone.

    Attributes:
        source: The environment.
        options: Its options as they were given, `data` and `split` among them. They override a task list's, which
            override the protocol's.
        protocol: The settings behind a published score.
        chat_options: The options of `Chat`.
        rewards: What a job that asks to be scored is scored with.
        task_list: The tasks that a task file has for this environment.
        purpose: What the split is, unless one is given. For "test" it is the protocol's, or else `test`. A protocol's
            split is the one that scores are reported on, so for "train" it is `train`, and for "collect" it is
            `train` unless the id was registered with another. With None, as for a recorded run, `options` are
            complete and nothing is added to them.
    """

    source: EnvSource
    options: Mapping[str, Any] = field(default_factory=dict)
    protocol: Protocol = field(default_factory=lambda: Protocol.load(None))
    chat_options: Mapping[str, Any] = field(default_factory=dict)
    rewards: Sequence[Reward] = ()
    task_list: TaskList | None = field(default=None, repr=False)
    purpose: Literal["train", "collect", "test"] | None = "train"

    @classmethod
    def of(
        cls,
        env: EnvSource | str | type,
        *,
        protocol: Protocol | str | Path | None = None,
        task_file: str | Path | None = None,
        **more: Any,
    ) -> Self:
        """From names and paths, as users give them. `more` are the other attributes."""
        source = env if isinstance(env, EnvSource) else EnvSource.find(env)
        task_list = read_task_file(task_file, source.id) if task_file else None
        return cls(source, protocol=Protocol.load(protocol), task_list=task_list, **more)

    @cached_property
    def env(self) -> Env[Any]:
        """The environment, which is never played itself."""
        if self.purpose is None:
            return self.source.make(**self.options)
        section = self.protocol.section(self.source.id)
        options = {key: value for key, value in section.options.items() if key != "split" or self.purpose == "test"}
        options |= {"split": None} if self.purpose == "train" else {}
        # Math's command is the whole reply, so there the environment does a part of the reading.
        reading = {**section.chat, **self.chat_options}.get("reading")
        if reading and "reading" in self.source.env_class.options_type.model_fields:
            options.setdefault("reading", reading)
        options |= {**(self.task_list.options if self.task_list else {}), **self.options}
        if self.purpose == "test" and options.get("split") is None:
            try:
                return self.source.make(**options | {"split": "test"})
            except UnknownSplitError as error:
                if len(set(error.splits) - {"all"}) > 1:
                    choices = ", ".join(dict.fromkeys([*error.splits, "all"]))
                    raise OptionError(
                        f"{self.source.id}: this data has no test split. Set --split to one of: {choices}."
                    ) from None
        return self.source.make(**options)

    @cached_property
    def chat(self) -> Chat:
        """The chat over `env`. Building it also refuses a reward that cannot serve the environment."""
        chat = Chat(self.env, protocol=self.protocol, **self.chat_options)
        for reward in self.rewards:
            reward.check(self.env)
        return chat

    @cached_property
    def tasks(self) -> Sequence[Task]:
        """Those of the task list in its order, or else the whole split."""
        tasks = self.env.tasks
        return [tasks[index] for index in self.task_list.indices(self.env)] if self.task_list else tasks

    @property
    def env_for_rewards(self) -> Env[Any] | None:
        """None where the source is only an id, as when a run is scored by rewards that need no environment."""
        return self.env if self.source.registration or self.source.url else None

    def continuing(self, recorded_chat: Mapping[str, Any]) -> Self:
        """This spec with the classic wording or reading, where a run that it continues had them and none is given."""
        usual = ChatOptions(**self.protocol.section(self.source.id).chat)
        kept = {key: value for key, value in classic_editions(recorded_chat).items() if getattr(usual, key) != value}
        return replace(self, chat_options={**kept, **self.chat_options})

    def with_max_tokens(self, limit: int) -> Self:
        """This spec with another limit on each reply than its protocol's."""
        return replace(self, protocol=self.protocol.with_max_tokens(limit))

    def check_shown_by(self, tokenizer: ChatTokenizer) -> None:
        """Raise `OptionError` if the model's chat template cannot show this spec's tools or images."""
        check_chat(tokenizer, self.chat)

    def close(self) -> None:
        """Close the environment, if this process has built it."""
        if "env" in vars(self):
            self.env.close()

    def __getstate__(self) -> dict[str, Any]:
        return {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}


class Job(NamedTuple):
    """One episode to play, to score, or both. The episode follows from these values, wherever it is played."""

    spec: EnvSpec
    task_id: str
    sample: int = 0  # which try at the task
    seed: int = 0  # of the run
    step: int = 0  # of training
    recorded: Episode | None = None  # an earlier episode to branch from or, with no `turn`, only to score
    turn: int | None = None  # how many of the recorded turns are played again before the policy takes over
    score: bool = False  # with the spec's rewards
    tree: Tree | None = None  # makes it a whole group, whose samples are numbered from `sample` on

    @property
    def branch_point(self) -> tuple[EnvSpec, str, int, int] | None:
        """What the continuations from one state have in common."""
        if self.recorded is None or self.turn is None:
            return None
        return self.spec, self.task_id, self.recorded.sample, self.turn


class TaskPool(NamedTuple):
    """A chat, on which `run_episode` plays any number of episodes at once, and the tasks to train on."""

    chat: Chat
    tasks: Sequence[Task]


def task_pool(
    env: str,
    *,
    protocol: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    chat: Mapping[str, Any] | None = None,
    task_file: str | Path | None = None,
) -> TaskPool:
    """An environment as a trainer takes it.

    Args:
        env: A name from `arlenvs list`, `module:Id` or a server's URL.
        protocol: A protocol's name or file. Its split is for scores, and is ignored.
        options: The environment's options, such as `data` and `split`.
        chat: The options of `Chat`.
        task_file: A list of the tasks to keep, in its order.

    Returns:
        The `chat` and the `tasks`, as a named pair.

    Raises:
        OptionError: A name or an option is wrong.
        DataError: A file cannot be read.
    """
    spec = EnvSpec.of(env, protocol=protocol, task_file=task_file, options=options or {}, chat_options=chat or {})
    return TaskPool(spec.chat, spec.tasks)
