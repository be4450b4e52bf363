"""An index, open in this process."""

from collections.abc import Sequence
from pathlib import Path

from arlenvs.retrieval.arrays import Records
from arlenvs.retrieval.bm25 import Bm25, Hit, QueryTooLongError
from arlenvs.retrieval.building import PASSAGES
from arlenvs.retrieval.dense import FAISS_FILE, Dense
from arlenvs.retrieval.encoder import load_encoder
from arlenvs.retrieval.interface import MAX_TOP_K, Passage, Retriever
from arlenvs.retrieval.manifest import IndexManifest


class Index(Retriever):
    """`encoder` says where the index's own model is now. `published` is a FAISS file over its passages."""

    def __init__(self, folder: Path, encoder: str | None = None, published: Path | None = None) -> None:
        self.manifest = found = IndexManifest.read(folder)
        found.check_whole(folder)
        self._passages = Records(folder / PASSAGES)
        self._words = Bm25(folder) if "bm25" in found.stages else None
        self.dense = None
        if published or "dense" in found.stages:
            model = load_encoder(encoder or found.encoder or "")
            self.dense = Dense(published or folder / FAISS_FILE, model, self._passages, found.corpus)
        how = ["dense", published.name] if published else [found.kind, found.vectors]
        self._identity = " ".join(filter(None, [*how, Path(found.encoder or encoder or "").name, found.contents]))

    @property
    def identity(self) -> str:
        return self._identity

    def _search(self, queries: Sequence[str], top_k: int) -> list[list[Passage]]:
        if self.dense is None:
            ranked = [self._by_words(query, top_k) for query in queries]
        elif self._words is None:
            ranked = self.dense.search(queries, top_k)
        else:
            by_meaning = zip(queries, self.dense.search(queries, MAX_TOP_K), strict=True)
            ranked = [_fused(hits, self._by_words(query, MAX_TOP_K))[:top_k] for query, hits in by_meaning]
        return list(map(self._read, ranked))

    def _read(self, hits: list[Hit]) -> list[Passage]:
        passages = [Passage(*self._passages[hit.document], hit.score) for hit in hits]  # type: ignore[call-arg]
        self._passages.release()
        return passages

    def _by_words(self, query: str, count: int) -> list[Hit]:
        assert self._words
        try:
            return self._words.search(query, count)
        except QueryTooLongError:  # Chinese has a term for each character
            return self._by_words(query[: len(query) // 2], count)
        finally:
            self._words.release()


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
