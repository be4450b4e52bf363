"""Folders that are computed from data, such as indexes: built once, cached by fingerprint, checked on opening."""

import atexit
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from arlenvs._support.files import atomic_write, locked, remove
from arlenvs._support.hashing import fingerprint
from arlenvs._support.progress import logged_if_slow
from arlenvs._support.room import NoRoomError
from arlenvs.datasets.cache import home
from arlenvs.errors import DataError

_MANIFEST = "manifest.json"
_CHUNK_BYTES = 1 << 20
# A larger file is checked only at its ends, and its fingerprint is remembered by its size and date.
_SMALL_FILE_BYTES = 16 << 20

Builder = Callable[[Path], dict[str, Any]]  # fills a folder, and returns facts about it


def cached_build(
    name: str, version: int, source: str, build: Builder, resumes: bool = False
) -> tuple[Path, dict[str, Any]]:
    """The folder that `build` makes from the data with the fingerprint `source`, and its facts.

    A builder that `resumes` is given the folder as an interrupted try left it.
    """
    leaf = f"{name}-v{version}-{source}"
    folder = home() / "built" / leaf
    if (facts := _facts(folder)) is None:
        folder = _writable(folder.parent) / leaf
        try:
            facts = _build_once(folder, version, build, resumes)
        except OSError as error:
            raise DataError(
                f"Cannot build {folder}: {error.strerror or error}. ARLENVS_HOME moves the cache."
            ) from None
    return folder, facts


def file_fingerprint(path: Path) -> str:
    stat = path.stat()
    is_large = stat.st_size > _SMALL_FILE_BYTES
    note = home() / "built" / f".file-{fingerprint([str(path.resolve()), stat.st_size, stat.st_mtime_ns])}"
    with suppress(OSError):
        if is_large and (known := note.read_text()):
            return known
    try:
        with path.open("rb") as file:
            found = fingerprint(iter(lambda: file.read(_CHUNK_BYTES), b""))
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    with suppress(OSError):
        if is_large:
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(found)
    return found


def _build_once(folder: Path, version: int, build: Builder, resumes: bool) -> dict[str, Any]:
    with locked(folder.parent, name=f".{folder.name}.lock", wait=True):
        if (facts := _facts(folder)) is not None:  # another process built it while this one waited
            return facts
        remove(folder)
        # The checksums notice what a power cut leaves, so nothing waits for the disk.
        with logged_if_slow(f"Building {folder}"), atomic_write(folder, resumes=resumes, durable=False) as draft:
            draft.mkdir(exist_ok=True)
            try:
                facts = build(draft)
            except Exception as error:
                if not isinstance(error, OSError | NoRoomError):  # the data is at fault, so the draft is of no use
                    remove(draft)
                raise
            files = {file.name: _checksum(file) for file in draft.iterdir() if file.name != _MANIFEST}
            (draft / _MANIFEST).write_text(json.dumps({"format": version, "files": files, "facts": facts}))
        return facts


def _facts(folder: Path) -> dict[str, Any] | None:
    """None unless the folder is there and whole."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if all(_checksum(folder / name) == checksum for name, checksum in manifest["files"].items()):
            return dict(manifest["facts"])
    return None


def _checksum(path: Path) -> list[int]:
    size = path.stat().st_size
    starts = range(0, size, _CHUNK_BYTES) if size <= _SMALL_FILE_BYTES else (0, size - _CHUNK_BYTES)
    checksum = 0
    with path.open("rb") as file:
        for start in starts:
            file.seek(start)
            checksum = zlib.crc32(file.read(_CHUNK_BYTES), checksum)
    return [size, checksum]


def _writable(parent: Path) -> Path:
    """With a read-only cache, what it lacks is built for this process alone."""
    with suppress(OSError):
        parent.mkdir(parents=True, exist_ok=True)
    return parent if parent.is_dir() and os.access(parent, os.W_OK) else _scratch()


@cache
def _scratch() -> Path:
    folder, owner = Path(tempfile.mkdtemp(prefix="arlenvs-")), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
    return folder
