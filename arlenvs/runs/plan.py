"""From what was asked for to what will be played: the specs, their tasks, and the manifest that records both."""

import json
import re
import warnings
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import filterfalse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from arlenvs._support.files import dumps
from arlenvs._support.hashing import fingerprint
from arlenvs.analysis.statistics import Keys
from arlenvs.chat.departures import departures
from arlenvs.chat.protocol import ChatOptions, Protocol
from arlenvs.chat.tool_prompt import ToolPrompt
from arlenvs.core import registry
from arlenvs.core.env import Env
from arlenvs.core.tasks import holds_test
from arlenvs.core.types import Task
from arlenvs.datasets.catalogue import names_for
from arlenvs.errors import BackendError, OptionError, unknown
from arlenvs.policies.base import Policy
from arlenvs.rollout.spec import EnvSource, EnvSpec, find_environments
from arlenvs.runs.manifest import READER, EnvRecord, Manifest
from arlenvs.runs.storage import has_episodes

# Runs on disk depend on this order. NumPy never changes the stream of `RandomState`.
_SEED = 0
TagSet = tuple[tuple[str, str], ...]


class Plan(NamedTuple):
    """A run before it is played."""

    manifest: Manifest
    task_indices: dict[EnvSpec, Keys]  # in the order of play


def specs_for(
    names: Sequence[str | type],
    *,
    protocol: str | Path | None,
    options: Mapping[str, Any],
    chat_options: Mapping[str, Any],
    folder: Path | None = None,
    **shared: Any,
) -> list[EnvSpec]:
    """A spec for each named environment, with the options that are meant for it.

    If `folder` holds a run, they continue it. `shared` goes to `EnvSpec.of`.
    """
    loaded = Protocol.load(protocol)
    run = Manifest.read(folder) if folder and has_episodes(folder) else None
    sources = find_environments(_with_all_spelt_out(names, loaded, run))
    if not sources:
        raise OptionError("Name at least one environment, or 'all'.")
    own = options_by_env(options, sources)
    own_chat = _by_env(chat_options, {source.id: list(ChatOptions.model_fields) for source in sources}, "chat option")
    if any(map(_is_all, names)):
        for source in sources:
            own_chat[source.id] = _like_the_others(source, loaded) | own_chat[source.id]
    specs = [
        EnvSpec.of(source, protocol=loaded, options=own[source.id], chat_options=own_chat[source.id], **shared)
        for source in sources
    ]
    if run is None and any(map(_is_all, names)):
        named = {EnvSource.find(name).id for name in names if not _is_all(name)}
        specs = [spec for spec in specs if spec.source.id in named or _has_its_programs(spec)]
    records = run.environments if run and run.protocol == loaded.name else {}
    return [spec.continuing(records[spec.source.id].chat) if spec.source.id in records else spec for spec in specs]


def options_by_env(options: Mapping[str, Any], sources: Sequence[EnvSource]) -> dict[str, dict[str, Any]]:
    """Give each option to every environment that has it, and `name.key` to that environment alone."""
    accepted = {source.id: list(source.env_class.options_type.model_fields) for source in sources}
    return _by_env(options, accepted, "option")


def plan_run(
    specs: Sequence[EnvSpec],
    policy: Policy,
    *,
    tasks: int | None,
    samples: int,
    where: Mapping[str, Any] | None = None,
    seed: int = 0,
    until_success: bool = False,
    tokens: bool = False,
) -> Plan:
    """Build the environments, and choose their tasks. The arguments are those of `evaluate`."""
    tags = {
        tag: list(map(str, values if isinstance(values, list | tuple | set) else [values]))
        for tag, values in (where or {}).items()
    }
    task_indices = {}
    records = {}
    for spec in specs:
        policy_settings = policy.settings(spec.chat) | ({"tokens": True} if tokens else {})
        listed = spec.task_list.indices(spec.env) if spec.task_list else None
        task_indices[spec] = select(spec.env.tasks, where=tags, limit=tasks, listed=listed)
        records[spec.source.id] = _record(spec, policy_settings, where=tags, tasks=len(task_indices[spec]))
    manifest = Manifest.new(
        policy=policy.name,
        protocol=specs[0].protocol.name,
        seed=seed,
        samples=samples,
        environments=records,
        until_success=until_success,
    )
    return Plan(manifest, task_indices)


def _is_all(name: str | type) -> bool:
    return isinstance(name, str) and name.lower() == "all"


def _with_all_spelt_out(names: Sequence[str | type], protocol: Protocol, run: Manifest | None) -> Iterator[str | type]:
    """`all` is the newest version of every environment that the protocol covers, or else those of the `run`."""
    for name in names:
        if not _is_all(name):
            yield name
        elif run:  # only ids that are registered, since nothing is imported on a folder's word
            yield from (env_id for env_id in registry.registered() if env_id in run.environments)
        else:
            listed = filterfalse(registry.is_only_played, registry.registered())
            newest = (registry.resolve(registry.short_name(env_id)) for env_id in listed)
            yield from filter(protocol.is_in_all, newest)


def _has_its_programs(spec: EnvSpec) -> bool:
    """If not, a warning says how to install them."""
    try:
        if spec.source.env_class._needs_programs:
            spec.env.check_services()
    except BackendError as error:
        warnings.warn(f"{spec.source.id} is skipped. {error}", stacklevel=4)
        spec.close()
        return False
    return True


