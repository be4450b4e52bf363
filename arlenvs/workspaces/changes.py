"""The difference between a workspace's files and its first ones: finding it, and making it again."""

import io
import math
import mmap
import os
import stat
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from arlenvs.workspaces.interface import CommandResult, required

MOST_CHANGES = 50_000

# Within this time a second write may leave the same timestamp as the first.
_CLOCK_TICK_NS = 20_000_000
_DEEPEST_FOLDER = 100
_LONGEST_PATH = 3000
_UNPACK = "exec tar -x --absolute-names --touch --same-permissions --no-same-owner --numeric-owner"

Run = Callable[[str, bytes], CommandResult]  # takes a script and its input


class Change(NamedTuple):
    """What one path now is. An `emptied` folder has lost all that it first held."""

    path: str  # absolute
    kind: Literal["file", "link", "folder", "emptied", "deleted"]
    mode: int = 0o644
    content: bytes = b""  # of a link, its target


Changes = tuple[Change, ...]  # sorted by path


class NotKeptError(Exception):
    """The changes are past the limit on disk, or have broken the programs that list them."""


def apply(changes: Changes, run: Run) -> None:
    """Make these changes in a workspace."""
    # The files come last, so that no program or setting among them takes part.
    gone = [os.fsencode(change.path) for change in changes if change.kind in ("deleted", "emptied")]
    files = [change for change in changes if change.kind in ("file", "link")]
    parents = {change.path.rpartition("/")[0] for change in changes if change.kind != "deleted"}
    # Tar makes an ordinary folder by itself, on the way to what it holds.
    folders = [
        change
        for change in changes
        if change.kind in ("folder", "emptied") and (change.mode != 0o755 or change.path not in parents)
    ]
    for script, stdin in (
        ("exec xargs -0 rm -rf --", b"\0".join(gone)),
        (_UNPACK, archive(folders) if folders else b""),
        (f"{_UNPACK} --recursive-unlink", archive(files) if files else b""),
    ):
        if stdin:
            required(run(f"umask 022; {script}", stdin), "restore the workspace's files")


