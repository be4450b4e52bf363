"""Environment ids. They live in Gymnasium's registry; this module adds the short names."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import parse_env_id

from arlenvs.errors import OptionError, unknown

_registered: list[str] = []
_only_played: set[str] = set()


def register(env_id: str, entry_point: str | Callable[..., Any], **options: Any) -> None:
    """Register an `arlenvs.Env` with Gymnasium, so that `gym.make` returns it without wrappers.

    Args:
        env_id: A Gymnasium id, such as "me/Guess-v0".
        entry_point: The class, its name as "module:Class", or a registered id, whose options it starts from.
        **options: Defaults for the environment's options under this id.
    """
    if isinstance(entry_point, str) and (base := gym.registry.get(entry_point)):
        entry_point = base.entry_point or entry_point
        options = base.kwargs | options
    gym.register(env_id, entry_point, order_enforce=False, disable_env_checker=True, kwargs=options)
    if env_id not in _registered:
        _registered.append(env_id)
    _only_played.discard(env_id)


def register_by_its_name(cls: type) -> None:
    """Give an id to a class that is played without one."""
    gym.registry.pop(cls.__name__, None)  # a notebook defines a class again and again
    register(cls.__name__, cls)
    _only_played.add(cls.__name__)


def is_only_played(env_id: str) -> bool:
    """Whether the id comes from `register_by_its_name`, and so nobody has asked for it."""
    return env_id in _only_played


def registered() -> list[str]:
    """The ids that went through `register`, in that order."""
    return [env_id for env_id in _registered if env_id in gym.registry]


def short_name(env_id: str) -> str:
    """`sokoban` for `arlenvs/Sokoban-v0`."""
    return parse_env_id(env_id)[1].lower()


def is_called(env_id: str, name: str) -> bool:
    """Whether `name`, in any case, is the id, the id without its namespace, or the short name."""
    return name.lower() in (env_id.lower(), env_id.rpartition("/")[2].lower(), short_name(env_id))


def resolve(name: str) -> str:
    """The id that `name` means. A short name means the newest version."""
    if matches := [env_id for env_id in registered() if is_called(env_id, name)]:
        return max(matches, key=lambda env_id: gym.registry[env_id].version or 0)
    if name in gym.registry:
        return name
    names = dict.fromkeys(map(short_name, registered()))
    raise OptionError(f"{unknown('environment', name, names)} Your own is module:Id.")


def id_of(cls: type) -> str:
    """The id under which a class is registered, or else its own name."""
    modules = (cls.__module__, cls.__module__.rpartition(".")[0])
    spellings = (cls, *(f"{module}:{cls.__name__}" for module in modules))
    ids = (env_id for env_id in registered() if gym.registry[env_id].entry_point in spellings)
    return next(ids, cls.__name__)
