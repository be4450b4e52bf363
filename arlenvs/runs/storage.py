"""Strict JSON on disk, written so that a crash loses nothing that was finished."""

import json
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from arlenvs.core.errors import DataError
from arlenvs.datasets.atomic import write_atomically
from arlenvs.datasets.files import open_files, read_text

_TAIL_BYTES = 1 << 16


def dumps(value: Any, indent: int | None = None) -> str:
    """ASCII JSON, in which lone surrogates and NUL survive. NaN and infinities become null."""
    separators = (",", ": " if indent else ":")
    try:
        return json.dumps(value, allow_nan=False, indent=indent, separators=separators, default=_plain)
    except ValueError:
        return dumps(_finite(value), indent)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, f"{dumps(value, indent=2)}\n".encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path, limit=64 << 20))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {error}") from None


def forms_of(path: Path) -> list[Path]:
    """The file and any compressed copies, which are the older part if a compressed run was extended."""
    forms = (path.with_name(path.name + suffix) for suffix in (".gz", ".xz", ".bz2", ".zip", ""))
    return [form for form in forms if form.is_file()]


def read_lines(path: Path, damaged: Callable[[str], None], is_growing: bool = True) -> Iterator[tuple[str, Any]]:
    """Each JSON line with its place. One that is not JSON is passed to `damaged` by its place."""
    for form in forms_of(path):
        for file in open_files(form):
            for number, line in enumerate(file.stream, 1):
                try:
                    if line.strip():
                        yield f"{file.origin}, line {number}", json.loads(line)
                except (ValueError, RecursionError):
                    # An unfinished last line is a run still writing, or a crash that resuming mends.
                    if line.endswith(b"\n") or not is_growing:
                        damaged(f"{file.origin}, line {number}")


class LineLog:
    """An append-only JSONL file. A line is with the operating system when `append` returns."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("a+b", buffering=0)
        self._mend_last_line()

    def append(self, value: Any) -> None:
        rest = memoryview(f"{dumps(value)}\n".encode())
        end = self._file.seek(0, os.SEEK_END)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except BaseException:
            self._file.truncate(end)  # a full disk: half a line would spoil the next one too
            raise

    def close(self) -> None:
        self._file.close()

    def _mend_last_line(self) -> None:
        start, tail = self._file.seek(0, os.SEEK_END), b""
        while start and b"\n" not in tail:
            size = min(start, max(_TAIL_BYTES, len(tail)))
            start = self._file.seek(start - size)
            tail = self._file.read(size) + tail
        last = tail.rpartition(b"\n")[2]
        if not last:
            return
        try:
            json.loads(last)
        except (ValueError, RecursionError):
            self._file.truncate(start + len(tail) - len(last))
        else:
            self._file.write(b"\n")


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays, which a user's environment or policy may hand over."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _finite(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
