"""Following a JSONL file as it grows, and going back to any line of it."""

import json
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

from arlenvs.core.errors import DataError
from arlenvs.datasets.files import open_files
from arlenvs.runs.storage import forms_of
from arlenvs.viewer.folders import stamp

# What a reader raises on JSON of the wrong shape.
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)

_REMEMBERED_BYTES = 4096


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
        self._path, self._take = path, take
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
