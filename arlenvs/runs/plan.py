"""From what was asked for to what will be played."""

import json
import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from arlenvs.core import registry
from arlenvs.core.env import Env
from arlenvs.core.errors import OptionError, unknown
from arlenvs.core.splits import UnknownSplitError
from arlenvs.rollout.chat import Chat
from arlenvs.rollout.policies import Policy
from arlenvs.rollout.protocol import Protocol
from arlenvs.runs.departures import departures
from arlenvs.runs.manifest import EnvRecord, Manifest
from arlenvs.runs.selection import select
from arlenvs.runs.statistics import Keys
from arlenvs.runs.storage import dumps


@dataclass(frozen=True)
class EnvPlan:
    chat: Chat  # each episode plays on a fork of it
    task_indices: Keys
    record: EnvRecord


def resolve_all(names: Sequence[Any], protocol: Protocol) -> list[str]:
    """Full ids, each once. `all` is every environment that the protocol covers."""

    def expand(name: Any) -> Iterator[str]:
        if isinstance(name, type):
            return iter([registry.registered_id(name)])
        if not isinstance(name, str):
            raise OptionError("Give an environment's name or class, with data= and options=, not an instance.")
        if name.lower() != "all":
            return iter([registry.resolve(name)])
        newest = (registry.resolve(registry.short_name(env_id)) for env_id in registry.registered())
        return filter(protocol.covers, newest)

    env_ids = list(dict.fromkeys(env_id for name in names for env_id in expand(name)))
    if not env_ids:
        raise OptionError("Name at least one environment, or 'all'.")
    return env_ids


def share_out(given: Mapping[str, Any], accepted: Mapping[str, Sequence[str]], what: str) -> dict[str, dict[str, Any]]:
    """Give each key to every environment that accepts it, and `name.key` to that environment alone."""
    shares: dict[str, dict[str, Any]] = {env_id: {} for env_id in accepted}
    for scoped, value in sorted(given.items(), key=lambda item: "." in item[0]):
        name, _, key = scoped.rpartition(".")
        meant = [env_id for env_id in accepted if not name or registry.is_called(env_id, name)]
        if not meant:
            raise OptionError(f"{scoped}: {unknown('environment', name, map(registry.short_name, accepted))}")
        takers = [env_id for env_id in meant if key in accepted[env_id]]
        if not takers:
            raise OptionError(unknown(what, key, dict.fromkeys(k for env_id in meant for k in accepted[env_id])))
        for env_id in takers:
            shares[env_id][key] = value
    return shares


def make_for_test(env_id: str, options: Mapping[str, Any]) -> Env[Any]:
    """An environment whose split, unless one is given, is `test` wherever the data has splits."""
    if options.get("split") is not None:
        return registry.make(env_id, **options)
    try:
        return registry.make(env_id, **{**options, "split": "test"})
    except UnknownSplitError as error:
        if len(set(error.splits) - {"all"}) > 1:
            choices = ", ".join(dict.fromkeys([*error.splits, "all"]))
            raise OptionError(f"{env_id}: this data has no test split. Set --split to one of: {choices}.") from None
    return registry.make(env_id, **options)


def plan_env(
    env_id: str,
    policy: Policy,
    protocol: Protocol,
    options: Mapping[str, Any],
    chat_options: Mapping[str, Any],
    where: Mapping[str, Sequence[str]],
    limit: int | None,
) -> EnvPlan:
    part = protocol.part(env_id)
    env = make_for_test(env_id, {**part.options, **options})
    chat = Chat(env, protocol=protocol, **chat_options)
    policy_settings = policy.settings(chat)
    indices = select(env.tasks, where, limit)
    record = {
        "data": env.data,
        "fingerprint": env.fingerprint,
        "split": env.split,
        "max_turns": env.max_turns,
        "options": env.rule_options(),
        "chat": chat.settings(),
        "policy": policy_settings,
        "where": {tag: sorted(values) for tag, values in where.items()},
        "tasks": len(indices),
        "stand_in": env.stands_in and env.data == "builtin",
        "skipped": env.skipped(),
        # Not the neutral ones, since a service's address may hold its token.
        "given_options": {key: value for key, value in options.items() if key not in env.options.neutral},
        "given_chat": dict(chat_options),
        "departures": departures(chat, policy_settings),
        "note": part.note,
    }
    # Through JSON, so that it compares equal to the copy that a resumed run reads back.
    return EnvPlan(chat, indices, EnvRecord(**json.loads(dumps(record))))


def manifest_of(plans: Mapping[str, EnvPlan], policy: Policy, protocol: Protocol, seed: int, samples: int) -> Manifest:
    versions = {name: metadata.version(name) for name in ("arlenvs", "gymnasium", "numpy")}
    return Manifest(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=versions | {"python": platform.python_version()},
        policy=policy.name,
        protocol=protocol.name,
        seed=seed,
        samples=samples,
        environments={env_id: plan.record for env_id, plan in plans.items()},
    )
