"""The specs of a recorded run, by which its environments are built again and checked against the record."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import gymnasium as gym

from arlenvs._support.settings import changes
from arlenvs.core.types import classic_editions
from arlenvs.errors import DataError
from arlenvs.rollout.spec import EnvSource, EnvSpec
from arlenvs.runs.manifest import MISREAD, READER, EnvRecord
from arlenvs.runs.plan import options_by_env
from arlenvs.runs.run import Run


@contextmanager
def recorded_specs(run: Run, options: Mapping[str, Any] | None = None, **more: Any) -> Iterator[dict[str, EnvSpec]]:
    """`recorded_spec` for each of the run's environments, by id. They are closed afterwards."""
    own = own_options(run, options)
    with ExitStack() as opened:
        yield {env_id: opened.enter_context(closing(recorded_spec(run, env_id, own[env_id], **more))) for env_id in own}


def own_options(run: Run, options: Mapping[str, Any] | None) -> dict[str, dict[str, Any]]:
    """For each of the run's environments, those of the `options` that are meant for it."""
    return options_by_env(options or {}, list(map(_source, run.manifest.environments)))


def recorded_spec(run: Run, env_id: str, options: Mapping[str, Any], **more: Any) -> EnvSpec:
    """One environment as it was. `options` may say where data or a service is now, but cannot change a rule.

    `more` are other attributes of the spec, such as its rewards.
    """
    record = run.manifest.environments[env_id]
    source = _source(env_id)
    options_type = source.env_class.options_type
    recorded: dict[str, Any] = classic_editions(record.options)
    recorded |= {key: value for key, value in record.options.items() if key not in options_type.neutral}
    recorded |= {key: value for key, value in record.given_options.items() if key not in options_type.local}
    recorded |= options_type._safe_to_rebuild(record.options)
    recorded |= {"data": record.data, "split": record.split, "max_turns": record.max_turns}
    settable = options_type.model_fields.keys() - _left_to_registration(record, source)
    known = {key: value for key, value in recorded.items() if key in settable}
    if _played_rows(record) and "data" in known and "data" not in options:
        raise DataError(f"{run.path} played rows from Python, and holds no copy. Give them as the option data.")
    spec = EnvSpec.of(source, options={**known, **options}, chat_options=record.given_chat, purpose=None, **more)
    spec = spec.continuing(record.chat)
    try:
        env = spec.env
    except DataError as error:
        raise DataError(f"{run.path}: {error}\nIf the data has moved, give -o data=PATH.") from None
    moved = set(options) & set(options_type.neutral)
    was = {key: value for key, value in record.options.items() if key not in moved}
    was |= {"data fingerprint": record.fingerprint, "max_turns": record.max_turns}
    now = env.rule_options() | {"data fingerprint": env.fingerprint, "max_turns": env.max_turns}
    remedy = "Give what the run used, with -o KEY=VALUE."
    if record.reader < READER and env.fingerprint != record.fingerprint:
        remedy += f" {MISREAD}"
    check_as_recorded(run, env_id, was=was, now=now, remedy=remedy)
    return spec


def check_as_recorded(run: Run, env_id: str, *, was: Mapping[str, Any], now: Mapping[str, Any], remedy: str) -> None:
    """Refuse a setting that differs from the record. One that the record lacks has been added since."""
    for key, (recorded, found) in changes(was, now).items():
        if key in was:
            raise DataError(f"{run.path}: {env_id} had {key} {recorded!r}, and here has {found!r}. {remedy}")


def _left_to_registration(record: EnvRecord, source: EnvSource) -> set[str]:
    """A record holds neither code nor rows, but the user's registration of the id may."""
    registered = source.registration.kwargs if source.registration else {}
    unrecorded = {*source.env_class.options_type.local} - record.departures.keys()
    if _played_rows(record):
        unrecorded.add("data")
    return unrecorded & registered.keys()


def _played_rows(record: EnvRecord) -> bool:
    return record.data == "rows" and "data" not in record.given_options


def _source(env_id: str) -> EnvSource:
    # A run folder may be a stranger's, so nothing is imported on its word.
    if env_id not in gym.registry:
        raise DataError(f"The environment {env_id} is not registered. If it is your own, add --env module:Id.")
    return EnvSource(env_id, gym.registry[env_id])
