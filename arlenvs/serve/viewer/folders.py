"""Reading the served folder: what it holds, following its logs as they grow, and the rule that nothing else is read."""

import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from arlenvs.datasets.files import is_litter, open_files
from arlenvs.errors import DataError
from arlenvs.runs.findings import DIAGNOSIS
from arlenvs.runs.storage import forms_of

Stamp = tuple[tuple[str, int, int, int], ...]

_RUN_FILES = ("run.json", "episodes.jsonl", "errors.jsonl", "rewards.jsonl", "summary.json", "live.json", DIAGNOSIS)
# The list is read again every few seconds, so a home folder given by mistake must not be walked whole.
_MOST_DEPTH = 6
# What a reader raises on JSON of the wrong shape.
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
_REMEMBERED_BYTES = 4096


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
            # A link is listed, and is not walked: what lies below it is found under its own name.
            for link in (folder / below for below in folders):
                if link.is_symlink() and self.holds(link):
                    is_run, trains = (bool(forms_of(link / file)) for file in ("run.json", "metrics.jsonl"))
                    if is_run or trains:
                        yield (name / link.name).as_posix(), is_run, trains

    def link_target(self, name: str) -> str | None:
        """The name of the folder to which this one leads, if it is a link."""
        link = self.path / name
        return link.resolve().relative_to(self.path).as_posix() if link.is_symlink() and self.holds(link) else None

    def trainings_above(self, name: str) -> list[str]:
        """The training folders that hold this one, the outermost first."""
        above = (parent for parent in reversed(Path(name).parents) if self.holds(self.path / parent))
        return [parent.as_posix() for parent in above if forms_of(self.path / parent / "metrics.jsonl")]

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


class Line(NamedTuple):
    file: IO[bytes]
    offset: int
    length: int

    def read(self) -> bytes:
        self.file.seek(self.offset)
        return self.file.read(self.length)


class Tail:
    """Gives each line to `take` once. Not thread-safe, and neither are its `Line`s."""

    def __init__(self, path: Path, take: Callable[[Any, Line], None]) -> None:
        self._path = path
        self._take = take
        self.damaged: list[str] = []  # the places of the lines that were skipped
        self._file: IO[bytes] | None = None
        self._inode = self._offset = self._number = 0
        self._last = 0, b""  # where the last line starts, and how
        self._packed_stamp = self._stamp_of_packed()
        self._packed = [form for form in forms_of(path) if form != path]

    def is_replaced(self) -> bool:
        """Whether the file changed other than by growing, so that what was taken no longer holds."""
        if self._stamp_of_packed() != self._packed_stamp:
            return True
        if self._file is None:
            return False
        if not self._path.is_file() or (stat := self._path.stat()).st_ino != self._inode:
            return True
        offset, text = self._last
        return stat.st_size < self._offset or Line(self._file, offset, len(text)).read() != text

    def advance(self) -> None:
        while self._packed:
            self._unpack(self._packed.pop(0))
        if self._file is None and self._path.is_file():
            self._inode = self._path.stat().st_ino
            self._file = self._kept(self._path.open("rb", buffering=0))
        if self._file is None or self._path.stat().st_size == self._offset:
            return
        # The kept file has no buffer, where a torn last line could outlive its mending.
        with open(self._file.fileno(), "rb", closefd=False) as lines:
            lines.seek(self._offset)
            for text in lines:
                if not self._read(text, Line(self._file, self._offset, len(text)), self._path, self._number + 1):
                    break
                self._last = self._offset, text[:_REMEMBERED_BYTES]
                self._offset += len(text)
                self._number += text.endswith(b"\n")

    def _read(self, text: bytes, line: Line, form: Path, number: int) -> bool:
        """False for an unfinished last line: a run still writing, or a crash that resuming mends."""
        try:
            if text.strip():
                self._take(json.loads(text), line)
        except MALFORMED:
            if not text.endswith(b"\n"):
                return False
            self.damaged.append(f"{form.name}, line {number}")
        return True

    def _unpack(self, form: Path) -> None:
        """A compressed file has no offsets to go back to, so a plain copy stands in for it."""
        copy = self._kept(tempfile.TemporaryFile())  # noqa: SIM115
        try:
            for file in open_files(form):
                shutil.copyfileobj(file.stream, copy)
        except DataError:
            self.damaged.append(f"{form.name}, which cannot be unpacked to its end")
        offset = copy.seek(0)
        for number, text in enumerate(copy, 1):
            self._read(text, Line(copy, offset, len(text)), form, number)
            offset += len(text)

    def _kept(self, file: IO[bytes]) -> IO[bytes]:
        weakref.finalize(self, file.close)
        return file

    def _stamp_of_packed(self) -> list[tuple[str, int, int, int]]:
        return [form for form in stamp(self._path.parent, self._path.name) if form[0] != self._path.name]
