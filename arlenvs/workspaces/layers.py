"""The local workspace's cache. Each step of an image is a layer: a folder of what it changed, built once."""

import fcntl
import json
import math
import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from arlenvs._support.files import locked, remove, write_json
from arlenvs._support.hashing import fingerprint
from arlenvs._support.progress import logged_if_slow
from arlenvs.datasets.cache import home
from arlenvs.errors import BackendError, DataError, OptionError
from arlenvs.workspaces import bubblewrap
from arlenvs.workspaces.interface import BuildStep, Image, WorkspaceLimits, required
from arlenvs.workspaces.local import LocalShell

FORMAT = 1

_BOUND_VARIABLE = "ARLENVS_WORKSPACE_GB"
_BOUND_GB = 50
_BUILD_SECONDS = 3600
_BUILD_LIMITS = {"memory_mb": 16_384, "processes": 2048, "disk_mb": 16_384}
_MANIFEST = "layer.json"
_SYSTEM = BuildStep(
    "make a workspace's first folders",
    f"""
    mkdir -p /tmp /opt /testbed {bubblewrap.HOME}
    echo 'agent:x:1000:1000::{bubblewrap.HOME}:/bin/bash' >/etc/passwd
    echo 'agent:x:1000:' >/etc/group
    echo '127.0.0.1 localhost workspace' >/etc/hosts
    """,
)

_bytes_until_trim: dict[Path, float] = {}


def folder() -> Path:
    """Each user has their own, since the files in a layer must be theirs."""
    return home() / "workspaces" / f"v{FORMAT}-{os.geteuid()}"


@contextmanager
def layers_of(image: Image) -> Iterator[list[Path]]:
    """The image's folders from the bottom up, built where they are missing. None is removed during the block.

    Raises:
        BackendError: A step failed.
    """
    name = fingerprint([str(bubblewrap.own_python()), *bubblewrap.system_files()])  # the first layer has their places
    layers: list[Path] = []
    built = 0
    with ExitStack() as held:
        for step in (_SYSTEM, *image.steps):
            name = fingerprint([name, step.script, step.source])
            layer = folder() / name
            try:
                while not _hold(layer, held):
                    built += _build(layer, step, below=layers, image=image)
            except OSError as error:
                raise BackendError(f"Cannot {step.purpose} in {layer}: {error}. ARLENVS_HOME moves it.") from None
            layers.append(layer / "upper")
        if built:
            _keep_bound(built)
        yield layers


def trim(most_bytes: float) -> int:
    """Remove the layers that were used least lately until the rest fit, and return how many bytes that freed.

    One that is in use stays. A layer is used whenever one above it is, so the upper ones go first.
    """
    built = []
    for layer in folder().glob("[!.]*"):
        try:
            built.append(((layer / _MANIFEST).stat().st_mtime_ns, layer, _size_of(layer)))
        except (OSError, ValueError):
            _remove_unless_used(layer)  # what a killed build left
    excess = sum(size for *_, size in built) - most_bytes
    freed = 0
    for _, layer, size in sorted(built):
        if freed < excess and _remove_unless_used(layer):
            freed += size
    return freed


def _hold(layer: Path, held: ExitStack) -> bool:
    """Take a shared lock on the layer, if it is whole."""
    try:
        descriptor = os.open(layer, os.O_RDONLY)
    except FileNotFoundError:
        return False
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    if not (layer / _MANIFEST).exists():
        os.close(descriptor)
        return False
    held.callback(os.close, descriptor)
    held.callback(_mark_used, layer)  # from the top down
    return True


def _mark_used(layer: Path) -> None:
    with suppress(OSError):  # the cache may be read-only
        os.utime(layer / _MANIFEST, ns=(time.time_ns(),) * 2)


def _build(layer: Path, step: BuildStep, *, below: list[Path], image: Image) -> int:
    """Returns its size in bytes."""
    with locked(layer.parent, name=f".{layer.name}.lock", wait=True), logged_if_slow(f"Working to {step.purpose}"):
        if (layer / _MANIFEST).exists():  # another built it while this one waited
            return 0
        _remove(layer)
        try:
            for part in (layer / "upper", layer / "work"):
                part.mkdir(parents=True)
                os.chown(part, *bubblewrap.owner())
            layer.chmod(0o755)
            stdin = step.stdin()
            shell = LocalShell(below, WorkspaceLimits(**_BUILD_LIMITS, network=step.installs), keep_in=layer)
            try:
                script = image.wrap(f"set -e\n{step.script}") if below else step.script
                required(shell.run(script, stdin=stdin, seconds=_BUILD_SECONDS), step.purpose)
            finally:
                shell.close()
            _remove(layer / "work")
            size = sum(status.st_blocks * 512 for status in _open_up(layer))
        except BaseException:
            _remove(layer)
            raise
        write_json(layer / _MANIFEST, {"format": FORMAT, "purpose": step.purpose, "bytes": size})
    return size


def _keep_bound(added: int) -> None:
    """Adding up every layer after each of many small ones would take longer than building them."""
    try:
        bound = float(os.environ.get(_BOUND_VARIABLE) or _BOUND_GB) * 1e9
    except ValueError:
        bound = math.nan
    if not bound >= 0:
        raise OptionError(f"{_BOUND_VARIABLE} is a number of gigabytes, not {os.environ[_BOUND_VARIABLE]!r}.")
    _bytes_until_trim[folder()] = _bytes_until_trim.get(folder(), 0) - added
    if _bytes_until_trim[folder()] <= 0:
        _bytes_until_trim[folder()] = bound / 100
        trim(bound)


def _size_of(layer: Path) -> int:
    return int(json.loads((layer / _MANIFEST).read_bytes())["bytes"])


def _remove_unless_used(layer: Path) -> bool:
    with suppress(OSError, DataError), locked(layer.parent, name=f".{layer.name}.lock"), ExitStack() as held:
        descriptor = os.open(layer, os.O_RDONLY)
        held.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        (layer / _MANIFEST).unlink(missing_ok=True)
        _remove(layer)
        return True
    return False


def _remove(path: Path) -> None:
    _open_up(path)
    remove(path)


def _open_up(top: Path) -> list[os.stat_result]:
    """The status of all that is in a folder. Overlay and builds leave closed folders, which are opened."""
    found = []
    for parent, folders, files in os.walk(top):
        for name in folders + files:
            status = Path(parent, name).lstat()
            if stat.S_ISDIR(status.st_mode) and ~status.st_mode & stat.S_IRWXU:
                Path(parent, name).chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
            found.append(status)
    return found
