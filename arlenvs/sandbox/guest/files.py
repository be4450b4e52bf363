"""What a program sees of the file system: Python and its libraries, read-only, and a scratch folder."""

import os
import re
import struct
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from arlenvs.sandbox.guest.kernel import call, drop_privileges

_DEVICES = ("/dev/null", "/dev/zero", "/dev/urandom")
# The new root covers one of these, in its own namespace alone, so that nothing is left to remove.
_COVERABLE = ("/tmp", "/mnt", "/media", "/srv", "/opt", "/run", "/var")
_NEW_MOUNTS, _NEW_IPC, _NEW_USER, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 16384, 1 << 18
_KEPT_FLAGS = 2 | 4 | 8  # nosuid, nodev and noexec, which a namespace may not drop
_DETACH = 2
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _READ_FILE, _READ_FOLDER, _EVERY_RIGHT = 2, 4, 8, (1 << 15) - 1


def readable_paths() -> list[Path]:
    """The shared libraries, the standard library and the installed packages."""
    listed = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", f"{sys.base_prefix}/lib", *sys.path, "/etc/ld.so.cache")
    return [Path(path) for path in dict.fromkeys(listed) if path and Path(path).exists()]


class Scratch:
    """A plain folder, emptied after each call. It hides nothing."""

    def __init__(self, parent: str) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="arlenvs-sandbox-", dir=parent))

    def enter(self) -> None:
        """Called in the program's process, just before its privileges go."""
        os.chdir(self.folder)

    def empty(self) -> None:
        """Folders are moved up to the top before they go, so that no depth of nesting is too great."""
        while entries := list(self.folder.iterdir()):
            for entry in entries:
                if not _is_folder(entry):
                    entry.unlink()
                    continue
                entry.chmod(0o700)
                for child in entry.iterdir():
                    if _is_folder(child):
                        child.chmod(0o700)
                    child.rename(self.folder / os.urandom(8).hex())
                entry.rmdir()

    def remove(self) -> None:
        with suppress(OSError):
            self.empty()
            self.folder.rmdir()


class Landlocked(Scratch):
    """Other files cannot be listed, read or changed, though a program can tell whether a path exists."""

    def __init__(self, parent: str, hidden: str) -> None:
        if call("syscall", _CREATE_RULESET, None, 0, 1) < 3:
            raise OSError("Landlock before Linux 6.2 lets a file be truncated")
        self._rules = call("syscall", _CREATE_RULESET, struct.pack("Q", _EVERY_RIGHT), 8, 0)
        super().__init__(parent)
        for path in readable_paths():
            self._allow_reading(path.resolve(), Path(hidden).resolve() if hidden else None)
        for device in _DEVICES:
            self._allow(Path(device), _READ_FILE | _WRITE_FILE)
        self._allow(self.folder, _EVERY_RIGHT)

    def enter(self) -> None:
        super().enter()
        drop_privileges()
        call("syscall", _RESTRICT_SELF, self._rules, 0)

    def _allow_reading(self, path: Path, hidden: Path | None) -> None:
        if hidden and path in hidden.parents:
            self._allow(path, _READ_FOLDER)
            for child in path.iterdir():
                if not child.is_symlink():
                    self._allow_reading(child, hidden)
        elif path != hidden:
            self._allow(path, _READ_FILE | (_READ_FOLDER if path.is_dir() else 0))

    def _allow(self, path: Path, rights: int) -> None:
        descriptor = os.open(path, os.O_PATH)
        call("syscall", _ADD_RULE, self._rules, 1, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)


class PrivateRoot(Scratch):
    """New namespaces with no network, and a root in which the user's files do not exist."""

    def __init__(self, hidden: str, megabytes: int) -> None:
        user, group = os.geteuid(), os.getegid()
        call("unshare", _NEW_USER | _NEW_MOUNTS | _NEW_NETWORK | _NEW_IPC)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)
        call("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None)
        sources = {path: os.open(path, os.O_PATH) for path in sorted([*readable_paths(), *map(Path, _DEVICES)])}
        real = Path(hidden).resolve()
        # A link such as /lib gives a second way to the same folder.
        hidden_as = [path / real.relative_to(path.resolve()) for path in sources if real.is_relative_to(path.resolve())]
        needed = {parent for path in sources for parent in (*path.parents, *path.resolve().parents)}
        self._root = next(
            path for path in map(Path, _COVERABLE) if path.is_dir() and path.resolve() not in needed
        ).resolve()
        self._own_path = "/scratch" if Path("/tmp") in needed else "/tmp"
        self._size = f"size={megabytes}m,nr_inodes=4096"
        self.folder = self._inside(Path(self._own_path))
        _mount_tmpfs(self._root, "size=1m")
        for path, descriptor in sources.items():
            self._bind(Path(f"/proc/self/fd/{descriptor}"), self._inside(path))
            os.close(descriptor)
        for path in hidden_as:
            _mount_tmpfs(self._inside(path), "size=4k")
        self.folder.mkdir()
        self._make_read_only()
        _mount_tmpfs(self.folder, self._size)

    def enter(self) -> None:
        os.chroot(self._root)
        os.chdir(self._own_path)

    def empty(self) -> None:
        call("umount2", bytes(self.folder), _DETACH)
        _mount_tmpfs(self.folder, self._size)

    def remove(self) -> None:
        pass

    def _inside(self, path: Path) -> Path:
        return self._root / path.relative_to("/")

    def _bind(self, source: Path, target: Path) -> None:
        if target.exists():  # it came with a folder above it
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        target.mkdir() if source.is_dir() else target.touch()
        call("mount", bytes(source), bytes(target), None, _BIND | _RECURSIVE, None)

    def _make_read_only(self) -> None:
        for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
            point = Path(
                os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), line.split()[4]))
            )
            if point.is_relative_to(self._root) and point.exists():
                kept = os.statvfs(point).f_flag & _KEPT_FLAGS
                call("mount", None, bytes(point), None, _REMOUNT | _BIND | _READ_ONLY | kept, None)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _mount_tmpfs(point: Path, options: str) -> None:
    call("mount", b"tmpfs", bytes(point), b"tmpfs", 0, options.encode())
