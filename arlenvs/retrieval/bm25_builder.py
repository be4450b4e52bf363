"""Builds a BM25 index by streaming, on all cores.

Workers turn batches of documents into postings. Each batch is kept in a folder, so that a killed build goes on after
the last of them. The batches are then merged, one range of terms at a time. So memory holds the vocabulary and a few
numbers for each document, but never all the postings.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count, pairwise, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arlenvs._support.files import atomic_write, remove
from arlenvs._support.room import free_memory
from arlenvs.retrieval.analysis import chunk_terms, chunks
from arlenvs.retrieval.arrays import load_array, writing_array
from arlenvs.retrieval.bm25 import term_key
from arlenvs.retrieval.workers import cores, in_workers

WORKER_BYTES = 300_000_000

# Anserini's settings, which WebShop and the Wikipedia indexes use.
_K1, _B = np.float32(0.9), np.float32(0.4)
_BATCH_CHARS = 10_000_000
_MERGED_AT_ONCE = 4_000_000
_REMEMBERED_CHUNKS = 500_000
_EXACT_LENGTHS = 24


class _Batch(NamedTuple):
    """The postings of some documents, sorted by the term's key and then by document."""

    keys: NDArray[np.int64]
    starts: NDArray[np.int32]  # of each term's postings, and then their end
    postings: NDArray[np.int32]  # rows of a document, counted from the batch's first, and the term's count in it
    lengths: NDArray[np.int32]


class Bm25Builder:
    """`add` all the documents after the first `len(builder)`, which an earlier builder left, and then `write`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._batches = list(takewhile(Path.exists, (folder / f"batch-{number}" for number in count())))
        self._firsts = [0]  # the number of each batch's first document, and then of the next
        for batch in self._batches:
            self._firsts.append(len(self) + len(_read(batch, "lengths")))

    def __len__(self) -> int:
        return self._firsts[-1]

    def add(self, texts: Iterable[str]) -> None:
        """Analyse these documents, and keep their postings."""
        workers = min(cores(), free_memory() // (2 * WORKER_BYTES))
        for batch in in_workers(_analyse, _batched(texts), workers):
            kept = self._folder / f"batch-{len(self._batches)}"
            with atomic_write(kept) as draft:
                draft.mkdir()
                for name, values in batch._asdict().items():
                    np.save(draft / name, values)
            self._batches.append(kept)
            self._firsts.append(len(self) + len(batch.lengths))
        _keys_of.clear()

    def finish(self, ranks: NDArray[Any]) -> None:
        """`write`, and remove the batches."""
        self.write(ranks)
        for batch in self._batches:
            remove(batch)

    def write(self, ranks: NDArray[Any]) -> None:
        """Write the index. Of documents with equal scores, that with the lower of `ranks` comes first."""
        lengths = np.concatenate([np.zeros(0, np.int32), *(np.array(_read(b, "lengths")) for b in self._batches)])
        searchable = np.count_nonzero(lengths)
        average = np.float32(lengths.sum() / max(searchable, 1)) or np.float32(1)
        scales = 1 / (_K1 * ((1 - _B) + _B * _as_lucene_stores(lengths) / average))
        total = sum(len(_read(batch, "postings")) for batch in self._batches)
        with (
            writing_array(self._folder / "bm25-documents.npy", np.int32, total) as write_documents,
            writing_array(self._folder / "bm25-divisors.npy", np.float32, total) as write_divisors,
        ):

            def write_postings(documents: NDArray[np.int32], counts: NDArray[np.int32]) -> None:
                write_documents(documents)
                write_divisors(1 + counts.astype(np.float32) * scales[documents])

            # Keys are hashes, so equal ranges of them hold about as many postings.
            parts = total // _MERGED_AT_ONCE + 1
            ranges = pairwise(-1 + (1 << 63) * part // parts for part in range(parts + 1))
            merged = [self._merge(above, last, write_postings) for above, last in ranges]
        keys, sizes = map(np.concatenate, zip(*merged, strict=True))
        ends = np.cumsum(sizes)
        small: dict[str, Any] = {
            "keys": keys,
            "spans": np.stack([ends - sizes, ends], 1),
            "ranks": ranks.astype(np.int32),
            "count": [searchable],
        }
        for name, values in small.items():
            np.save(self._folder / f"bm25-{name}.npy", values)

    def _merge(self, above: int, last: int, write: Callable[..., None]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Write the postings of the keys in a range. Returns those keys, and how many documents have each."""
        pieces = [(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0, np.int32))]
        for batch, first in zip(self._batches, self._firsts, strict=False):
            own_keys = _read(batch, "keys")
            low, high = own_keys.searchsorted([above, last], "right")
            starts = _read(batch, "starts")[low : high + 1]
            own = _read(batch, "postings")[starts[0] : starts[-1]]
            pieces.append((own_keys[low:high].copy(), np.diff(starts), own[:, 0] + first, own[:, 1].copy()))
        keys, sizes, documents, counts = map(np.concatenate, zip(*pieces, strict=True))
        order = keys.argsort(kind="stable")  # so that a term's documents stay in order
        moves = (np.cumsum(sizes) - sizes)[order] - (np.cumsum(sizes[order]) - sizes[order])
        places = np.arange(len(documents)) + np.repeat(moves, sizes[order])
        write(documents[places], counts[places])
        distinct, numbers = np.unique(keys, return_inverse=True)
        return distinct, np.bincount(numbers, sizes).astype(np.int64)


def _read(batch: Path, name: str) -> NDArray[Any]:
    return load_array(batch / f"{name}.npy")


def _batched(texts: Iterable[str]) -> Iterator[list[str]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        size += len(text) + 1
        if size >= _BATCH_CHARS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _analyse(texts: list[str]) -> _Batch:
    found, ends = array("q"), array("q", [0])
    for text in texts:
        found.extend(chain.from_iterable(map(_keys_of.__getitem__, chunks(text))))
        ends.append(len(found))
    lengths = np.diff(ends).astype(np.int32)
    keys, terms = np.unique(np.array(found, np.int64), return_inverse=True)
    pairs, counts = np.unique(terms << 32 | np.repeat(np.arange(len(texts)), lengths), return_counts=True)
    starts = (pairs >> 32).searchsorted(np.arange(len(keys) + 1)).astype(np.int32)
    return _Batch(keys, starts, np.stack([pairs & 0xFFFFFFFF, counts], 1).astype(np.int32), lengths)


class _TermKeys(dict[str, tuple[int, ...]]):
    """The keys of the terms in each chunk of text."""

    def __missing__(self, chunk: str) -> tuple[int, ...]:
        if len(self) >= _REMEMBERED_CHUNKS:
            self.clear()
        keys = self[chunk] = tuple(map(term_key, chunk_terms(chunk)))
        return keys


_keys_of = _TermKeys()


def _as_lucene_stores(lengths: NDArray[Any]) -> NDArray[np.float32]:
    """Lucene keeps a length in one byte: beyond 24, only the top four bits of the rest."""
    rest = np.maximum(lengths - _EXACT_LENGTHS, 0)
    dropped = np.maximum(np.frexp(rest)[1] - 4, 0)
    stored: NDArray[np.float32] = (np.minimum(lengths, _EXACT_LENGTHS) + (rest >> dropped << dropped)).astype(
        np.float32
    )
    return stored
