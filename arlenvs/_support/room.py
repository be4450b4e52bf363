"""Whether this machine has the disk and the memory for some work, asked before the work begins."""

import shutil
from contextlib import suppress
from pathlib import Path

from arlenvs.errors import DataError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class NoRoomError(DataError):
    """Too little disk or memory. What an earlier try finished is still good."""


def free_disk(folder: Path) -> int:
    """In bytes, on the disk that holds `folder` or would hold it."""
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


def free_memory() -> int:
    """In bytes: what the system could give, and no more than a container's limit."""
    import psutil  # on demand: it is slow to load

    free: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # there is no container, or no limit
        free = min(free, int(_CONTAINER_LIMIT.read_text()))
    return free


def check_room(work: str, folder: Path, *, disk: float = 0, memory: float = 0, remedy: str = "") -> None:
    """Refuse `work` unless that many bytes are free.

    Raises:
        NoRoomError: The message gives what is needed and what is free, and ends with `remedy`.
    """
    if disk and disk > (free := free_disk(folder)):
        problem = f"{_amount(disk)} of disk, and {folder} has {_amount(free)} free"
    elif memory and memory > (free := free_memory()):
        problem = f"{_amount(memory)} of memory, and {_amount(free)} is free"
    else:
        return
    raise NoRoomError(f"{work} needs about {problem}. {remedy}".strip())


def _amount(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
