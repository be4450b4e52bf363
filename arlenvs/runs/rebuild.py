"""Building the environments of a recorded run again."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym

from arlenvs.core import registry
from arlenvs.core.env import Env
from arlenvs.core.errors import DataError
from arlenvs.rollout.chat import Chat
from arlenvs.rollout.protocol import Protocol, shipped
from arlenvs.runs.plan import share_options
from arlenvs.runs.run import Run


def rebuild_env(run: Run, env_id: str, options: Mapping[str, Any] | None = None) -> Env[Any]:
    """The environment as it was. `options` may say where data or a service is now, but cannot change a rule."""
    record, options_type = run.manifest.environments[env_id], _env_class(env_id).options_type
    recorded = {key: value for key, value in record.options.items() if key not in options_type.neutral}
    recorded |= {key: value for key, value in record.given_options.items() if key not in options_type.local}
    recorded |= {"data": record.data, "split": record.split, "max_turns": record.max_turns}
    known = {key: value for key, value in recorded.items() if key in options_type.model_fields}
    try:
        env = registry.make(env_id, **known | dict(options or {}))
    except DataError as error:
        raise DataError(f"{run.path}: {error}\nIf the data has moved, give -o data=PATH.") from None
    moved = set(options or ()) & set(options_type.neutral)
    was = {key: value for key, value in record.options.items() if key not in moved}
    was |= {"data fingerprint": record.fingerprint, "max_turns": record.max_turns}
    now = env.rule_options() | {"data fingerprint": env.fingerprint, "max_turns": env.max_turns}
    _check_same(run, env_id, was, now, "Give what the run used, with -o KEY=VALUE.")
    return env


@contextmanager
def rebuilt_envs(run: Run, options: Mapping[str, Any] | None = None) -> Iterator[dict[str, Env[Any]]]:
    env_ids = [env_id for env_id in run.manifest.environments if _env_class(env_id)]
    with ExitStack() as opened:
        shares = share_options(options or {}, env_ids)
        yield {env_id: opened.enter_context(rebuild_env(run, env_id, own)) for env_id, own in shares.items()}


def rebuild_chat(run: Run, env: Env[Any], protocol: str | Path | None = None) -> Chat:
    record = run.manifest.environments[env.id]
    if protocol is None and run.manifest.protocol not in shipped():
        raise DataError(f"{run.path} used the protocol {run.manifest.protocol}. Give its file with --protocol.")
    chat = Chat(env, protocol=Protocol.load(protocol or run.manifest.protocol), **record.given_chat)
    _check_same(run, env.id, record.chat, chat.settings(), "Use the run's protocol, template and release.")
    return chat


def _env_class(env_id: str) -> type[Env[Any]]:
    # A run folder may be a stranger's, so nothing is imported on its word.
    if env_id not in gym.registry:
        raise DataError(f"The environment {env_id} is not registered. If it is your own, add --env module:Id.")
    return registry.env_class(env_id)


def _check_same(run: Run, env_id: str, was: Mapping[str, Any], now: Mapping[str, Any], remedy: str) -> None:
    for key, value in was.items():
        if now.get(key) != value:
            raise DataError(f"{run.path}: {env_id} had {key} {value!r}, and here has {now.get(key)!r}. {remedy}")