def archive(changes: Iterable[Change]) -> bytes:
    """A tar file of these files, links and folders. It depends on nothing else, such as the time."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for change in changes:
            member = tarfile.TarInfo(change.path)
            member.mode = change.mode
            member.mtime = 1_000_000_000  # a zip file, such as a wheel, cannot hold a date before 1980
            if change.kind == "file":
                member.size = len(change.content)
            elif change.kind == "link":
                member.type = tarfile.SYMTYPE
                member.linkname = os.fsdecode(change.content)
            else:
                member.type = tarfile.DIRTYPE
            tar.addfile(member, io.BytesIO(change.content))
    return buffer.getvalue()


class UpperFolder:
    """Reads the changes from the upper folder of an overlay, while no process runs in it. It follows no link.

    Args:
        descriptor: The open folder.
        most_bytes: The limit on the files' sizes, which sparse files and hard links could otherwise pass.
    """

    def __init__(self, descriptor: int, most_bytes: int) -> None:
        self._descriptor = descriptor
        self._most_bytes = most_bytes
        self._bytes_left = most_bytes
        self._known: dict[tuple[str, int, int], Change] = {}

    def changes(self) -> Changes:
        """Raises `NotKeptError` if they pass a limit."""
        settled = time.time_ns() - _CLOCK_TICK_NS
        self._bytes_left = self._most_bytes
        if ~os.fstat(self._descriptor).st_mode & stat.S_IRWXU:
            os.fchmod(self._descriptor, 0o755)
        found: dict[tuple[str, int, int], Change] = {}
        for version, change in self._walk(self._descriptor, ""):
            found[version] = change
            if len(found) > MOST_CHANGES:
                raise NotKeptError
        self._known = {version: change for version, change in found.items() if version[2] < settled}
        return tuple(sorted(found.values()))

    def _walk(self, folder: int, prefix: str) -> Iterator[tuple[tuple[str, int, int], Change]]:
        if prefix.count("/") > _DEEPEST_FOLDER or len(os.fsencode(prefix)) > _LONGEST_PATH:
            raise NotKeptError
        for name in os.listdir(folder):
            path = f"{prefix}/{name}"
            status = os.lstat(name, dir_fd=folder)
            version = (path, status.st_ino, status.st_ctime_ns)
            mode = stat.S_IMODE(status.st_mode) & 0o777
            if not stat.S_ISDIR(status.st_mode):
                self._bytes_left -= math.ceil(status.st_size / mmap.PAGESIZE) * mmap.PAGESIZE  # as a fork stores it
                if self._bytes_left < 0:
                    raise NotKeptError
            if stat.S_ISREG(status.st_mode):
                yield version, self._known.get(version) or Change(path, "file", mode, _read(name, folder, status))
            elif stat.S_ISLNK(status.st_mode):
                yield version, Change(path, "link", 0o777, os.fsencode(os.readlink(name, dir_fd=folder)))
            elif stat.S_ISDIR(status.st_mode):
                if ~mode & stat.S_IRWXU:  # so that we can read it, and fill it again in a fork
                    mode |= stat.S_IRWXU
                    os.chmod(name, mode, dir_fd=folder)
                inner = os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder)
                try:
                    is_opaque = "user.overlay.opaque" in os.listxattr(inner)
                    is_opaque = is_opaque and os.getxattr(inner, "user.overlay.opaque") == b"y"
                    yield version, Change(path, "emptied" if is_opaque else "folder", mode)
                    yield from self._walk(inner, path)
                finally:
                    os.close(inner)
            else:  # overlay's mark of a deletion; or a pipe or socket, which is of no use without its process
                yield version, Change(path, "deleted")


def _read(name: str, folder: int, status: os.stat_result) -> bytes:
    is_locked = not status.st_mode & stat.S_IRUSR
    if is_locked:
        os.chmod(name, stat.S_IRUSR, dir_fd=folder)
    with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as file:
        if is_locked:
            os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
        return file.read(status.st_size)


class _Listed(NamedTuple):
    kind: str  # find's letter
    mode: int
    size: int
    changed_at: str
    target: bytes


class Listing:
    """Finds the changes under some folders of any workspace, by running `find` in it. Make it before the first one."""

    def __init__(self, roots: str, run: Run, most_bytes: int) -> None:
        self._roots = roots
        self._run = run
        self._most_bytes = most_bytes
        self._first = _entries(required(self._list(), "list the workspace's files"))
        self._contents: dict[tuple[str, _Listed], bytes] = {}

    def changes(self) -> Changes:
        """Raises `NotKeptError` if they pass a limit."""
        listing = self._list()
        if listing.exit_code != 0:
            raise NotKeptError
        now = _entries(listing.output)
        differing = {path: entry for path, entry in now.items() if self._first.get(path) != entry}
        files = [(path, entry) for path, entry in differing.items() if entry.kind == "f"]
        if len(differing) > MOST_CHANGES or sum(entry.size for _, entry in files) > self._most_bytes:
            raise NotKeptError
        fetched = self._fetch([path for path, entry in files if (path, entry) not in self._contents])
        self._contents = {file: self._contents.get(file) or fetched.get(file[0], b"") for file in files}
        found = [Change(path, "deleted") for path in self._first.keys() - now.keys()]
        for path, entry in differing.items():
            if entry.kind == "f":
                found.append(Change(path, "file", entry.mode, self._contents[path, entry]))
            elif entry.kind == "l":
                found.append(Change(path, "link", entry.mode, entry.target))
            elif entry.kind == "d":
                was_no_folder = self._first.get(path, entry).kind != "d"
                found.append(Change(path, "emptied" if was_no_folder else "folder", entry.mode | stat.S_IRWXU))
            else:
                found.append(Change(path, "deleted"))
        return tuple(sorted(found))

    def _list(self) -> CommandResult:
        """A process in the background may remove a file meanwhile, of which find complains."""
        columns = r"%y %m %s %C@\0%p\0%l\0"
        return self._run(f"find {self._roots} -xdev -printf '{columns}' 2>/dev/null; [ $? -le 1 ]", b"")

    def _fetch(self, paths: list[str]) -> dict[str, bytes]:
        if not paths:
            return {}
        script = "tar -c --absolute-names --hard-dereference --no-recursion --null --files-from - 2>/dev/null"
        result = self._run(script, b"\0".join(map(os.fsencode, paths)))
        with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(result.output), mode="r:") as tar:
            files = ((member.name, tar.extractfile(member)) for member in tar if member.isfile())
            if not result.stopped_by:
                return {name: file.read() for name, file in files if file}
        raise NotKeptError


def _entries(listing: bytes) -> dict[str, _Listed]:
    fields = iter(listing.split(b"\0"))
    entries = {}
    for facts, path, target in zip(fields, fields, fields, strict=False):
        try:
            kind, mode, size, changed_at = facts.decode().split()
            entries[os.fsdecode(path)] = _Listed(kind, int(mode, 8) & 0o777, int(size), changed_at, target)
        except ValueError:
            raise NotKeptError from None
    return entries