def _like_the_others(source: EnvSource, protocol: Protocol) -> dict[str, str]:
    """In `all`, environments that are made of tools use tags too, so that a model without native calls can play."""
    section = protocol.section(source.id)
    is_native = issubclass(source.env_class.prompt, ToolPrompt) and not (section.prompt or "actions" in section.chat)
    return {"actions": "tags"} if is_native else {}


def _by_env(given: Mapping[str, Any], accepted: Mapping[str, Sequence[str]], what: str) -> dict[str, dict[str, Any]]:
    own: dict[str, dict[str, Any]] = {env_id: {} for env_id in accepted}
    for scoped, value in sorted(given.items(), key=lambda item: "." in item[0]):  # a key with a name wins
        name, _, key = scoped.rpartition(".")
        meant = [env_id for env_id in accepted if not name or registry.is_called(env_id, name)]
        if not meant:
            raise OptionError(f"{scoped}: {unknown('environment', name, map(registry.short_name, accepted))}")
        takers = [env_id for env_id in meant if key in accepted[env_id]]
        if not takers:
            raise OptionError(unknown(what, key, dict.fromkeys(k for env_id in meant for k in accepted[env_id])))
        for env_id in takers:
            own[env_id][key] = value
    return own


def _record(spec: EnvSpec, policy_settings: dict[str, Any], *, where: dict[str, list[str]], tasks: int) -> EnvRecord:
    env = spec.env
    record = {
        "data": env.data,
        "fingerprint": env.fingerprint,
        "split": env.split,
        "max_turns": env.max_turns,
        "options": env.rule_options(),
        "services": env._service_facts(),
        "chat": spec.chat.settings(),
        "policy": policy_settings,
        "where": {tag: sorted(values) for tag, values in where.items()},
        "task_list": spec.task_list and fingerprint(spec.task_list.ids),
        "holds_test": _holds_test(env),
        "was_evaluated": spec.purpose == "test",
        "tasks": tasks,
        "stand_in": env.stands_in and env.data == "builtin",
        "skipped": env.skipped(),
        "given_options": {key: value for key, value in spec.options.items() if _can_record(env, key, value)},
        "given_chat": dict(spec.chat_options),
        "departures": departures(spec.chat, policy_settings),
        "note": spec.protocol.section(env.id).note,
        "reader": READER,
        "grader": env.grader_version,
    }
    # Through JSON, so that it compares equal to the copy that a resumed run reads back.
    return EnvRecord(**json.loads(dumps(record)))


def _holds_test(env: Env[Any]) -> bool:
    """Where data has no splits, its name may still say what it is."""
    if set(env.splits) - {"all"}:
        return holds_test(env.split, env.splits)
    if dataset := names_for(registry.short_name(env.id)).get(env.data):
        return dataset.is_test
    path = Path(env.data)
    return any(map(holds_test, [path.parent.name, *re.split("[^a-z]", path.name.lower())]))


def _can_record(env: Env[Any], key: str, value: Any) -> bool:
    """Of the neutral options only names and paths: an address may hold its token, and an object is not JSON."""
    is_name = isinstance(value, str | Path) and ":" not in str(value)
    if key == "data":  # rows hold their answers
        return isinstance(value, str | Path | None)
    return key not in env.options.neutral or (is_name and key not in env.options.local)


def select(
    tasks: Sequence[Task], *, where: Mapping[str, Sequence[str]], limit: int | None, listed: Sequence[int] | None = None
) -> Keys:
    """The indices of the first `limit` tasks that match `where`, in one fixed, seeded order.

    The order opens with enough tasks to show every tag value, and then keeps to their proportions.
    Where a task file has `listed` tasks, only they count, in its order.
    """
    groups: defaultdict[TagSet, array[int]] = defaultdict(lambda: array("q"))
    for index, task in enumerate(tasks):
        if not where or all(str(task.tags.get(tag)) in values for tag, values in where.items()):
            groups[_tag_set(task) if task.tags else ()].append(index)
    if where:
        _check_where(tasks, where, matched=bool(groups))
    if listed is not None:
        kept = np.array(listed)[np.isin(listed, np.concatenate(list(groups.values())))]
        if not len(kept):
            raise OptionError(f"No task of the task file has these tags: {dict(where)}.")
        return kept[:limit]
    rng = np.random.RandomState(_SEED)
    indices = []
    places = []
    shown: set[tuple[str, str]] = set()
    grouped = list(groups.items())
    for tags, members in (grouped[at] for at in rng.permutation(len(grouped))):
        place = (np.arange(len(members)) + rng.random_sample()) / len(members)
        if not shown.issuperset(tags):
            shown.update(tags)
            place[0] -= 1
        indices.append(rng.permutation(members))
        places.append(place)
    return np.concatenate(indices)[np.argsort(np.concatenate(places), kind="stable")[:limit]]


def _tag_set(task: Task) -> TagSet:
    return tuple(sorted((tag, str(value)) for tag, value in task.tags.items() if tag != "cluster"))


def _check_where(tasks: Sequence[Task], where: Mapping[str, Sequence[str]], matched: bool) -> None:
    known: dict[str, set[str]] = {}
    for task in tasks:
        for tag, value in task.tags.items():
            known.setdefault(tag, set()).add(str(value))
    for tag, values in where.items():
        if tag not in known:
            raise OptionError(
                unknown("tag", tag, sorted(known)) if known else f"Unknown tag {tag!r}: these tasks have no tags."
            )
        if absent := set(values) - known[tag]:
            raise OptionError(unknown(tag, absent.pop(), sorted(known[tag])[:50]))
    if not matched:
        raise OptionError(f"No task has all of these tags together: {dict(where)}.")
