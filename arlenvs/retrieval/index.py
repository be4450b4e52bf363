"""Searching an index folder: by words, by meaning or by both."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from arlenvs.datasets.catalogue import corpus_path
from arlenvs.errors import DataError
from arlenvs.retrieval.arrays import Records
from arlenvs.retrieval.bm25 import Bm25, Hit, QueryTooLongError
from arlenvs.retrieval.building import PASSAGES
from arlenvs.retrieval.dense import FAISS_FILE, VECTORS_FILE, Dense, load_encoder, read_faiss
from arlenvs.retrieval.flat import FlatVectors, GpuScan
from arlenvs.retrieval.interface import APPROXIMATE, MAX_TOP_K, Passage, Retriever
from arlenvs.retrieval.manifest import MANIFEST_FILE, IndexManifest
from arlenvs.retrieval.published import exact_vectors, open_published
from arlenvs.retrieval.reranked import Reranked

_RELEASE_SECONDS = 0.5


class Index(Retriever):
    """An open index folder.

    Args:
        folder: The index.
        encoder: Where the index's own model is now.
        published: Vectors that were made elsewhere, of the folder's passages.
        gpu: Whether `published` vectors go to the GPUs. None means wherever that is possible.
    """

    def __init__(
        self, folder: Path, encoder: str | None = None, published: Path | None = None, gpu: bool | None = False
    ) -> None:
        self.manifest = found = IndexManifest.read(folder)
        found.check_whole(folder)
        self._passages = Records(folder / PASSAGES)
        self._words = Bm25(folder) if "bm25" in found.stages else None
        self._released = time.monotonic()
        self.dense = None
        how: list[str | None] = [found.kind, found.vectors]
        if published or "dense" in found.stages:
            model = load_encoder(encoder or found.encoder or "")
            vectors = open_published(published, gpu) if published else self._own_vectors(folder)
            self.dense = Dense(vectors, published or folder / FAISS_FILE, model, self._passages, found.corpus)
            if published:
                name = "flat" if published.is_dir() else published.name
                how = ["dense", f"{name} float16" if isinstance(vectors, GpuScan) else name]
        self._identity = " ".join(filter(None, [*how, Path(found.encoder or encoder or "").name, found.contents]))

    @property
    def identity(self) -> str:
        return self._identity

    def _facts(self) -> dict[str, Any]:
        return {APPROXIMATE: True} if self.dense and self.dense.is_approximate else {}

    def _own_vectors(self, folder: Path) -> Any:
        index, source = read_faiss(folder / FAISS_FILE), self.manifest.published
        if self.manifest.vectors != "reranked":
            return index
        if source is None:
            return Reranked(index, FlatVectors([folder / VECTORS_FILE], index.d))
        try:
            return Reranked(index, exact_vectors(corpus_path(source)))
        except DataError as error:
            raise DataError(
                f"The index {folder} ranks with the vectors of {source}. {error} "
                f"If they have moved, write their place under published in its {MANIFEST_FILE}."
            ) from None

    def _search(self, queries: Sequence[str], top_k: int) -> list[list[Passage]]:
        if self.dense is None:
            ranked = [self._by_words(query, top_k) for query in queries]
        elif self._words is None:
            ranked = self.dense.search(queries, top_k)
        else:
            by_meaning = zip(queries, self.dense.search(queries, MAX_TOP_K), strict=True)
            ranked = [_fused(hits, self._by_words(query, MAX_TOP_K))[:top_k] for query, hits in by_meaning]
        self._release()
        return list(map(self._read, ranked))

    def _read(self, hits: list[Hit]) -> list[Passage]:
        return [Passage(*self._passages[hit.document], hit.score) for hit in hits]  # type: ignore[call-arg]

    def _release(self) -> None:
        """Now and then, since mapping the pages again can take as long as a search."""
        if time.monotonic() - self._released > _RELEASE_SECONDS:
            self._released = time.monotonic()
            self._passages.release()
            if self._words:
                self._words.release()

    def _by_words(self, query: str, count: int) -> list[Hit]:
        assert self._words
        try:
            return self._words.search(query, count)
        except QueryTooLongError:  # Chinese has a term for each character
            return self._by_words(query[: len(query) // 2], count)


def _fused(by_meaning: list[Hit], by_words: list[Hit]) -> list[Hit]:
    """The dense score, plus BM25's times the lead of its best passage: words decide where they single one out."""
    sums = _scaled(by_meaning, by_meaning[-1].score if by_meaning else 0.0)
    # A short list of words' matches is all there are: every other passage scores 0.
    words = _scaled(by_words, by_words[-1].score if len(by_words) == MAX_TOP_K else 0.0)
    first, second, *_ = *words.values(), 0.0, 0.0
    for document, score in words.items():
        sums[document] = sums.get(document, 0.0) + (first - second) * score
    return sorted(map(Hit, sums, sums.values()), key=lambda hit: (-hit.score, hit.document))


def _scaled(hits: list[Hit], floor: float) -> dict[int, float]:
    return {hit.document: (hit.score - floor) / (hits[0].score - floor or 1) for hit in hits}
