"""BM25 that ranks exactly as Lucene 8 does, down to its 32-bit rounding."""

import hashlib
import math
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arlenvs.retrieval.analysis import terms
from arlenvs.retrieval.arrays import load_array, release

MAX_QUERY_CHARS = 10_000
MAX_QUERY_TERMS = 1024  # distinct ones; Lucene refuses more too

# Up to this many postings, summing them all at once is quicker than any cleverness.
_FEW_POSTINGS = 50_000
_BINARY_SEARCH_COST = 16


class QueryTooLongError(ValueError):
    pass


class Hit(NamedTuple):
    document: int
    score: float


class _Term(NamedTuple):
    """A term's score in a document is `weight - weight / divisor`, so it is below `weight`."""

    weight: np.float32
    documents: NDArray[np.int32]
    divisors: NDArray[np.float32]

    def scores(self, chosen: Any = slice(None)) -> NDArray[np.float64]:
        scores: NDArray[np.float32] = self.weight - self.weight / self.divisors[chosen]
        return scores.astype(np.float64)


def term_key(term: str) -> int:
    """The vocabulary is sorted hashes, which can be searched without being loaded."""
    return int.from_bytes(hashlib.blake2b(term.encode(errors="surrogatepass"), digest_size=8).digest()) >> 1


class Bm25:
    """An index that `Bm25Builder` wrote. It is safe to search from many threads."""

    def __init__(self, folder: Path) -> None:
        self._keys, self._spans, self._documents, self._divisors, self._ranks, searchable = (
            load_array(folder / f"bm25-{name}.npy")
            for name in ("keys", "spans", "documents", "divisors", "ranks", "count")
        )
        self._searchable = int(searchable[0])
        self._term = lru_cache(1 << 14)(self._find)

    def search(self, query: str, count: int) -> list[Hit]:
        """The best `count` documents that have any of the query's terms."""
        if len(query) > MAX_QUERY_CHARS or len(wanted := Counter(terms(query))) > MAX_QUERY_TERMS:
            raise QueryTooLongError(
                f"A query may have {MAX_QUERY_CHARS} characters and {MAX_QUERY_TERMS} distinct terms."
            )
        found = [self._term(term, repeats) for term, repeats in wanted.items()]
        present = [term for term in found if term is not None]
        if not present:
            return []
        is_small = sum(len(term.documents) for term in present) <= _FEW_POSTINGS
        documents, sums = _sum_all(present) if is_small else self._sum_promising(present, count)
        scores = sums.astype(np.float32)
        if len(scores) > count:
            best = scores >= np.partition(scores, -count)[-count]
            documents, scores = documents[best], scores[best]
        order = np.lexsort((self._ranks[documents], -scores))[:count]
        return list(map(Hit, documents[order].tolist(), scores[order].tolist()))

    def release(self) -> None:
        release(self._documents)
        release(self._divisors)

    def _find(self, term: str, repeats: int) -> _Term | None:
        key = term_key(term)
        at = int(self._keys.searchsorted(key))
        if at == len(self._keys) or self._keys[at] != key:
            return None
        start, end = self._spans[at].tolist()
        rarity = np.float32(math.log(1 + (self._searchable - (end - start) + 0.5) / (end - start + 0.5)))
        return _Term(np.float32(repeats) * rarity, self._documents[start:end], self._divisors[start:end])

    def _sum_promising(self, present: list[_Term], count: int) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """MaxScore: once the rare terms have set a bar, common ones are looked up only where they could matter."""
        present = sorted(present, key=lambda term: -term.weight)
        # What the terms from each one on could add at most, with room for rounding.
        headroom = [*np.cumsum([float(term.weight) for term in reversed(present)])[::-1] * (1 + 1e-5), 0.0]
        sums, bar = np.zeros(len(self._ranks)), 0.0
        for done, term in enumerate(present, 1):
            totals = sums[term.documents] = sums[term.documents] + term.scores()
            if len(totals) >= count:
                bar = max(bar, float(np.partition(totals, -count)[-count]) * (1 - 1e-5))
            if headroom[done] < bar:
                break
        documents = np.flatnonzero(sums > max(bar - headroom[done], 0)).astype(np.int32)
        for index, term in enumerate(present[done:], done + 1):
            if len(documents) * _BINARY_SEARCH_COST > len(term.documents):
                sums[term.documents] += term.scores()
            else:
                at = np.minimum(term.documents.searchsorted(documents), len(term.documents) - 1)
                at = at[term.documents[at] == documents]
                sums[term.documents[at]] += term.scores(at)
            totals = sums[documents]
            bar = max(bar, float(np.partition(totals, -count)[-count]) * (1 - 1e-5))
            documents = documents[totals > bar - headroom[index]]
        return documents, sums[documents]


def _sum_all(present: list[_Term]) -> tuple[NDArray[Any], NDArray[Any]]:
    weights = np.repeat([term.weight for term in present], [len(term.documents) for term in present])
    scores = weights - weights / np.concatenate([term.divisors for term in present])
    listed = np.concatenate([term.documents for term in present])
    if listed.max() > _FEW_POSTINGS:
        documents, places = np.unique(listed, return_inverse=True)
        return documents, np.bincount(places, scores)
    sums = np.bincount(listed, scores)
    documents = sums.nonzero()[0]
    return documents, sums[documents]
