"""Vectors that lie on disk one after another, read a few at a time, and the exact search of them.

A flat FAISS file is a short header and then such vectors. So one that is published in parts need not be joined.
"""

import re
import struct
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from arlenvs.errors import BackendError, DataError

Matrix = NDArray[np.float32]
Nearest = tuple[Matrix, NDArray[np.int64]]  # for each query, the best scores and their rows

_PART = re.compile(r"part_[a-z]{2}")
_INNER_PRODUCT = b"IxFI"
_HEADER = struct.Struct("<4siq21xQ")  # the form, the width, the rows, what does not matter here, and the numbers
_NUMBER_BYTES = 4
_BLOCK_BYTES = 64 << 20
_GPU_SHARD_BYTES = 2 << 30


def parts_in(folder: Path) -> list[Path]:
    """The files into which `split` has cut an index, in their order."""
    return sorted(path for path in folder.iterdir() if _PART.fullmatch(path.name))


class FlatVectors:
    """Rows of `width` 32-bit numbers. They begin at `offset` in the first of `files`, and may run across them."""

    def __init__(self, files: Sequence[Path], width: int, offset: int = 0) -> None:
        self.files, self.width, self._offset = tuple(files), width, offset
        self._starts = list(accumulate((file.stat().st_size for file in files), initial=0))

    @classmethod
    def published(cls, files: Sequence[Path]) -> Self | None:
        """Those of a FAISS file or its parts. None unless that is flat and ranks by the inner product."""
        with files[0].open("rb") as file:
            header = file.read(_HEADER.size)
        if not header.startswith(_INNER_PRODUCT) or len(header) < _HEADER.size:
            return None
        _, width, rows, numbers = _HEADER.unpack(header)
        found, size = cls(files, width, _HEADER.size), _HEADER.size + numbers * _NUMBER_BYTES
        if width < 1 or rows * width != numbers or found._starts[-1] != size:
            where = files[0] if len(files) == 1 else files[0].parent
            raise DataError(
                f"{where} is not a whole FAISS index: it has {found._starts[-1]:,} bytes of {size:,}. "
                "If it comes in parts, name the folder that holds them all."
            )
        return found

    def __len__(self) -> int:
        return (self._starts[-1] - self._offset) // (self.width * _NUMBER_BYTES)

    def rows(self, numbers: Iterable[int]) -> Matrix:
        """The vectors with these numbers."""
        return self._read(list(numbers), 1)

    def block(self, start: int, stop: int) -> Matrix:
        """The vectors from `start` up to `stop`, or to their end."""
        return self._read([start], min(stop, len(self)) - start)

    def blocks(self, size: int = _BLOCK_BYTES) -> Iterator[Matrix]:
        """All the vectors, about `size` bytes at a time."""
        rows = max(size // (self.width * _NUMBER_BYTES), 1)
        return (self.block(start, start + rows) for start in range(0, len(self), rows))

    def _read(self, firsts: list[int], run: int) -> Matrix:
        """Not through a memory map, which would read ahead, and count all that it has read as ours."""
        found = np.empty((len(firsts) * run, self.width), np.float32)
        space, row_bytes = found.reshape(-1).view(np.uint8).data, self.width * _NUMBER_BYTES
        with ExitStack() as stack:
            opened = [stack.enter_context(file.open("rb", buffering=0)) for file in self.files]
            at = 0
            for first in firsts:
                position, end = self._offset + first * row_bytes, at + run * row_bytes
                while at < end:
                    part = bisect_right(self._starts, position) - 1
                    opened[part].seek(position - self._starts[part])
                    if not (size := opened[part].readinto(space[at:end])):
                        raise BackendError(f"{self.files[part]} has been cut short since it was opened.")
                    at, position = at + size, position + size
        return found


class Scan:
    """Compares a query with every vector, reading them all from disk each time. It searches as a FAISS index does."""

    def __init__(self, vectors: FlatVectors) -> None:
        self._vectors, self.ntotal, self.d = vectors, len(vectors), vectors.width

    def search(self, queries: Matrix, count: int) -> Nearest:
        """The best `count` rows for each query, padded with -1."""
        import faiss

        best, first = faiss.ResultHeap(len(queries), count, keep_max=True), 0
        for size, (scores, rows) in self._search_blocks(queries, count):
            best.add_result(scores, np.where(rows < 0, -1, rows + first))
            first += size
        best.finalize()
        return best.D, best.I

    def _search_blocks(self, queries: Matrix, count: int) -> Iterator[tuple[int, Nearest]]:
        for block in self._vectors.blocks():
            scores, kept = queries @ block.T, min(count, len(block))
            rows = np.argpartition(scores, -kept)[:, -kept:]
            yield len(block), (np.take_along_axis(scores, rows, 1), rows)


class GpuScan(Scan):
    """The same, with the vectors dealt out to all GPUs as 16-bit numbers, as Search-R1 holds them."""

    def __init__(self, vectors: FlatVectors) -> None:
        import faiss

        super().__init__(vectors)
        gpu: Any = faiss  # these names exist only in its GPU builds
        self._resources = [gpu.StandardGpuResources() for _ in range(gpu.get_num_gpus())]
        self._lock = threading.Lock()  # the resources are not safe from threads
        options, self._shards = gpu.GpuClonerOptions(), []
        options.useFloat16 = True
        # Many small shards, so that the host never holds more than one.
        for number, block in enumerate(vectors.blocks(_GPU_SHARD_BYTES)):
            shard, device = faiss.IndexFlatIP(self.d), number % len(self._resources)
            shard.add(block)
            try:
                self._shards.append(gpu.index_cpu_to_gpu(self._resources[device], device, shard, options))
            except RuntimeError as error:
                raise DataError(
                    f"The vectors need {self.ntotal * self.d * 2 / 1e9:.1f} GB on the GPUs together, and GPU {device} "
                    f"refused its share. Free it, or give --no-gpu. FAISS said: {error}"
                ) from None

    def _search_blocks(self, queries: Matrix, count: int) -> Iterator[tuple[int, Nearest]]:
        with self._lock:
            return iter([(shard.ntotal, shard.search(queries, count)) for shard in self._shards])
