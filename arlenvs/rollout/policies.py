"""Who plays: the expert, chance, or a user's function."""

import inspect
import random
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from arlenvs.core import registry
from arlenvs.core.errors import OptionError, unknown
from arlenvs.core.hashing import fingerprint
from arlenvs.core.messages import Message, Reply
from arlenvs.core.steps import Advice
from arlenvs.core.threads import run_cpu, run_io
from arlenvs.rollout.chat import Chat
from arlenvs.rollout.mistakes import recoverable_mistake

Player = Callable[[list[Message]], Awaitable[Reply | str]]


class Policy(ABC):
    """Opened once for each episode, which is where it can keep that episode's own state."""

    @abstractmethod
    def start(self, chat: Chat, seed: int) -> Player:
        """An async function from the messages of each turn to its reply."""

    @property
    def name(self) -> str:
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


class Expert(Policy):
    """Plays `env.expert()`, in well-formed replies that give its reasons.

    With `noise`, that share of turns is a mistake from which the expert can still win, where there is one.
    """

    name = "expert"

    def __init__(self, noise: float = 0.0) -> None:
        if not 0 <= noise <= 1:
            raise OptionError(f"noise is a share of turns, from 0 to 1, not {noise}.")
        self._noise = noise

    def settings(self, chat: Chat) -> dict[str, Any]:
        if not chat.unwrapped.has("expert"):
            raise OptionError(
                f"{chat.unwrapped.id} has no expert(). Choose another policy, or give its server --reveal."
            )
        return {"noise": self._noise} if self._noise else {}

    def start(self, chat: Chat, seed: int) -> Player:
        self.settings(chat)
        env, rng = chat.unwrapped, random.Random(seed)

        def reply() -> Reply:
            advice = Advice(*(env.expert() or ("", "I see no way to win from here.")))
            mistake = recoverable_mistake(chat, advice.command, rng) if rng.random() < self._noise else None
            return mistake or chat.prompt.write(advice, env.info["turn"])

        return lambda messages: (run_io if env.blocks else run_cpu)(reply)


class Random(Policy):
    """Picks among the admissible commands, or gives random letters where none are listed."""

    name = "random"

    def start(self, chat: Chat, seed: int) -> Player:
        rng = random.Random(seed)

        async def play(messages: list[Message]) -> Reply:
            info = chat.unwrapped.info
            command = rng.choice(info.get("actions") or "abcdefghijklmnopqrstuvwxyz")
            return chat.prompt.write(Advice(command, "I pick at random."), info["turn"])

        return play


class _Function(Policy):
    """A function from messages to a reply. A sync one runs on threads, one for each live episode."""

    def __init__(self, function: Callable[[list[Message]], Any], name: str) -> None:
        self._function = function
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    def start(self, chat: Chat, seed: int) -> Player:
        return self._function if inspect.iscoroutinefunction(self._function) else self._on_a_thread

    async def _on_a_thread(self, messages: list[Message]) -> Any:
        reply = await run_io(partial(self._function, messages))
        return await reply if inspect.isawaitable(reply) else reply


class _Opener(_Function):
    """A user's object that has `start(chat, seed)` without being a `Policy`."""

    def __init__(self, opener: Any, name: str) -> None:
        super().__init__(opener, name)
        self._opener = opener

    def start(self, chat: Chat, seed: int) -> Player:
        return _Function(self._opener.start(chat, seed), self.name).start(chat, seed)


_NAMED: dict[str, type[Policy]] = {"expert": Expert, "random": Random}


def _name_of(policy: Any) -> str:
    """A name by which a resumed run can tell one policy from another."""
    if isinstance(policy, partial):
        # The arguments may hold a key, so only their hash is kept.
        return f"{_name_of(policy.func)}({fingerprint([repr(policy.args), repr(policy.keywords)])[:8]})"
    named = policy if hasattr(policy, "__qualname__") else type(policy)
    name = f"{named.__module__}:{named.__qualname__}"
    if name.endswith("<lambda>"):
        code = policy.__code__
        plain = [constant for constant in code.co_consts if not inspect.iscode(constant)]
        name += f"-{fingerprint([code.co_code, code.co_names, plain])[:8]}"
    return name


def as_policy(policy: Any, name: str | None = None) -> Policy:
    """A policy from "expert", "random", "module:attribute", a function or an object with `start`."""
    if isinstance(policy, str):
        if ":" in policy:
            return as_policy(registry.load_object(policy), policy)
        if policy.lower() not in _NAMED:
            raise OptionError(unknown("policy", policy, [*_NAMED, "module:callable"]))
        return _NAMED[policy.lower()]()
    if isinstance(policy, type):
        policy = policy()
    if isinstance(policy, Policy):
        return policy
    name = name or _name_of(policy)
    if hasattr(policy, "start"):
        return _Opener(policy, name)
    if callable(policy):
        return _Function(policy, name)
    raise OptionError(f"{name} is not a policy: that is a function of the messages, or has start(chat, seed).")
