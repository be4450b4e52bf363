"""The command line that puts a shell inside two bubblewraps, and what that shell sees of this machine.

The outer one only mounts a tmpfs of a fixed size, and gives up root. The inner one makes the walls. Its root is an
overlay of the image's layers, with that tmpfs on top, so a workspace leaves nothing on the disk however it ends.
"""

import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from urllib.parse import urlsplit

from arlenvs._support.settings import find_program
from arlenvs.errors import FatalBackendError
from arlenvs.workspaces.interface import WorkspaceLimits

UPPER = "/tmp/top/upper"  # as the outer bubblewrap sees it
HOME = "/home/agent"
MICROMAMBA = "/opt/micromamba"

_NOBODY = 65534
_OLDEST_RELEASE = (0, 11)  # the first with overlays
_INSTALL = "apt-get install bubblewrap git, or: micromamba install -c conda-forge bubblewrap"
_PROGRAMS = ("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/include", "/usr/share")
# On most systems these are links into /usr. Inside they are mounts, so that no command can remove them.
_TOP_LEVEL = ("/bin", "/lib", "/lib64")
_SETTINGS = ("/etc/alternatives", "/etc/ld.so.cache")
_ONLINE_SETTINGS = ("/etc/ssl", "/etc/pki", "/etc/resolv.conf", "/etc/hosts", "/etc/pip.conf")
_ONLINE_VARIABLE = re.compile(r"(?i)(https?|no|all)_proxy|PIP_\w+|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE")
_NAMES_A_FILE = re.compile(r"PIP_(FIND_LINKS|(EXTRA_)?INDEX_URL|CERT|CONSTRAINT)|SSL_CERT_\w+|\w+_CA_BUNDLE")


def owner() -> tuple[int, int]:
    """The user and the group that run a workspace. For root, the kernel would ignore the limit on processes."""
    return (_NOBODY, _NOBODY) if os.geteuid() == 0 else (os.geteuid(), os.getegid())


def own_python() -> Path:
    """This Python, outside any venv. A workspace sees it, without its packages."""
    return Path(sys.base_prefix).resolve() / "bin" / f"python{sysconfig.get_python_version()}"


@cache
def program() -> str:
    """Where bubblewrap is.

    Raises:
        FatalBackendError: It or git is missing, or it is too old.
    """
    if sys.platform != "linux":
        raise FatalBackendError("The local workspace needs Linux. Set workspace=docker.")
    found = find_program("bwrap")
    if not found or not Path("/usr/bin/git").exists():
        raise FatalBackendError(f"The local workspace needs bubblewrap, and git in /usr/bin. Run: {_INSTALL}")
    version = subprocess.run([found, "--version"], capture_output=True, text=True).stdout.strip()
    if tuple(map(int, re.findall(r"\d+", version))) < _OLDEST_RELEASE:
        raise FatalBackendError(f"The local workspace needs bubblewrap 0.11 or newer, not {version!r}. Run: {_INSTALL}")
    return found


def command_line(layers: Sequence[Path], limits: WorkspaceLimits, *, keep_in: Path | None) -> list[str]:
    """What runs the program that is appended to it, as the first process of the workspace.

    Args:
        layers: The image's folders, from the bottom up.
        limits: Those on the disk and the network are kept here.
        keep_in: A folder with `upper` and `work`, which takes the place of the tmpfs.
    """
    outer = [program(), "--die-with-parent", "--dev-bind", "/", "/"]
    outer += ["--size", str(limits.disk_mb << 20), "--tmpfs", "/tmp"]
    if keep_in:
        outer += ["--bind", str(keep_in), "/tmp/top"]
    else:
        outer += ["--dir", "/tmp/top", "--perms", "0777", "--dir", UPPER, "--perms", "0777", "--dir", "/tmp/top/work"]
    outer += ["--dir", "/tmp/empty", "--dir", "/tmp/in"]

    def reachable(path: str | Path) -> str:
        """The outer tmpfs hides /tmp, and root's own folders are closed to the inner user."""
        if str(path).startswith(("/usr/", "/etc/", *_TOP_LEVEL)):
            return str(path)
        alias = f"/tmp/in/{len(outer)}"
        outer.extend(["--ro-bind", str(path), alias])
        return alias

    inner = [reachable(program()), "--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000"]
    inner += ["--hostname", "workspace", "--die-with-parent", "--new-session", "--as-pid-1"]
    for layer in [reachable(layer) for layer in layers] or ["/tmp/empty"]:
        inner += ["--overlay-src", layer]
    inner += ["--overlay", UPPER, "/tmp/top/work", "/", "--proc", "/proc", "--dev", "/dev"]
    inner += ["--size", str(limits.disk_mb << 20), "--tmpfs", "/dev/shm", "--remount-ro", "/dev"]
    for path in system_files():
        inner += ["--ro-bind", reachable(path), path]
    for path in _installed_packages():
        inner += ["--ro-bind", "/tmp/empty", path]
    if limits.network:
        inner.append("--share-net")
        for path, inside in _online_files().items():
            inner += ["--ro-bind", reachable(Path(path).resolve()), inside]
    if os.geteuid() == 0:
        # Bubblewrap cannot kill another user's process when we die, but the end of its namespace does. A new /proc
        # can be mounted inside only while a whole one is in sight.
        outer += ["--unshare-pid", "--proc", "/proc", "--bind", "/proc", "/tmp/in/proc"]
        outer += ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]
    return outer + inner


def variables(limits: WorkspaceLimits) -> dict[str, str]:
    """The whole environment of a workspace. Nothing of ours gets in, except how to reach a package index."""
    online = {name: value for name, value in os.environ.items() if limits.network and _ONLINE_VARIABLE.fullmatch(name)}
    return online | {"PATH": "/usr/bin:/bin:/usr/sbin", "HOME": HOME, "LANG": "C.UTF-8"}


@cache
def system_files() -> list[str]:
    """What a workspace sees of this machine."""
    python = [str(own_python().parents[1] / part) for part in ("bin", "lib", "include")]
    return list(filter(os.path.exists, dict.fromkeys([*_PROGRAMS, *_TOP_LEVEL, *_SETTINGS, *python])))


@cache
def _installed_packages() -> list[str]:
    """A copy of a task's project among them could hold its fix."""
    libraries = [Path(path) for path in system_files() if Path(path).name.startswith("lib")]
    folders = (folder for library in libraries for folder in library.glob("python*/*-packages"))
    return sorted(str(folder) for folder in folders if not folder.is_symlink() and any(folder.iterdir()))


def _online_files() -> Mapping[str, str]:
    """Each by its path here, with its path inside."""
    files = {path: path for path in chain(_ONLINE_SETTINGS, _named_files()) if Path(path).exists()}
    files = {path: path for path in files if not any(Path(other) in Path(path).parents for other in files)}
    micromamba = find_program("micromamba")
    return files | ({micromamba: MICROMAMBA} if micromamba else {})


def _named_files() -> Iterator[str]:
    for name, value in os.environ.items():
        addresses = map(urlsplit, value.split() if _NAMES_A_FILE.fullmatch(name) else ())
        yield from (each.path for each in addresses if each.scheme in ("", "file") and each.path.startswith("/"))
