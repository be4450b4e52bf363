"""Writing a run folder: one process at a time, continuing what is there."""

import base64
import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from arlenvs.core.errors import DataError
from arlenvs.core.messages import Message
from arlenvs.datasets.atomic import write_atomically
from arlenvs.rollout.episode import Episode
from arlenvs.rollout.pictures import PNG_URL
from arlenvs.runs.manifest import Manifest
from arlenvs.runs.run import Run, read_tallies, summarise_rewards
from arlenvs.runs.storage import LineLog, forms_of, write_json
from arlenvs.runs.summary import planned_episodes, summarise


class RunWriter:
    def __init__(self, folder: Path, manifest: Manifest, cleanup: ExitStack) -> None:
        self._folder = folder
        self._episodes = cleanup.enter_context(closing(LineLog(folder / "episodes.jsonl")))
        self.manifest = self._reconcile(manifest)
        write_json(folder / "run.json", self.manifest.model_dump())
        self._errors = cleanup.enter_context(closing(LineLog(folder / "errors.jsonl")))
        self._damaged: list[str] = []
        self.tallies = read_tallies(Run(folder), self._damaged.append)
        self.write_summary()

    def add(self, episode: Episode) -> None:
        with writing_to(self._folder):
            record = episode.to_json()
            for turn in record["turns"]:
                turn["messages"] = [self._with_image_files(message) for message in turn["messages"]]
            tally = self.tallies[episode.env]
            if episode.stop_reason == "error":
                self._errors.append(record)
                tally.add_error(record)
            else:
                self._episodes.append(record)
                tally.add(record)

    def planned(self) -> int:
        records = self.manifest.environments
        return sum(planned_episodes(self.manifest, records[env_id], tally) for env_id, tally in self.tallies.items())

    def summary(self) -> dict[str, Any]:
        return summarise(self.manifest, self.tallies, self._damaged, summarise_rewards(Run(self._folder)))

    def write_summary(self) -> None:
        with writing_to(self._folder):
            write_json(self._folder / "summary.json", self.summary())

    def _reconcile(self, new: Manifest) -> Manifest:
        has_episodes = any(form.stat().st_size for form in forms_of(self._folder / "episodes.jsonl"))
        if not has_episodes and not forms_of(self._folder / "run.json"):
            return new
        old = Manifest.read(self._folder)
        conflicts = list(old.conflicts(new))
        if not conflicts:
            return new.model_copy(update={**(old.model_extra or {}), "created": old.created, "rewards": old.rewards})
        if has_episodes:
            listed = "".join(f"\n  {conflict}" for conflict in conflicts)
            raise DataError(f"{self._folder} holds a run with other settings:{listed}\nUse those, or another folder.")
        # Nothing finished, as after a misspelt model name: the mended command may have the folder.
        (self._folder / "errors.jsonl").unlink(missing_ok=True)
        return new

    def _with_image_files(self, message: Message) -> Message:
        if not isinstance(message["content"], list):
            return message
        return message | {"content": [self._stored_part(part) for part in message["content"]]}

    def _stored_part(self, part: dict[str, Any]) -> dict[str, Any]:
        url = part.get("image_url", {}).get("url", "")
        if not url.startswith(PNG_URL):
            return part
        png = base64.b64decode(url.removeprefix(PNG_URL))
        name = f"images/{hashlib.sha256(png).hexdigest()[:32]}.png"
        if not (self._folder / name).exists():
            (self._folder / "images").mkdir(exist_ok=True)
            write_atomically(self._folder / name, png)
        return part | {"image_url": {"url": name}}


@contextmanager
def open_run(folder: Path, manifest: Manifest) -> Iterator[RunWriter]:
    """Begin the run that `manifest` describes, or continue it. The summary is written however it ends."""
    with locked(folder), ExitStack() as cleanup:
        with writing_to(folder):
            writer = RunWriter(folder, manifest, cleanup)
        try:
            yield writer
        except BaseException:
            with suppress(DataError):  # the first failure is the one to report
                writer.write_summary()
            raise
        writer.write_summary()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other processes from writing to it."""
    with ExitStack() as lock:
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
            except filelock.Timeout:
                raise DataError(f"{folder} is in use by another process. Let it end, or use another folder.") from None
        yield


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot write to {folder}: {error.strerror or error}. "
            "Finished episodes are kept: mend that, and the same command resumes."
        ) from None
