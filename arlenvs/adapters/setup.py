"""What every adapter is given: an environment, a protocol and rewards."""

import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from arlenvs import rewards
from arlenvs.core import registry
from arlenvs.core.errors import OptionError
from arlenvs.core.options import Location, Settings
from arlenvs.rollout.chat import Chat
from arlenvs.rollout.episode import Episode
from arlenvs.rollout.protocol import Protocol
from arlenvs.runs.departures import departures
from arlenvs.runs.pool import TaskPool, task_pool


class Choices(Settings):
    protocol: Location | None = None
    rewards: Any = ()
    data: Location | None = None
    split: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    chat: dict[str, Any] = Field(default_factory=dict)
    task_file: str | Path | None = None
    max_tokens: int | None = Field(None, ge=1)


class Setup:
    """`peer` names the trainer in messages. `history` and `actions` are the only kinds that it can train on.

    With `samples` we ask it for each reply, and so can limit its length.
    """

    def __init__(
        self,
        peer: str,
        env: str,
        choices: Mapping[str, Any],
        *,
        history: Literal["all", "window"] | None = None,
        actions: Literal["tags", "tools"] | None = None,
        pictures: bool = False,
        samples: bool = False,
    ) -> None:
        self.peer, self._env, self._choices = peer, env, Choices.parse(choices, f"The {peer} adapter")
        self._history, self._actions, self._pictures = history, actions, pictures
        self._samples = samples
        if self._choices.max_tokens and not samples:
            raise OptionError(f"Here {peer} samples the replies, so give max_tokens to it.")
        self.rewards = rewards.parse(self._choices.rewards)
        self._pools: dict[str | None, TaskPool] = {}
        self._lock = threading.Lock()

    def pool(self, split: str | None = None) -> TaskPool:
        """The chat and the tasks of `split`, or of the chosen one. It prints what is played, once."""
        split = split or self._choices.split
        with self._lock:
            if split not in self._pools:
                pool = self._open(split)
                self._pools[split] = self._pools[pool.chat.unwrapped.split] = pool
                print(self._describe(pool), file=sys.stderr, flush=True)
            return self._pools[split]

    async def total(self, episode: Episode, chat: Chat) -> float:
        """One number for an episode. Penalties that would stay on their turns join it, or they would be lost."""
        try:
            scored = await rewards.apply(self.rewards, episode, chat.unwrapped, strict=True)
        finally:
            for reward in self.rewards:
                await reward.aclose()
        return float(sum(scored.rewards("outcome", "return", "turn")))

    def max_tokens(self, chat: Chat) -> int | None:
        """Of one reply. None leaves it to the trainer."""
        return (self._choices.max_tokens or chat.sampling.get("max_tokens")) if self._samples else None

    @property
    def keeps_env_reward(self) -> bool:
        return all(reward.role != "outcome" for reward in self.rewards)

    def _open(self, split: str | None) -> TaskPool:
        choices, protocol = self._choices, Protocol.load(self._choices.protocol)
        chat = protocol.part(registry.resolve(self._env)).chat | choices.chat
        ours = {"history": "all" if self._history == "all" else None, "actions": self._actions}
        chat = {key: value for key, value in ours.items() if value and chat.get(key) is None} | choices.chat
        options = choices.options | {key: value for key, value in (("data", choices.data), ("split", split)) if value}
        task_file = choices.task_file if split == choices.split else None
        pool = task_pool(self._env, protocol=choices.protocol, options=options, chat=chat, task_file=task_file)
        self._check(pool.chat)
        return pool

    def _check(self, chat: Chat) -> None:
        if self._history == "all" and chat.history != "all":
            raise OptionError(
                f"{self.peer} trains one token sequence an episode, and history={chat.history} starts a new prompt "
                "at each turn. Give the chat option history='all'."
            )
        if self._history == "window" and chat.history == "all":
            raise OptionError(f"{self.peer} sends one fresh prompt a turn, so history must be a number of turns.")
        if self._actions not in (None, chat.options.actions):
            raise OptionError(f"This {self.peer} adapter needs actions={self._actions!r}.")
        if chat.options.images and not self._pictures:
            raise OptionError(f"The {self.peer} adapter carries no pictures, so it cannot play with images=True.")
        for reward in self.rewards:
            reward.check(chat.unwrapped)

    def _describe(self, pool: TaskPool) -> str:
        env = pool.chat.unwrapped
        data = "built-in data, not the benchmark" if env.stands_in and env.data == "builtin" else env.data
        changes = ", ".join(f"{key}={values['run']}" for key, values in departures(pool.chat, {}).items())
        names = ["the environment's"] * self.keeps_env_reward + [reward.name for reward in self.rewards]
        limit = self.max_tokens(pool.chat)
        return (
            f"arlenvs in {self.peer}: {env.id} on {data}, split {env.split}, {len(pool.tasks):,} tasks. "
            f"Protocol: {pool.chat.protocol.name}{f', with {changes}' if changes else ''}. "
            f"Rewards: {' + '.join(names)}.{f' A reply has at most {limit} tokens.' if limit else ''}"
        )
