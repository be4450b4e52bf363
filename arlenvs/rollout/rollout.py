"""`Rollout` is one episode in play. Whoever plays an episode, with our loop or with their own, drives one."""

import copy
import warnings
import weakref
from abc import abstractmethod
from contextlib import closing
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, Self

from gymnasium.error import ResetNeeded

from arlenvs._support.hashing import stable_hash
from arlenvs._support.threads import in_thread
from arlenvs.chat.chat import Chat, catch_up, fork_to_reset
from arlenvs.chat.messages import copies_of
from arlenvs.core.env import Env
from arlenvs.core.types import Episode, Info, Message, ModelCall, Reply, StopReason, Task, Turn
from arlenvs.errors import BackendError, ContextOverflowError, DataError, OptionError
from arlenvs.policies.base import Player, Policy
from arlenvs.policies.named import PolicyLike, as_policy

# What `Chat` adds to an info. A record holds these in its turns.
_CHAT_KEYS = ("observation", "command", "format_valid")

_in_play: dict[int, object] = {}  # by the id of each environment on which `run_episode` is playing
_played_on: weakref.WeakSet[Chat] = weakref.WeakSet()


class Driver(Policy):
    """A policy that owns its loop, and so is handed the whole rollout in place of each turn's messages."""

    def start(self, chat: Chat, seed: int) -> Player:
        """It is never asked for single replies."""
        raise OptionError("An agent owns its loop, so it plays only whole episodes: use run_episode or evaluate.")

    @abstractmethod
    async def _drive(self, rollout: "Rollout") -> Episode:
        """Play a rollout that has just begun to its end."""


