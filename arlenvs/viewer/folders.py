"""The served folder: what it holds, and the rule that nothing outside it is read."""

import os
from collections.abc import Iterator
from pathlib import Path

from arlenvs.core.errors import DataError
from arlenvs.datasets.files import is_litter
from arlenvs.runs.storage import forms_of

Stamp = tuple[tuple[str, int, int, int], ...]

_RUN_FILES = ("run.json", "episodes.jsonl", "errors.jsonl", "rewards.jsonl", "summary.json", "live.json")
# The list is read again every few seconds, so a home folder given by mistake must not be walked whole.
_MOST_DEPTH = 6


class NotFoundError(DataError):
    """An address names a run, or an episode, that is not there."""


class Root:
    def __init__(self, path: str | Path) -> None:
        given = Path(path).expanduser()
        if not os.path.isdir(given):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
            raise DataError(f"There is no folder {path}. Give a run folder, or a folder of them.")
        self.path = given.resolve()

    def holds(self, path: Path) -> bool:
        """Whether `path` is still inside, once its links are followed."""
        return Path(os.path.realpath(path)).is_relative_to(self.path)

    def walk(self) -> Iterator[tuple[str, bool, bool]]:
        """The name of each folder worth showing, whether it is a run, and whether it has training metrics."""
        for parent, folders, files in os.walk(self.path):
            folder = Path(parent)
            name = folder.relative_to(self.path)
            is_run = any(file.startswith("run.json") for file in files) and bool(forms_of(folder / "run.json"))
            trains = any(file.startswith("metrics.jsonl") for file in files)
            below = (below for below in folders if not is_litter(below) and not (is_run and below == "images"))
            folders[:] = sorted(below) if len(name.parts) < _MOST_DEPTH else []
            if is_run or trains:
                yield name.as_posix(), is_run, trains

    def run(self, name: str) -> Path:
        return self._folder(name, _RUN_FILES)

    def training(self, name: str) -> Path:
        return self._folder(name, ("metrics.jsonl",))

    def _folder(self, name: str, files: tuple[str, ...]) -> Path:
        """The folder with the first of `files`. Outside and absent get one answer, which gives nothing away."""
        folder = self.path / name
        try:
            found = self.holds(folder) and bool(forms_of(folder / files[0]))
        except (OSError, ValueError):
            found = False
        if not found:
            raise NotFoundError(f"There is no folder {name!r} with a {files[0]} here.")
        for form in (form for file in files for form in forms_of(folder / file)):
            if not self.holds(form):
                raise DataError(f"{form.name} is a link that leads out of the folder, so the run is not shown.")
        return folder.resolve()


def stamp(folder: Path, *names: str) -> Stamp:
    """A value that changes when one of these files, or a compressed form of it, does."""
    forms = (form for name in names for form in forms_of(folder / name))
    return tuple((form.name, (stat := form.stat()).st_ino, stat.st_size, stat.st_mtime_ns) for form in forms)
