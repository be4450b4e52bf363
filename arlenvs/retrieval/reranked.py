"""Dense search on an ordinary machine: one bit for each number finds candidates, and their exact vectors rank them.

The bits are RaBitQ's (Gao and Long, 2024), in FAISS's inverted lists. They take a thirtieth of the vectors' size. The
vectors stay on disk, where a search reads only its candidates.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

from arlenvs._support.files import atomic_write
from arlenvs._support.progress import progress_bar
from arlenvs.retrieval.flat import FlatVectors, Matrix, Nearest

# Fixed, so that a short list of results is always the start of a long one.
LISTS_PROBED = 256
_CANDIDATES = 256
_SAMPLES_PER_LIST = 40
_ADDED_AT_ONCE = 1 << 15
_SHARD = 8 * _ADDED_AT_ONCE  # the vectors whose work a killed build can lose


class Reranked:
    """It searches as a FAISS index does. `codes` is the index that `build_codes` made from `vectors`."""

    def __init__(self, codes: Any, vectors: FlatVectors, lists_probed: int = LISTS_PROBED) -> None:
        import faiss

        faiss.extract_index_ivf(codes).nprobe = lists_probed
        self._codes, self._vectors, self.ntotal, self.d = codes, vectors, len(vectors), vectors.width

    def search(self, queries: Matrix, count: int) -> Nearest:
        """The best `count` rows for each query with their exact scores, padded with -1."""
        scores = np.full((len(queries), count), -np.inf, np.float32)
        rows = np.full(scores.shape, -1)
        for at, candidates in enumerate(self._codes.search(queries, _CANDIDATES)[1]):
            listed = np.sort(candidates[candidates >= 0])
            exact = self._vectors.rows(listed.tolist()) @ queries[at]
            best = np.argsort(-exact, kind="stable")[:count]
            scores[at, : len(best)], rows[at, : len(best)] = exact[best], listed[best]
        return scores, rows


def build_codes(vectors: FlatVectors, scratch: Path) -> Any:
    """The FAISS index of the vectors' bits. Its shards are kept in `scratch`, so the same call resumes."""
    import faiss

    trained = scratch / "codes-trained"
    if not trained.exists():
        write_faiss(_trained(vectors), trained)
    merged = faiss.read_index(str(trained))
    with progress_bar("compressing vectors", counts=True) as progress:
        for start in range(0, len(vectors), _SHARD):
            if not (kept := scratch / f"codes-{start}").exists():
                shard = faiss.read_index(str(trained))
                for first in range(start, min(start + _SHARD, len(vectors)), _ADDED_AT_ONCE):
                    progress(first, len(vectors))
                    shard.add(vectors.block(first, first + _ADDED_AT_ONCE))
                write_faiss(shard, kept)
            merged.merge_from(faiss.read_index(str(kept)), start)
    return merged


def list_count(count: int) -> int:
    """Into how many inverted lists this many vectors are divided."""
    return max(min(int(2 * math.sqrt(count)), count // _SAMPLES_PER_LIST), 1)


def training_rows(count: int) -> list[int]:
    """The vectors from which the lists' centres are found."""
    size = min(count, max(list_count(count), 256) * _SAMPLES_PER_LIST)
    rows: list[int] = np.linspace(0, count - 1, size, dtype=np.int64).tolist()
    return rows


def write_faiss(index: Any, path: Path) -> None:
    """Through Python, so that a full disk is an OSError."""
    import faiss

    with atomic_write(path) as draft, draft.open("wb") as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))  # type: ignore[attr-defined]


def _trained(vectors: FlatVectors) -> Any:
    import faiss

    # The random rotation spreads an encoder's few large dimensions over all the bits.
    description = f"RR,IVF{list_count(len(vectors))},RaBitQ"
    index = faiss.index_factory(vectors.width, description, faiss.METRIC_INNER_PRODUCT)
    faiss.extract_index_ivf(index).cp.min_points_per_centroid = 1
    index.train(vectors.rows(training_rows(len(vectors))))
    return index
