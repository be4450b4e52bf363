"""A stage's folder: its settings, its checkpoints and its result. Each appears whole or not at all."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from arlenvs import BackendError, DataError
from arlenvs._support import files
from arlenvs._support.files import atomic_write, locked, remove, writing_to
from arlenvs_train.learner.local import Learners
from arlenvs_train.sections import SECTIONS

METRICS = "metrics.jsonl"
# Settings that are recorded only where they are set, since the first release's folders lack them.
ONLY_WHERE_SET = (*SECTIONS, "agent", "chat_template", "env_rewards", "policy_is_fixed")

_FORMAT = 1


class Counters(NamedTuple):
    """All that a stage holds beside its learnerss. Every random choice follows from the seed and the step."""

    step: int = 0
    episodes: int = 0
    drawn: tuple[int, ...] = ()  # tasks, of each environment
    curriculum: Mapping[str, Any] | None = None  # what the source of tasks has learnt


class StageFolder:
    """The folder of one stage, which keeps its last `keep` checkpoints."""

    def __init__(self, path: Path, keep: int) -> None:
        self.path = path
        self.model = path / "model"
        self.judge = path / "judge"
        self._keep = keep

    def claim(self, identity: Mapping[str, Any], test: Mapping[str, Any] | None = None) -> None:
        """Record what is trained here, and refuse to continue something else."""
        file = self.path / "settings.json"
        stored = read_json(file) if file.exists() else None
        for name in (METRICS, "model", "result.json", "checkpoints", "test", "validation"):
            if stored is None and (self.path / name).exists():
                raise DataError(f"{self.path} holds a {name} that training did not put there. Use another folder.")
        if stored and (self._checkpoints() or self.model.exists()):
            unset = dict.fromkeys(ONLY_WHERE_SET)
            check_same(self.path, unset | stored["settings"], unset | dict(identity))
        # Until something is learnt, a mended command may have the folder.
        if stored and (stored.get("test") != test or not (self._checkpoints() or self.model.exists())):
            self._set_aside(self.path / "test", self.path / "result.json")
        write_json(file, {"settings": identity, "test": test})

    def trained_with(self) -> Mapping[str, Any]:
        """The settings that `claim` recorded, if anything has been learnt with them."""
        file = self.path / "settings.json"
        has_learnt = file.exists() and (self._checkpoints() or self.model.exists())
        return read_json(file)["settings"] if has_learnt else {}

    def latest(self) -> Counters:
        if not (checkpoints := self._checkpoints()):
            return Counters()
        stored = read_json(checkpoints[-1] / "progress.json")
        return Counters(stored["step"], stored["episodes"], tuple(stored["drawn"]), stored.get("curriculum"))

    def resume(self, learners: Learners) -> Counters:
        """Load the last checkpoint, and set aside what was logged after it."""
        counters = self.latest()
        if counters.step:
            learners.load(self._checkpoints()[-1])
        last = counters.step or -1
        lines = read_metrics(self.path)
        newer = [run for run in self.path.glob("validation/step-*") if int(run.name.removeprefix("step-")) > last]
        aside = self._set_aside(*newer)
        if any(line["step"] > last for line in lines):
            aside.mkdir(parents=True, exist_ok=True)
            (aside / METRICS).write_text("".join(json.dumps(line) + "\n" for line in lines if line["step"] > last))
        with atomic_write(self.path / METRICS) as draft:
            draft.write_text("".join(json.dumps(line) + "\n" for line in lines if line["step"] <= last))
        return counters

    def save(self, learners: Learners, counters: Counters) -> None:
        target = self.path / f"checkpoints/step-{counters.step:06}"
        if counters.step and not target.exists():
            target.parent.mkdir(exist_ok=True)
            for leftover in target.parent.glob(".*"):  # of a save that was killed
                remove(leftover)
            with atomic_write(target) as draft:
                learners.save(draft)
                write_json(draft / "progress.json", counters._asdict())
        for old in self._checkpoints()[: -self._keep]:
            remove(old.rename(old.with_name(f".{old.name}")))  # renamed first, so that half of one never looks whole

    @contextmanager
    def saving_on_faults(self, learners: Learners, counters: Counters) -> Iterator[None]:
        try:
            yield
        except BackendError as error:
            self.save(learners, counters)
            raise BackendError(
                f"{error}\nTraining stopped after step {counters.step}. The same command resumes."
            ) from None

    def reopen(self, steps: int) -> None:
        """Set aside the result of a stage that is about to be trained on to `steps`."""
        if steps < (reached := self.latest().step):
            raise DataError(f"{self.path} has reached step {reached}, so its length can only be raised.")
        self._set_aside(self.model, self.judge, self.path / "result.json", self.path / "test/after")

    def _checkpoints(self) -> list[Path]:
        return sorted(self.path.glob("checkpoints/step-*"))

    def _set_aside(self, *paths: Path) -> Path:
        aside = self.path / "set-aside" / f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**9:09}"
        for path in filter(Path.exists, paths):
            target = aside / path.relative_to(self.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
        return aside


def check_same(path: Path, was: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """A setting that `was` lacks has been added since, with a default that changes nothing."""
    if changes := "".join(f"\n  {change}" for change in _changes(was, json.loads(json.dumps(now)), "")):
        raise DataError(f"{path} was made with other settings:{changes}\nUse those, or another folder.")


def _changes(was: Any, now: Any, key: str) -> Iterator[str]:
    if isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        was = dict(enumerate(was))
        now = dict(enumerate(now))
    if isinstance(was, dict) and isinstance(now, dict) and was.keys() - now.keys() == {"services"}:
        raise BackendError(f"The retriever of {key[1:]} does not answer, so it cannot be checked. Start it again.")
    if isinstance(was, dict) and isinstance(now, dict) and was.keys() <= now.keys():
        for name in was:
            yield from _changes(was[name], now[name], f"{key}.{name}")
    elif was != now:
        yield f"{key[1:]} was {was!r} and is now {now!r}"


@contextmanager
def in_use(folder: Path, wait: bool = False) -> Iterator[None]:
    """Lock a folder for a whole stage, in which any trouble with the disk becomes one message."""
    with writing_to(folder), locked(folder, wait=wait):
        yield


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write a file of the training folder, with its format version."""
    files.write_json(path, {"format": _FORMAT, **content})


def read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_text())
        is_newer = content["format"] > _FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DataError(f"{path} is missing or damaged: {error}") from None
    if is_newer:
        raise DataError(f"{path} was written by a newer release. Upgrade arlenvs.")
    return content


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    lines = []
    content = (folder / METRICS).read_bytes() if (folder / METRICS).exists() else b""
    for text in content.splitlines():
        with suppress(ValueError):  # the last line of a run that was killed
            lines.append(json.loads(text))
    return lines