class Rollout:
    """One episode, on a chat that nothing else may play.

    `play` runs it to its end with a policy. A caller with its own loop calls `reset`, then `step` for each reply,
    and at last `close`. It begins with the turns that the chat remembers, and so with their sampled tokens.

    Attributes:
        seed: The episode's own seed, which the policy gets.
        info: That of the last reset or step.
        stop_reason: Why the environment ended the episode, or None while it goes on.
        is_policys_turn: Whether the policy's code is running, so that an exception is the policy's own.
        agent: The name of the agent that drives it, if one does.
        model_calls: That agent's.
    """

    def __init__(self, chat: Chat, task: Task, *, seed: int = 0, sample: int = 0, step: int = 0) -> None:
        self.chat = chat
        self.task = task
        self.sample = sample
        self.seed = stable_hash(seed, chat.unwrapped.id, task.id, sample, step)
        self.stop_reason: StopReason | None = None
        self.is_policys_turn = False
        self.info: Info = {}
        self.agent: str | None = None
        self.model_calls: list[ModelCall] = []
        self._branch: dict[str, int] | None = None
        # The record is kept here, since a policy may step and restore the chat to look ahead.
        self._reset = chat.memory.reset
        self._turns = chat.memory.turns
        self._see(copies_of(chat.memory.messages), dict(chat.memory.info))

    @property
    def new_messages(self) -> list[Message]:
        """What the model has not seen yet, without its own last reply."""
        has_own_reply = bool(self._turns) and self.chat.history == "all"
        return copies_of(self._unrecorded[has_own_reply:])

    async def play(self, policy: Policy) -> Episode:
        """Let `policy` play to the end, from the start or from where this was forked, and then close.

        Raises:
            BackendError: A backend broke. Its `episode` holds the turns so far.
        """
        with closing(self), policy.in_play():
            try:
                await self.begin()
                if self._branch is None and isinstance(policy, Driver):
                    self.info = self.chat.unwrapped.info | {"observation": self.info["observation"]}
                    return await policy._drive(self)
                self.is_policys_turn = True
                player = policy.start(self.chat, self.seed)
                while not self.stop_reason:
                    await self.ask(player, policy.name)
                return self.episode(self.stop_reason)
            except ContextOverflowError as error:
                return self.episode("context", str(error))
            except BackendError as error:
                error.episode = self.episode("error", str(error))
                raise

    async def begin(self) -> None:
        """Begin the task, unless this is a fork, which goes on from where it was made."""
        if self._branch is None:
            self._see(*await self.chat.areset(**self._reset_arguments()))

    async def ask(self, player: Player, name: str) -> Reply:
        """Have the player of the policy with this name give one reply, and play it."""
        self.is_policys_turn = True
        asked = perf_counter()
        reply = Reply.of(await player(copies_of(self._messages)), f"The policy {name}")
        self.is_policys_turn = False
        await self.step(reply, name, policy_seconds=perf_counter() - asked)
        return reply

    def reset(self, options: dict[str, Any] | None = None) -> None:
        """Begin the task. `options` are those of `Env.reset`, for a task that its id alone does not name."""
        self._see(*self.chat.reset(**self._reset_arguments(options)))

    async def step(self, reply: Reply, player: str, *, policy_seconds: float = 0.0) -> float:
        """Play and record one reply, which `player` wrote. Returns the environment's reward."""
        started = perf_counter()
        messages, reward, terminated, truncated, info = await self.chat.astep(reply)
        turn = Turn(
            observation=self.info["observation"],
            messages=self._unrecorded,
            reply=reply,
            command=info["command"],
            format_valid=info["format_valid"],
            valid=info["valid"],
            reward=reward,
            player=reply.player or player,
            policy_seconds=round(policy_seconds, 6),
            env_seconds=round(perf_counter() - started, 6),
            tools=self.chat.memory.turns[-1].tools,
        )
        self._turns = (*self._turns, turn)
        self.chat.memory = self.chat.memory._replace(turns=self._turns, reset=self._reset)  # for its forks
        self._see(messages, info)
        if terminated or truncated:
            self.stop_reason = info.get("stop_reason", "max_turns")
        return reward

    async def command(self, command: str, player: str) -> tuple[str, float, bool, bool, Info]:
        """Play and record a driver's bare command, and return what `Env.step` does. The chat hears nothing of it."""
        env = self.chat.env
        started = perf_counter()
        if isinstance(env, Env):
            observation, reward, terminated, truncated, info = await env.astep(command)
        else:  # Gymnasium's wrappers have no async twins
            step = in_thread(partial(env.step, command), if_cancelled=self.chat.unwrapped.release_episode)
            observation, reward, terminated, truncated, info = await step  # type: ignore[assignment]
        turn = Turn(
            observation=self.info["observation"],
            messages=[],
            reply=Reply(command),
            command=command,
            format_valid=bool(command),
            valid=info["valid"],
            reward=reward,
            player=player,
            env_seconds=round(perf_counter() - started, 6),
        )
        self._turns = (*self._turns, turn)
        self.info = info | {"observation": observation}
        if terminated or truncated:
            self.stop_reason = info.get("stop_reason", "max_turns")
        return (
            observation,
            reward,
            terminated,
            truncated,
            copy.deepcopy(info),
        )  # the record is not the driver's to change

    async def retrace(self, recorded: Episode, turns: int) -> None:
        """Begin as `recorded` did and give its first replies again, to reach the state before turn number `turns`.

        A tool may print something else this time, so the record holds the observations as they are now.
        """
        self._reset = recorded.reset
        self._see(*await self.chat.areset(**recorded.reset))
        for past in recorded.turns[:turns]:
            await self.step(past.reply, past.player)
            *earlier, now = self._turns
            self._turns = (
                *earlier,
                replace(past, observation=now.observation, messages=now.messages, tools=now.tools, parts={}),
            )
            if self.stop_reason:
                break
        is_same = self.chat.unwrapped.calls_tools or self.info["observation"] == recorded.turns[turns].observation
        if self.stop_reason or not is_same:
            raise DataError(
                f"{recorded.task_id}, sample {recorded.sample}, does not play as recorded. See 'arlenvs replay'."
            )

    def fork(self, *, seed: int, sample: int) -> Self:
        """An independent rollout that goes on from here as another sample, with the turns and tokens so far."""
        twin = copy.copy(self)
        twin.chat = self.chat.fork()
        twin.sample = sample
        twin.seed = stable_hash(seed, self.chat.unwrapped.id, self.task.id, sample)
        twin._branch = {"sample": self.sample, "turn": len(self._turns)}
        return twin

    def episode(self, stop_reason: StopReason, error: str | None = None) -> Episode:
        """The record of the turns so far. One that ends in an "error" has no success and no score."""
        is_scored = stop_reason != "error"
        return Episode(
            env=self.chat.unwrapped.id,
            task_id=self.task.id,
            sample=self.sample,
            success=self.info["success"] if is_scored else None,
            score=self.info["score"] if is_scored else None,
            stop_reason=stop_reason,
            turns=list(self._turns),
            tags=dict(self.task.tags),
            reset=dict(self._reset),
            observation=self.info.get("observation", ""),
            info={key: value for key, value in self.info.items() if key not in _CHAT_KEYS},
            appends=self.chat.history == "all" and not self.agent,
            tools=self._turns[0].tools if self._turns else None if self.agent else self.chat.tools,
            error=error,
            branch=self._branch,
            agent=self.agent,
            model_calls=list(self.model_calls),
        )

    async def with_dead_end(self, episode: Episode) -> Episode:
        """The record that `play` gave, marked if more turns could not have won it."""
        if episode.stop_reason != "max_turns" or episode.success:
            return episode
        env = self.chat.unwrapped

        def is_dead_end() -> bool:
            with closing(self):  # a solver may take up again what the episode had released
                return env._is_dead_end()

        return replace(episode, dead_end=True) if await in_thread(is_dead_end, waits=env.blocks) else episode

    def close(self) -> None:
        """Release what the episode holds. Its record can still be read, and it can still be forked."""
        self.chat.unwrapped.release_episode()

    def _reset_arguments(self, options: dict[str, Any] | None = None) -> dict[str, Any]:
        """They are recorded first, in case the reset fails."""
        self._reset = {"seed": self.seed % 2**32, "options": options or {"task": self.task.id}}
        self._turns = ()
        self.info = {}
        return dict(self._reset)

    def _see(self, messages: list[Message], info: Info) -> None:
        """Take in the next prompt. Where history appends, a turn records only what the earlier ones lack."""
        recorded = sum(len(turn.messages) for turn in self._turns) if self.chat.history == "all" else 0
        self.info = info
        self._messages = messages
        self._unrecorded = messages[recorded:]


