"""How much disk and memory an index takes to build, so that too little is said before the work."""

import warnings
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from arlenvs._support.files import dumps
from arlenvs._support.progress import progress_bar
from arlenvs._support.room import NoRoomError, check_room
from arlenvs.retrieval.analysis import terms
from arlenvs.retrieval.bm25_builder import WORKER_BYTES
from arlenvs.retrieval.corpus import Corpus
from arlenvs.retrieval.manifest import IndexManifest
from arlenvs.retrieval.reranked import training_rows

_SAMPLE = 200
_MOST_GROWTH = 30  # of a corpus's files, by unpacking, and by passages that are shorter than its first ones
_POSTING_BYTES = 20  # 8 in the index, and the rest in the batches that it is merged from
_BM25_BYTES_A_PASSAGE = 80  # of memory, and half on disk: its length, its rank and its share of the vocabulary
_HNSW_LINK_BYTES = 280
_REPORT_EVERY = 10_000


class _Size(NamedTuple):
    passages: float
    stored: float  # bytes
    postings: float

    def times(self, factor: float) -> "_Size":
        return _Size(*(factor * value for value in self))


def check_needs(folder: Path, source: Corpus, wanted: IndexManifest, stages: Collection[str], width: int) -> None:
    """Refuse the `stages` that are left if they cannot fit. `width` is that of the vectors.

    Where even a generous guess fits, the corpus is not measured, which would mean reading it once more.
    """

    def check(size: _Size) -> None:
        disk, memory = _needs(size, wanted, stages, width)
        remedy = "Free some, or build it elsewhere: ARLENVS_HOME moves the cache."
        if wanted.vectors not in (None, "reranked"):
            remedy += " The vectors called reranked need the least of both."
        check_room(
            f"Indexing {source.path}", folder, disk=max(disk - _scratch(folder), 0), memory=memory, remedy=remedy
        )

    with warnings.catch_warnings(action="ignore"):  # the build itself will give them
        first = list(islice(source, _SAMPLE))
        stored = sum(len(dumps(passage[:2])) for passage in first)
        sample = _Size(len(first), stored, sum(len(set(terms(passage.contents))) for passage in first))
        if len(first) < _SAMPLE:
            return check(sample)
        try:
            return check(sample.times(_MOST_GROWTH * source.file_bytes() / stored))
        except NoRoomError:
            passages, stored = _measured(source)
    return check(_Size(passages, stored, sample.postings * stored / sample.stored))


def _measured(source: Corpus) -> tuple[int, int]:
    count = stored = 0
    with progress_bar("measuring the corpus", counts=True) as progress:
        for count, passage in enumerate(source, 1):
            stored += len(dumps(passage[:2]))
            if count % _REPORT_EVERY == 0:
                progress(count, None)
    return count, stored


def _needs(size: _Size, wanted: IndexManifest, stages: Collection[str], width: int) -> tuple[float, float]:
    """The bytes of disk, and those of memory in the stage that takes the most."""
    disk, memory = 0.0, [8 * size.passages]
    if "passages" in stages:
        disk += size.stored + 9 * size.passages
    if "bm25" in stages:
        disk += _POSTING_BYTES * size.postings + _BM25_BYTES_A_PASSAGE * size.passages / 2
        memory.append(min(100 * size.postings, WORKER_BYTES) + _BM25_BYTES_A_PASSAGE * size.passages)
    if "dense" in stages:
        exact = 4 * width
        forms = {"flat": exact, "hnsw": exact + _HNSW_LINK_BYTES, "compressed": 0.75 * width + 8}
        held = size.passages * forms.get(wanted.vectors or "", 2 * (width / 8 + 16))  # the bits, and their shards
        disk += held + (0 if wanted.published else exact * size.passages)
        training = 0 if wanted.vectors in ("flat", "hnsw") else 2 * exact * len(training_rows(int(size.passages)))
        memory.append(max(held, training))
    return disk, max(memory)


def _scratch(folder: Path) -> int:
    """The bytes that an interrupted stage has already written."""
    kept = (*folder.glob("batch-*/*"), *folder.glob("codes-*"), *folder.glob("vectors.f32"))
    return sum(path.stat().st_size for path in kept)
