"""`run.json`: what a run is, and whether a command may continue it."""

import platform
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from arlenvs._support.settings import changes, explain
from arlenvs.core.snapshots import check_format
from arlenvs.core.types import Role
from arlenvs.errors import DataError
from arlenvs.runs.storage import forms_of, read_json

FORMAT = 1
# It rises whenever a data file that was misread is read rightly, since that changes the file's fingerprint.
READER = 2
MISREAD = (
    "If the data has not changed, the release that made this run misread it: it could miss a problem's other columns, "
    "a legacy encoding, the header or some rows. Those episodes were played on other tasks, so begin a new run."
)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)


class EnvRecord(_Record):
    """How one environment was set up and played."""

    data: str
    fingerprint: str
    split: str
    max_turns: int
    options: dict[str, Any]  # those that can change a result
    chat: dict[str, Any]
    policy: dict[str, Any]
    where: dict[str, list[str]]
    tasks: int
    task_list: str | None = None  # the fingerprint of a task file's ids
    services: dict[str, Any] = Field(default_factory=dict)  # what a retriever said of itself, if it could be asked
    # The rest says how the run was asked for. It may differ on resume.
    episodes: int | None = None  # how many are planned, if not `samples` for each task
    holds_test: bool = False
    was_evaluated: bool | None = None  # `eval` played it, and not `collect`; the first release did not say
    stand_in: bool = False  # generated tasks in place of a benchmark's
    skipped: dict[str, int] = Field(default_factory=dict)
    given_options: dict[str, Any] = Field(default_factory=dict)
    given_chat: dict[str, Any] = Field(default_factory=dict)
    departures: dict[str, dict[str, Any]] = Field(default_factory=dict)
    note: str | None = None
    reader: int = 1
    grader: int = 1  # the version that judges new episodes
    earlier_graders: dict[str, int] = Field(default_factory=dict)  # how many episodes each other version judged

    def identity(self) -> dict[str, Any]:
        """All that can change a result, by the names that messages use."""
        sections = {"": self.options, "chat ": self.chat, "policy ": self.policy}
        named = {prefix + key: value for prefix, section in sections.items() for key, value in section.items()}
        return named | {
            "split": self.split,
            "max_turns": self.max_turns,
            "where": self.where,
            "task file": self.task_list,
            "data fingerprint": self.fingerprint,
        }

    def graders(self, finished: int) -> dict[str, int]:
        """How many of the `finished` episodes each version of the grader has judged."""
        counts = Counter(self.earlier_graders)
        counts[str(self.grader)] += finished - counts.total()
        return dict(+counts)

    def after(self, old: "EnvRecord", finished: int) -> "EnvRecord":
        """This record, for a run that goes on from `old` with this many finished episodes."""
        earlier = {version: count for version, count in old.graders(finished).items() if version != str(self.grader)}
        kept = {"services": old.services | self.services, "was_evaluated": old.was_evaluated or self.was_evaluated}
        return self.model_copy(update={"earlier_graders": earlier, **kept})


class RewardRecord(_Record):
    role: Role
    id: str  # of its settings: lines of `rewards.jsonl` with another are out of date
    settings: dict[str, Any]


class Manifest(_Record):
    """The whole of `run.json`. Keys that this release does not know are kept."""

    format: int = FORMAT
    created: str
    versions: dict[str, str]
    policy: str
    protocol: str
    seed: int
    samples: int
    environments: dict[str, EnvRecord]
    until_success: bool = False  # a task's samples stop at its first win
    branched_from: dict[str, Any] | None = None
    rewards: dict[str, RewardRecord] = Field(default_factory=dict)

    @classmethod
    def new(cls, **fields: Any) -> "Manifest":
        """The manifest of a run that begins now, with these packages."""
        versions = {name: metadata.version(name) for name in ("arlenvs", "gymnasium", "numpy")}
        created = datetime.now(UTC).isoformat(timespec="seconds")
        return cls(created=created, versions=versions | {"python": platform.python_version()}, **fields)

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        forms = forms_of(folder / "run.json")
        if not forms:
            reason = "it has no run.json" if folder.exists() else "it does not exist"
            raise DataError(f"{folder} is not a run folder: {reason}.")
        stored = read_json(forms[-1])
        check_format(stored, FORMAT, f"run ({folder})")
        try:
            return cls.model_validate(stored)
        except ValidationError as error:
            raise DataError(f"{forms[-1]} is damaged: {explain(error)}") from None

    def conflicts(self, new: "Manifest") -> Iterator[str]:
        """Each way in which `new` is another run, and not this one continued or extended."""
        yield from _differences(self._identity(), new._identity())
        if new.samples < self.samples:
            yield f"samples was {self.samples}, and can only be raised"
        for env_id in sorted(self.environments.keys() & new.environments.keys()):
            was = self.environments[env_id]
            now = new.environments[env_id]
            after = now.identity()
            # An option that the run lacks was added since, with a default that changes nothing.
            for key in now.options.keys() - was.options.keys() - now.given_options.keys():
                del after[key]
            for key in now.chat.keys() - was.chat.keys() - now.given_chat.keys():
                del after[f"chat {key}"]
            found = list(_differences(was.identity(), after))
            if was.services and now.services:
                found += _differences(was.services, now.services)
            if was.reader < now.reader and was.fingerprint != now.fingerprint:
                found.append(MISREAD)
            if not found and now.tasks < was.tasks:
                found = [f"tasks was {was.tasks}, and can only be raised"]
            yield from (f"{env_id}: {change}" for change in found)

    def _identity(self) -> dict[str, Any]:
        return {
            "environments": sorted(self.environments),
            "policy or model": self.policy,
            "protocol": self.protocol,
            "seed": self.seed,
            "until success": self.until_success,
            "branched from": self.branched_from,
        }


def _differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    return (f"{key} was {_shown(was)} and is now {_shown(now)}" for key, (was, now) in changes(before, after).items())


def _shown(value: Any) -> str:
    return "unset" if value is None else repr(value)
