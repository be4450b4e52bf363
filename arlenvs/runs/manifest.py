"""`run.json`: what a run is, and whether a command may continue it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from arlenvs.core.errors import DataError
from arlenvs.core.options import explain
from arlenvs.core.snapshots import check_format
from arlenvs.rollout.episode import Role
from arlenvs.runs.storage import forms_of, read_json

FORMAT = 1


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)


class EnvRecord(_Record):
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
    # The rest says how the run was asked for. It may differ on resume.
    episodes: int | None = None  # how many are planned, if not `samples` for each task
    holds_test: bool = False
    stand_in: bool = False  # generated tasks in place of a benchmark's
    skipped: dict[str, int] = Field(default_factory=dict)
    given_options: dict[str, Any] = Field(default_factory=dict)
    given_chat: dict[str, Any] = Field(default_factory=dict)
    departures: dict[str, dict[str, Any]] = Field(default_factory=dict)
    note: str | None = None

    def identity(self) -> dict[str, Any]:
        sections = {"": self.options, "chat ": self.chat, "policy ": self.policy}
        named = {prefix + key: value for prefix, section in sections.items() for key, value in section.items()}
        return named | {
            "split": self.split,
            "max_turns": self.max_turns,
            "where": self.where,
            "task file": self.task_list,
            "data fingerprint": self.fingerprint,
        }


class RewardRecord(_Record):
    role: Role
    id: str  # of its settings: lines of `rewards.jsonl` with another are out of date
    settings: dict[str, Any]


class Manifest(_Record):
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
            was, now = self.environments[env_id], new.environments[env_id]
            before, after = was.identity(), now.identity()
            # An option that the run lacks was added since, with a default that changes nothing.
            for key in now.options.keys() - was.options.keys() - now.given_options.keys():
                del after[key]
            for key in now.chat.keys() - was.chat.keys() - now.given_chat.keys():
                del after[f"chat {key}"]
            changes = list(_differences(before, after))
            if not changes and now.tasks < was.tasks:
                changes = [f"tasks was {was.tasks}, and can only be raised"]
            yield from (f"{env_id}: {change}" for change in changes)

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
    for key in {**before, **after}:
        was, now = before.get(key), after.get(key)
        if was != now:
            yield f"{key} was {_shown(was)} and is now {_shown(now)}"


def _shown(value: Any) -> str:
    return "unset" if value is None else repr(value)
