"""Environment ids. They live in Gymnasium's registry; this module adds the short names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator, parse_env_id

from arlenvs.core.errors import OptionError, unknown

if TYPE_CHECKING:
    from arlenvs.core.env import Env

_registered: list[str] = []

_CLIENT = "arlenvs.adapters.openenv.client"
_ADDRESS = ("http://", "https://", "ws://", "wss://")


class _ServedId(str):
    """The id of an environment that a server runs. Records hold the id alone, so the address may change."""

    url: str


def register(env_id: str, entry_point: "str | type[Env[Any]]", **options: Any) -> None:
    """Register an `arlenvs.Env` with Gymnasium, so that `gym.make` returns it without wrappers."""
    gym.register(env_id, entry_point, order_enforce=False, disable_env_checker=True, kwargs=options)
    if env_id not in _registered:
        _registered.append(env_id)


def registered() -> list[str]:
    return [env_id for env_id in _registered if env_id in gym.registry]


def short_name(env_id: str) -> str:
    """`sokoban` for `arlenvs/Sokoban-v0`."""
    return parse_env_id(env_id)[1].lower()


def resolve(name: str) -> str:
    """The id meant by a full id, a short name in any case, `module:Id` or a server's URL."""
    if isinstance(name, _ServedId):
        return name
    if name.startswith(_ADDRESS):
        served = _ServedId(import_module(_CLIENT).served_id(name))
        served.url = name
        return served
    if ":" in name:
        return _resolve_in_module(name)
    matches = [env_id for env_id in registered() if is_called(env_id, name)]
    if matches:  # a short name means the newest version
        return max(matches, key=lambda env_id: gym.registry[env_id].version or 0)
    if name in gym.registry:
        return name
    names = dict.fromkeys(map(short_name, registered()))
    raise OptionError(f"{unknown('environment', name, names)} Your own is module:Id.")


def is_called(env_id: str, name: str) -> bool:
    return name.lower() in (env_id.lower(), env_id.rpartition("/")[2].lower(), short_name(env_id))


def env_class(env_id: str) -> "type[Env[Any]]":
    from arlenvs.core.env import Env  # on demand: registering must not load pydantic

    entry_point = f"{_CLIENT}:RemoteEnv" if isinstance(env_id, _ServedId) else gym.registry[env_id].entry_point
    creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    if not (isinstance(creator, type) and issubclass(creator, Env)):
        raise OptionError(f"{env_id} is not an arlenvs.Env.")
    return creator


def make(env_id: str, **options: Any) -> "Env[Any]":
    """`gym.make`, always without wrappers."""
    cls = env_class(env_id)
    if isinstance(env_id, _ServedId):
        return cls(url=env_id.url, **options)
    env: Any = gym.make(env_id, **options).unwrapped
    return env  # type: ignore[no-any-return]


def id_of(cls: type) -> str:
    """The id of an environment that was built without `gym.make`."""
    modules = (cls.__module__, cls.__module__.rpartition(".")[0])
    spellings = (cls, *(f"{module}:{cls.__name__}" for module in modules))
    ids = (env_id for env_id in registered() if gym.registry[env_id].entry_point in spellings)
    return next(ids, cls.__name__)


def registered_id(cls: type) -> str:
    """The id of a class, which is registered under its own name if it has none."""
    env_id = id_of(cls)
    if env_id == cls.__name__:
        gym.registry.pop(env_id, None)  # a notebook defines a class again and again
        register(env_id, cls)
    return env_id


def load_object(reference: str) -> Any:
    """The object named by `module:attribute`."""
    module, _, attribute = reference.partition(":")
    value = _import(module)
    for name in attribute.split("."):
        if not hasattr(value, name):
            raise OptionError(f"{reference}: module {module!r} has no {attribute!r}.")
        value = getattr(value, name)
    return value


def _import(module: str) -> Any:
    if not all(part.isidentifier() for part in module.split(".")):
        raise OptionError(f"{module!r} is not a module name. Write it as you would after 'import'.")
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name and f"{module}.".startswith(f"{error.name}."):
            raise OptionError(f"There is no module {module!r} here or on PYTHONPATH.") from None
        raise


def _resolve_in_module(reference: str) -> str:
    module, _, name = reference.partition(":")
    candidate = getattr(_import(module), name, None)
    return registered_id(candidate) if isinstance(candidate, type) else resolve(name)
