"""Search by vectors, in a FAISS file of ours or a published one."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from arlenvs.core.errors import DataError
from arlenvs.retrieval.arrays import Records
from arlenvs.retrieval.bm25 import Hit
from arlenvs.retrieval.encoder import Encoder, Matrix

FAISS_FILE = "dense.faiss"

# Fixed, so that a short list of results is always the start of a long one.
_HNSW_BREADTH = 256
_LISTS_PROBED = 64
_PROBES = 7
_OWN_VECTOR_SCORE = 0.7  # a compressed copy still scores above it, and another model's far below


class Dense:
    def __init__(self, path: Path, encoder: Encoder, passages: Records, corpus: str) -> None:
        import faiss

        try:
            self._index = faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC)
        except RuntimeError:
            raise DataError(f"{path} is not a whole FAISS index. If it comes in parts, join them first.") from None
        self._encoder, self._is_distance = encoder, self._index.metric_type == faiss.METRIC_L2
        for name, value in (("efSearch", _HNSW_BREADTH), ("nprobe", _LISTS_PROBED)):
            with suppress(RuntimeError):  # it is an index of another form
                faiss.ParameterSpace().set_index_parameter(self._index, name, value)
        self._check(path, passages, corpus)

    def search(self, queries: Sequence[str], count: int) -> list[list[Hit]]:
        return self._nearest(self._encoder.queries(queries), count)

    def _nearest(self, vectors: Matrix, count: int) -> list[list[Hit]]:
        scores, rows = self._index.search(vectors, count)
        cosines = 1 - scores / 2 if self._is_distance else scores
        # FAISS pads a short result with -1.
        return [
            sorted((hit for hit in map(Hit, *pair) if hit.document >= 0), key=lambda hit: (-hit.score, hit.document))
            for pair in zip(rows.tolist(), cosines.tolist(), strict=True)
        ]

    def _check(self, path: Path, passages: Records, corpus: str) -> None:
        """With the right encoder and corpus, a passage finds its own row."""
        if self._index.ntotal != len(passages):
            raise DataError(
                f"{path} holds {self._index.ntotal:,} vectors, and {corpus} {len(passages):,} passages. "
                "It was made from another corpus."
            )
        texts = [passages[number][1] for number in np.linspace(0, len(passages) - 1, _PROBES, dtype=np.int64)]
        vectors = self._encoder.passages(texts)
        wrong_encoder = f"{path} was not made by the encoder {self._encoder.name}"
        if vectors.shape[1] != self._index.d:
            raise DataError(f"{wrong_encoder}: its vectors have {self._index.d} numbers, not {vectors.shape[1]}.")
        found = [[hit for hit in hits if hit.score > _OWN_VECTOR_SCORE] for hits in self._nearest(vectors, 1)]
        if 2 * sum(map(len, found)) < _PROBES:
            raise DataError(f"{wrong_encoder}: none of its vectors is like those of the passages.")
        own = (passages[hit.document][1] == text for text, hits in zip(texts, found, strict=True) for hit in hits)
        if 2 * sum(own) < _PROBES:
            raise DataError(f"The rows of {path} are not the passages of {corpus}: its order or its encoder differs.")
