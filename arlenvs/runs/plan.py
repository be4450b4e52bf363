"""From what was asked for to what will be played."""

import json
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from arlenvs.core import registry
from arlenvs.core.env import Env
from arlenvs.core.errors import OptionError, unknown
from arlenvs.core.hashing import fingerprint
from arlenvs.core.splits import UnknownSplitError, holds_test
from arlenvs.datasets.catalogue import names_for
from arlenvs.rollout.chat import Chat
from arlenvs.rollout.policies import Policy
from arlenvs.rollout.protocol import Protocol
from arlenvs.runs.departures import departures
from arlenvs.runs.manifest import EnvRecord, Manifest
from arlenvs.runs.selection import Selection, select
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

    found = [env_id for name in names for env_id in expand(name)]
    env_ids = list(dict.fromkeys(found))
    if len({(env_id, getattr(env_id, "url", None)) for env_id in found}) > len(env_ids):
        raise OptionError("A run plays each environment in one place, so give either its name or one address.")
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


def share_options(given: Mapping[str, Any], env_ids: Sequence[str]) -> dict[str, dict[str, Any]]:
    known = {env_id: list(registry.env_class(env_id).options_type.model_fields) for env_id in env_ids}
    return share_out(given, known, "option")


def make_for(default_split: str, env_id: str, options: Mapping[str, Any]) -> Env[Any]:
    """An environment whose split, unless one is given, is `default_split` wherever the data has splits."""
    if options.get("split") is not None or default_split == "train":
        return registry.make(env_id, **options)
    try:
        return registry.make(env_id, **{**options, "split": default_split})
    except UnknownSplitError as error:
        if len(set(error.splits) - {"all"}) > 1:
            choices = ", ".join(dict.fromkeys([*error.splits, "all"]))
            raise OptionError(
                f"{env_id}: this data has no {default_split} split. Set --split to one of: {choices}."
            ) from None
    return registry.make(env_id, **options)


def plan_env(
    env_id: str,
    policy: Policy,
    protocol: Protocol,
    options: Mapping[str, Any],
    chat_options: Mapping[str, Any],
    selection: Selection,
    default_split: str,
) -> EnvPlan:
    part = protocol.part(env_id)
    # A protocol's split is the one that scores are reported on, so collecting leaves it.
    fixed = {key: value for key, value in part.options.items() if key != "split" or default_split != "train"}
    listed = selection.task_file.listed(env_id) if selection.task_file else None
    env = make_for(default_split, env_id, {**fixed, **(listed.options if listed else {}), **options})
    chat = Chat(env, protocol=protocol, **chat_options)
    policy_settings = policy.settings(chat)
    indices = select(env.tasks, selection.where, selection.limit, listed.indices(env) if listed else None)
    record = {
        "data": env.data,
        "fingerprint": env.fingerprint,
        "split": env.split,
        "max_turns": env.max_turns,
        "options": env.rule_options(),
        "chat": chat.settings(),
        "policy": policy_settings,
        "where": {tag: sorted(values) for tag, values in selection.where.items()},
        "task_list": listed and fingerprint(listed.ids),
        "holds_test": _holds_test(env),
        "tasks": len(indices),
        "stand_in": env.stands_in and env.data == "builtin",
        "skipped": env.skipped(),
        "given_options": {key: value for key, value in options.items() if _can_record(env, key, value)},
        "given_chat": dict(chat_options),
        "departures": departures(chat, policy_settings),
        "note": part.note,
    }
    # Through JSON, so that it compares equal to the copy that a resumed run reads back.
    return EnvPlan(chat, indices, EnvRecord(**json.loads(dumps(record))))


def _holds_test(env: Env[Any]) -> bool:
    """Where data has no splits, its name may still say what it is."""
    if set(env.splits) - {"all"}:
        return holds_test(env.split, env.splits)
    dataset, path = names_for(registry.short_name(env.id)).get(env.data), Path(env.data)
    words = [path.parent.name, *re.split("[^a-z]", path.name.lower())]
    return dataset.is_test if dataset else any(map(holds_test, words))


def _can_record(env: Env[Any], key: str, value: Any) -> bool:
    """Of the neutral options only names and paths: an address may hold its token, and an object is not JSON."""
    is_name = isinstance(value, str | Path) and ":" not in str(value)
    return key not in env.options.neutral or (is_name and key not in env.options.local)


def provenance() -> dict[str, Any]:
    versions = {name: metadata.version(name) for name in ("arlenvs", "gymnasium", "numpy")}
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return {"created": created, "versions": versions | {"python": platform.python_version()}}


def manifest_of(plans: Mapping[str, EnvPlan], policy: Policy, protocol: Protocol, seed: int, samples: int) -> Manifest:
    return Manifest(
        **provenance(),
        policy=policy.name,
        protocol=protocol.name,
        seed=seed,
        samples=samples,
        environments={env_id: plan.record for env_id, plan in plans.items()},
    )
