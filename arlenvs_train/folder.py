"""A stage's folder: its settings, its checkpoints and its result. Each appears whole or not at all."""

import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from arlenvs import BackendError, DataError
from arlenvs_train.learner import Learner

METRICS = "metrics.jsonl"

_FORMAT = 1


class Progress(NamedTuple):
    """All that a stage holds beside the learner. Every random choice follows from the seed and the step."""

    step: int = 0
    episodes: int = 0
    drawn: tuple[int, ...] = ()  # tasks, of each environment


class StageFolder:
    def __init__(self, path: Path, keep: int) -> None:
        self.path, self.model, self._keep = path, path / "model", keep

    def claim(self, identity: Mapping[str, Any], test: Mapping[str, Any] | None = None) -> None:
        """Record what is trained here, and refuse to continue something else."""
        file = self.path / "settings.json"
        stored = read_json(file) if file.exists() else None
        for name in (METRICS, "model", "result.json", "checkpoints", "test", "validation") if stored is None else ():
            if (self.path / name).exists():
                raise DataError(f"{self.path} holds a {name} that training did not put there. Use another folder.")
        if stored and (self._checkpoints() or self.model.exists()):
            check_same(self.path, stored["settings"], identity)
        # Until something is learnt, a mended command may have the folder.
        if stored and (stored.get("test") != test or not (self._checkpoints() or self.model.exists())):
            self._set_aside(self.path / "test", self.path / "result.json")
        write_json(file, {"settings": identity, "test": test})

    def latest(self) -> Progress:
        if not (checkpoints := self._checkpoints()):
            return Progress()
        stored = read_json(checkpoints[-1] / "progress.json")
        return Progress(stored["step"], stored["episodes"], tuple(stored["drawn"]))

    def resume(self, learner: Learner, fresh: Progress) -> Progress:
        """Load the last checkpoint, and set aside what was logged after it."""
        progress = self.latest()
        if progress.step:
            learner.load(self._checkpoints()[-1])
        last = progress.step or -1
        lines = read_metrics(self.path)
        newer = [run for run in self.path.glob("validation/step-*") if int(run.name.removeprefix("step-")) > last]
        aside = self._set_aside(*newer)
        if any(line["step"] > last for line in lines):
            aside.mkdir(parents=True, exist_ok=True)
            (aside / METRICS).write_text("".join(json.dumps(line) + "\n" for line in lines if line["step"] > last))
        with appearing(self.path / METRICS) as draft:
            draft.write_text("".join(json.dumps(line) + "\n" for line in lines if line["step"] <= last))
        return progress if progress.step else fresh

    def save(self, learner: Learner, progress: Progress) -> None:
        target = self.path / f"checkpoints/step-{progress.step:06}"
        if progress.step and not target.exists():
            with appearing(target) as draft:
                learner.save(draft)
                write_json(draft / "progress.json", progress._asdict())
        for old in self._checkpoints()[: -self._keep]:
            shutil.rmtree(old.rename(_draft_of(old)))  # renamed first, so that half of one never looks whole

    @contextmanager
    def saving_on_faults(self, learner: Learner, progress: Progress) -> Iterator[None]:
        try:
            yield
        except BackendError as error:
            self.save(learner, progress)
            raise BackendError(
                f"{error}\nTraining stopped after step {progress.step}. The same command resumes."
            ) from None

    def reopen(self, steps: int) -> None:
        """Set aside the result of a stage that is about to be trained on to `steps`."""
        if steps < (reached := self.latest().step):
            raise DataError(f"{self.path} has reached step {reached}, so its length can only be raised.")
        self._set_aside(self.model, self.path / "result.json", self.path / "test/after")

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
        was, now = dict(enumerate(was)), dict(enumerate(now))
    if isinstance(was, dict) and isinstance(now, dict) and was.keys() <= now.keys():
        for name in was:
            yield from _changes(was[name], now[name], f"{key}.{name}")
    elif was != now:
        yield f"{key[1:]} was {was!r} and is now {now!r}"


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / ".lock", timeout=-1 if wait else 0):
            yield
    except filelock.Timeout:
        raise DataError(f"{folder} is in use by another process. Let it end, or use another folder.") from None
    except OSError as error:
        raise DataError(f"Cannot use {folder}: {error}. Mend that, and the same command resumes.") from None


@contextmanager
def appearing(path: Path) -> Iterator[Path]:
    """Gives the place for a draft of a file or folder, which takes the name once it is on the disk itself."""
    draft = _draft_of(path)
    shutil.rmtree(draft, ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    yield draft
    _sync(*draft.rglob("*"), draft)
    draft.replace(path)
    _sync(path.parent)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with appearing(path) as draft:
        draft.write_text(json.dumps({"format": _FORMAT, **content}, indent=2, allow_nan=False) + "\n")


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
    for text in (folder / METRICS).read_bytes().splitlines() if (folder / METRICS).exists() else ():
        with suppress(ValueError):  # the last line of a run that was killed
            lines.append(json.loads(text))
    return lines


def _draft_of(path: Path) -> Path:
    return path.with_name(".draft" if path.name.startswith("step-") else f".{path.name}.draft")


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
