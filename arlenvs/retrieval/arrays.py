"""Arrays and records on disk, memory-mapped so that processes share them."""

import json
import mmap
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def load_array(path: Path) -> NDArray[Any]:
    # As a plain array, since slicing a `memmap` takes several times as long.
    return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


@contextmanager
def writing_array(path: Path, dtype: type, length: int) -> Iterator[Callable[[NDArray[Any]], object]]:
    """Gives a function that appends values to a `.npy` file. With a memory map, a full disk would kill the process."""
    with path.open("wb") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (length,)}
        np.lib.format.write_array_header_1_0(file, header)
        yield lambda values: file.write(np.ascontiguousarray(values, dtype).data)


def release(mapped: Any) -> None:
    """Unmap the pages that were read. The system's cache keeps them, and no job scheduler counts them as ours."""
    while isinstance(mapped, np.ndarray):
        mapped = mapped.base
    if isinstance(mapped, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        mapped.madvise(mmap.MADV_DONTNEED)


class Records:
    """JSON values by number."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._ends = load_array(path.with_suffix(".npy"))
        with path.open("rb") as file:
            self._text = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if len(self) else b""

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, number: int) -> Any:
        return json.loads(self._text[self._ends[number] : self._ends[number + 1]])

    def release(self) -> None:
        release(self._text)

    def stream(self, start: int) -> Iterator[Any]:
        """The values from number `start` on, without mapping the whole file into memory."""
        with self._path.open("rb") as file:
            file.seek(int(self._ends[start]))
            yield from map(json.loads, file)


@contextmanager
def writing_records(path: Path) -> Iterator[Callable[[object], None]]:
    """Gives a function that appends one value."""
    ends = array("q", [0])
    with path.open("wb") as file:
        yield lambda value: ends.append(ends[-1] + file.write(f"{json.dumps(value, separators=(',', ':'))}\n".encode()))
    np.save(path.with_suffix(".npy"), ends)
