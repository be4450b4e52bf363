"""Harbor's task folders, as Terminal-Bench publishes them. The task's own tests check the live container."""

import base64
import gzip
import json
import math
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ByteSize, TypeAdapter

from arlenvs.datasets.files import read_text
from arlenvs.envs.code import admission, sources
from arlenvs.envs.code.problem import Attempt, NotAdmittedError, Problem, Row, Setup, Verdict
from arlenvs.errors import DataError, OptionError
from arlenvs.workspaces.backends import Shell
from arlenvs.workspaces.changes import Changes, archive
from arlenvs.workspaces.interface import Image

_SETTINGS = "task.toml"
_REWARDS = "/logs/verifier"
_SECONDS = 600


def harbor_rows(path: Path) -> Iterator[Row]:
    """One for the folder, or for each task folder in it. There are none if it is something else."""
    for settings in [path / _SETTINGS] if (path / _SETTINGS).is_file() else sorted(path.glob(f"*/{_SETTINGS}")):
        folder = settings.parent
        try:
            values: dict[str, Any] = {"settings": tomllib.loads(read_text(settings))}
        except tomllib.TOMLDecodeError as error:
            raise DataError(f"{settings} is not valid TOML: {error}.") from None
        if not (folder / "tests/test.sh").is_file():
            raise DataError(f"The task {folder} has no tests/test.sh.")
        values["instruction"] = read_text(folder / "instruction.md")
        values["files"] = sources.at(folder).name
        yield Row({"harbor_task": folder.name, **values}, str(folder), folder)


class Harbor(Problem):
    columns = ("harbor_task", "settings", "instruction", "files")
    replays = True

    def __init__(self, row: Row, setup: Setup) -> None:
        super().__init__(row, setup)
        if setup.backend.is_local:
            raise OptionError(f"{row.where} is a Harbor task, which runs in its own image. Set workspace=docker.")
        settings = self._section("environment")
        memory = settings.get("memory_mb") or TypeAdapter(ByteSize).validate_python(settings.get("memory", 0)) >> 20
        wants_network = settings.get("allow_internet", settings.get("network_mode", "public") == "public")
        limits = setup.backend.limits
        own = replace(limits, memory_mb=memory or limits.memory_mb, network=limits.network and wants_network)
        self.backend = replace(setup.backend, limits=own)

    @classmethod
    def tags_of(cls, row: Row) -> dict[str, str]:
        about = row.values["settings"].get("metadata", {})
        return {name: str(about[name]) for name in ("difficulty", "category") if name in about}

    @property
    def instruction(self) -> str:
        return f"{self.row.text('instruction').strip()}\n\nWhen that is done, submit."

    @cached_property
    def image(self) -> Image:
        settings = self._section("environment")
        name = self.setup.image or settings.get("docker_image")
        if not name:
            from arlenvs.workspaces.docker import build_image

            folder = self.row.folder / "environment"
            if not (folder / "Dockerfile").is_file():
                raise DataError(f"The task {self.row.where} has neither a docker_image nor environment/Dockerfile.")
            name = f"arlenvs-harbor:{sources.at(folder).name}"
            build_image(folder, name)
        return Image(name, workdir=settings.get("workdir", "."))

    def admit(self) -> None:
        admission.once(self, self._trial)

    def grade(self, attempt: Attempt) -> Verdict:
        return Verdict(self._verify(attempt.shell()), "")

    def gold_script(self, changes: Changes) -> str | None:
        """With the whole folder, since a solution may have other files beside its script."""
        if not (self.row.folder / "solution/solve.sh").is_file():
            return None
        packed = base64.b64encode(gzip.compress(self._tar("solution"), mtime=0)).decode()
        return f"mkdir -p /solution && echo {packed} | base64 -d | tar -xz -C /solution && bash /solution/solve.sh"

    def _trial(self) -> dict[str, Any]:
        if (self.row.folder / "solution/solve.sh").is_file():
            with self.backend.open(self.image) as shell:
                script = "mkdir -p /solution && tar -x -C /solution && bash /solution/solve.sh"
                shell.run(script, self._tar("solution"), self._section("agent").get("timeout_sec", _SECONDS))
                if self._verify(shell) != 1:
                    hint = "" if self.setup.backend.limits.network else " If it downloads anything, set network=true."
                    raise NotAdmittedError(f"{self.id} is {admission.GOLD_FAILS}.{hint}", admission.GOLD_FAILS)
        with self.backend.open(self.image) as shell:
            if self._verify(shell) == 1:
                raise NotAdmittedError(f"{self.id} is {admission.NOTHING_PASSES}.", admission.NOTHING_PASSES)
        return {}

    def _verify(self, shell: Shell) -> float:
        """No reward counts as 0, or a model could escape a loss by breaking the tests."""
        fresh = f"rm -rf /tests {_REWARDS} && mkdir -p /tests {_REWARDS} && tar -x -C /tests"
        if shell.run(fresh, self._tar("tests")).exit_code != 0:
            return 0
        seconds = self.setup.test_seconds or self._section("verifier").get("timeout_sec", _SECONDS)
        if shell.run("chmod +x /tests/test.sh; /tests/test.sh >/dev/null", seconds=seconds).stopped_by:
            return 0
        return _reward(shell.run(f"cd {_REWARDS} && {{ cat reward.json || cat reward.txt; }} 2>/dev/null").text)

    def _tar(self, name: str) -> bytes:
        return archive(sources.files_at(self.row.folder / name))

    def _section(self, name: str) -> dict[str, Any]:
        return dict(self.row.values["settings"].get(name, {}))


def _reward(text: str) -> float:
    """Of several, the one called `reward`, or else their mean. A score is from 0 to 1."""
    with suppress(ValueError, TypeError, ZeroDivisionError, OverflowError):
        value = json.loads(text) if text.lstrip().startswith("{") else float(text)
        if isinstance(value, dict):
            value = float(value["reward"]) if "reward" in value else sum(value.values()) / len(value)
        return float(min(max(value, 0), 1)) if math.isfinite(value) else 0
    return 0