async def run_episode(
    chat: Chat,
    policy: PolicyLike,
    task: int | str | Task | None = None,
    *,
    seed: int = 0,
    sample: int = 0,
    step: int = 0,
) -> Episode:
    """Play one task from its start to its end. To play on from the middle of an episode, use `continue_episode`.

    Args:
        chat: It is played itself or, while it is playing another episode, a fork of it is.
        policy: A `Policy`, a function from messages to a reply, "expert", "random" or "module:name".
        task: An index, an id or a `Task`. With none, `seed` picks one.
        seed: The run's seed. The policy's own follows from it, the environment, the task, `sample` and `step`.
        sample: Which try at the task this is.
        step: The training step, so that each step samples afresh.

    Returns:
        The record of the episode.

    Raises:
        BackendError: A backend broke, which is never scored. Its `episode` holds the turns so far.
    """
    _check_is_chat(chat, "run_episode")
    env = chat.unwrapped
    is_midway = chat.memory.info.get("turn") and "stop_reason" not in chat.memory.info
    if task is None and is_midway and chat not in _played_on:
        warnings.warn(
            "This chat is in the middle of an episode, and run_episode begins a new task. "
            "Use arlenvs.continue_episode to play on, or name the task to silence this.",
            stacklevel=2,
        )
    _played_on.add(chat)
    chosen = env.tasks[stable_hash(seed) % len(env.tasks)] if task is None else env.choose_task({"task": task})
    claim = object()
    is_free = _in_play.setdefault(id(env), claim) is claim
    try:
        rollout = Rollout(chat if is_free else fork_to_reset(chat), chosen, seed=seed, sample=sample, step=step)
        return await rollout.play(as_policy(policy))
    finally:
        if is_free:
            del _in_play[id(env)]


async def continue_episode(chat: Chat, policy: PolicyLike, *, seed: int = 0, sample: int = 0) -> Episode:
    """Play on from where `chat` stands. It plays a fork, so any number of continuations can start from one chat.

    Args:
        chat: A chat in the middle of an episode. A `TokenPolicy` goes on from the tokens that were sampled in it.
        policy: As for `run_episode`.
        seed: The run's seed. The policy's own follows from it, the environment, the task and `sample`.
        sample: Which continuation this is.

    Returns:
        The record, which begins with the turns that `chat` has played since its last `reset` or `restore`.
        `episode.branch["turn"]` says how many those are.

    Raises:
        ResetNeeded: The episode has not begun, or has ended.
        BackendError: As for `run_episode`.
    """
    _check_is_chat(chat, "continue_episode")
    if "stop_reason" in chat.unwrapped.info:
        raise ResetNeeded("The episode has ended, so there is nothing to continue.")
    catch_up(chat)
    return await Rollout(chat, chat.unwrapped.task).fork(seed=seed, sample=sample).play(as_policy(policy))


def _check_is_chat(chat: object, function: str) -> None:
    if not isinstance(chat, Chat):
        raise TypeError(f"{function} takes an arlenvs.Chat, not {type(chat).__name__}. Put wrappers inside the Chat.")
