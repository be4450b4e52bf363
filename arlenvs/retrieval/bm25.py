"""BM25 that ranks exactly as Lucene 8 does, down to its 32-bit rounding."""

import hashlib
import math
from collections import Counter
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arlenvs.retrieval.analysis import terms
from arlenvs.retrieval.arrays import load_array, release

MAX_QUERY_CHARS = 10_000
MAX_QUERY_TERMS = 1024  # distinct ones; Lucene refuses more too

# Up to this many postings and documents, summing every score at once is quicker than any cleverness.
_FEW_POSTINGS, _FEW_DOCUMENTS = 100_000, 1 << 17
_WINDOW = 1 << 20  # documents, whose marks then fit the processor's cache
_FULL_MARKS = 60_000  # for the best possible score; rounding up each term's share still fits 16 bits
_COMMON = 1 / 12  # a term in a smaller share of the documents is read sooner than it could be skipped
_BINARY_SEARCH_COST = 8  # beside that of reading a posting


class QueryTooLongError(ValueError):
    pass


class Hit(NamedTuple):
    document: int
    score: float


class _Term(NamedTuple):
    """A term's score in a document is `weight - weight / divisor`."""

    weight: np.float32
    documents: NDArray[np.int32]
    divisors: NDArray[np.float32]
    best: float  # its highest score

    def marks(self, scale: float, chosen: Any = slice(None)) -> NDArray[np.uint16]:
        """Scores times `scale`, as whole numbers that are never too low, and too high by less than 2."""
        weight = float(self.weight) * scale
        marks: NDArray[np.uint16] = (weight + 1.25 - weight / self.divisors[chosen]).astype(np.uint16)
        return marks

    def look_up(self, documents: NDArray[np.int32]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The places in `documents` of those that have the term, and their places among its postings."""
        at = self.documents.searchsorted(documents)
        having = (self.documents.take(at, mode="clip") == documents).nonzero()[0] if len(self.documents) else at[:0]
        return having, at.take(having)

    def within(self, start: int) -> "_Term":
        """Its postings in the window that begins at this document."""
        first, last = self.documents.searchsorted(np.array([start, start + _WINDOW], np.int32)).tolist()
        return _Term(self.weight, self.documents[first:last], self.divisors[first:last], self.best)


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
        present.sort(key=lambda term: -term.best)
        size = len(self._ranks)
        is_small = size <= _FEW_DOCUMENTS and sum(len(term.documents) for term in present) <= _FEW_POSTINGS
        documents, sums = _sum_all(present, count) if is_small else _sum_promising(present, count, size)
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
        weight, divisors = np.float32(repeats) * rarity, self._divisors[start:end]
        return _Term(weight, self._documents[start:end], divisors, float(weight - weight / divisors.max()))


def _sum_all(present: list[_Term], count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The scores of some documents, among which are the best `count`."""
    weights = np.repeat([term.weight for term in present], [len(term.documents) for term in present])
    scores = weights - weights / np.concatenate([term.divisors for term in present])
    sums = np.bincount(np.concatenate([term.documents for term in present], dtype=np.intp), scores)
    likely = _likely_best(present, count)
    bar = 0 if likely is None else _last_of_best(sums.take(likely), count) * (1 - 1e-6)  # room for a tie in 32 bits
    documents = (sums > bar).nonzero()[0]
    return documents, sums[documents]


def _sum_promising(present: list[_Term], count: int, size: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The same as `_sum_all`, without reading the postings that cannot matter."""
    pruner = _Pruner(present, count)
    for start in range(0, size, _WINDOW):
        terms = [term.within(start) for term in present] if size > _WINDOW else present
        pruner.read(terms, start, min(_WINDOW, size - start))
    documents, sums = pruner.documents, np.zeros(len(pruner.documents))
    for term in present:
        having, at = term.look_up(documents)
        sums[having] += term.weight - term.weight / term.divisors.take(at)
    return documents, sums


class _Pruner:
    """MaxScore, one window of documents at a time, on rough scores of 16 bits that are called marks here.

    The rare terms and the earlier windows set a bar that the last of the best documents must reach. Once the common
    terms could lift only a few documents over it, they are looked up for those few, and not read.
    """

    def __init__(self, present: list[_Term], count: int) -> None:
        self._scale = _FULL_MARKS / sum(term.best for term in present)
        most = [int(term.best * self._scale) + 2 for term in present]
        self._headroom = list(accumulate(reversed(most)))[::-1]  # what the terms from each one on can add
        self._count, self._rounding = count, 2 * len(present) + 1
        self._bar = 1
        self.documents = np.zeros(0, np.int32)  # those that have reached the bar
        self._marks = np.zeros(0, np.uint16)

    def read(self, terms: list[_Term], start: int, size: int) -> None:
        """Take in the `size` documents from `start` on. `terms` have only their postings."""
        marks, likely = np.zeros(size, np.uint16), _likely_best(terms, self._count)

        def could_reach(headroom: int) -> NDArray[np.bool_] | None:
            if likely is not None:
                self._raise_bar(marks.take(likely - start))
            return marks >= self._bar - headroom if self._bar > headroom else None

        for done, term in enumerate(terms):
            chosen = could_reach(self._headroom[done]) if len(term.documents) > _COMMON * size else None
            if chosen is not None and np.count_nonzero(chosen) * _BINARY_SEARCH_COST < len(term.documents):
                break
            np.add.at(marks, np.subtract(term.documents, start, dtype=np.intp), term.marks(self._scale))
        else:
            done, chosen = len(terms), could_reach(0)
        assert chosen is not None
        places = chosen.nonzero()[0]
        documents, marks = places.astype(np.int32) + start, marks.take(places)
        for term, headroom in zip(terms[done:], self._headroom[done:], strict=True):
            documents, marks = self._reaching(documents, marks, headroom)
            having, at = term.look_up(documents)
            marks[having] += term.marks(self._scale, at)
        documents, marks = np.concatenate([self.documents, documents]), np.concatenate([self._marks, marks])
        self.documents, self._marks = self._reaching(documents, marks, 0)

    def _reaching(self, documents: NDArray[Any], marks: NDArray[Any], headroom: int) -> tuple[Any, Any]:
        self._raise_bar(marks)
        kept = (marks >= max(self._bar - headroom, 0)).nonzero()[0]
        return documents.take(kept), marks.take(kept)

    def _raise_bar(self, marks: NDArray[np.uint16]) -> None:
        if len(marks) >= self._count:
            self._bar = max(self._bar, int(_last_of_best(marks, self._count)) - self._rounding)


def _likely_best(terms: list[_Term], count: int) -> NDArray[np.int32] | None:
    """The documents of the rarest term that has enough."""
    return next((term.documents for term in terms if len(term.documents) >= count), None)


def _last_of_best(values: NDArray[Any], count: int) -> float:
    return float(np.partition(values, -count)[-count])
