"""From all that users give as a policy to a `Policy`: a name, a function, or an object with `start`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from arlenvs._support.hashing import fingerprint
from arlenvs._support.settings import load_object
from arlenvs._support.threads import in_thread
from arlenvs.chat.chat import Chat
from arlenvs.core.types import Message
from arlenvs.errors import OptionError, unknown
from arlenvs.policies.base import Player, Policy
from arlenvs.policies.expert import Expert, Random

_BUILT_IN: dict[str, type[Policy]] = {"expert": Expert, "random": Random}


class _Starter(Protocol):
    def start(self, chat: Chat, seed: int, /) -> Callable[[list[Message]], Any]: ...


PolicyLike = Policy | _Starter | Callable[..., Any] | str


def as_policy(policy: Any, name: str | None = None) -> Policy:
    """A policy from "expert", "random", "module:attribute", a function or an object with `start`."""
    if isinstance(policy, str):
        if ":" in policy:
            return as_policy(load_object(policy), policy)
        if policy.lower() not in _BUILT_IN:
            raise OptionError(unknown("policy", policy, [*_BUILT_IN, "module:callable", "file.py:callable"]))
        return _BUILT_IN[policy.lower()]()
    if isinstance(policy, type):
        policy = policy()
    if isinstance(policy, Policy):
        return policy
    name = name or name_of(policy)
    if hasattr(policy, "start"):
        return _UsersObject(policy, name)
    if callable(policy):
        return _Function(policy, name)
    raise OptionError(f"{name} is not a policy: that is a function of the messages, or has start(chat, seed).")


def reference_of(policy: PolicyLike) -> str | None:
    """The `module:attribute` by which a policy was given, if it was."""
    return policy if isinstance(policy, str) and ":" in policy else None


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
        reply = await in_thread(partial(self._function, messages))
        return await reply if inspect.isawaitable(reply) else reply


class _UsersObject(_Function):
    """A user's object that has `start(chat, seed)` without being a `Policy`."""

    def __init__(self, starter: Any, name: str) -> None:
        super().__init__(starter, name)
        self._starter = starter

    def start(self, chat: Chat, seed: int) -> Player:
        return _Function(self._starter.start(chat, seed), self.name).start(chat, seed)


def name_of(policy: Any) -> str:
    """A name by which a resumed run can tell one policy from another."""
    if isinstance(policy, partial):
        # The arguments may hold a key, so only their hash is kept.
        return f"{name_of(policy.func)}({fingerprint([repr(policy.args), repr(policy.keywords)])[:8]})"
    named = policy if hasattr(policy, "__qualname__") else type(policy)
    name = f"{named.__module__}:{named.__qualname__}"
    if name.endswith("<lambda>"):
        code = policy.__code__
        plain = [constant for constant in code.co_consts if not inspect.iscode(constant)]
        name += f"-{fingerprint([code.co_code, code.co_names, plain])[:8]}"
    return name
