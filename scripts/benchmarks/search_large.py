"""BM25 over 100,000 to five million passages of 100 words, beside tantivy up to a million.

The words are drawn from the `nq` passages and, for one in twenty, from a long tail of made-up ones. No query is asked
twice, and the first round only warms the caches.
"""

import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from arlenvs import read_table
from arlenvs.retrieval import open_retriever
from benchmarks.measure import Figure, ask_peer, duration, peak_megabytes, reference_data, seconds, speedup

_SIZES = (100_000, 1_000_000, 5_000_000)
_LARGEST_WITH_PEER = 1_000_000
_WIKI_18 = 21_015_324
_WORDS = 100
_BLOCK = 10_000
_ROUNDS = 6


def run() -> Iterator[Figure]:
    data = reference_data("search") / "nq"
    words = [word for row in read_table(data / "corpus.jsonl.xz") for word in row["contents"].split()]
    queries = [row["question"] for row in read_table(data / "questions.jsonl.xz")]
    rounds = [queries[start::_ROUNDS] for start in range(_ROUNDS)]
    measured = []
    for size in _SIZES:
        with tempfile.TemporaryDirectory() as folder:
            corpus = Path(folder, "corpus.jsonl")
            with corpus.open("w") as file:
                file.writelines(f"{json.dumps({'contents': text})}\n" for text in _passages(words, size))
            measured.append(ours := _measure(corpus, rounds))
            name = f"{size:,} passages"
            if size <= _LARGEST_WITH_PEER:
                peer = ask_peer("tantivy_peer", ["tantivy==0.27.0"], {"corpus": str(corpus), "rounds": rounds, "k": 3})
                query = statistics.median(peer["rounds"][1:])
                yield speedup(f"{name}: a search", ours["a search, ms"] / 1000, query, 1)
                yield speedup(f"{name}: indexing", ours["indexing, s"], peer["indexing"])
            yield from (Figure(f"{name}: {key}", value, "ours", unit="") for key, value in ours.items())
    smaller, larger = measured[-2:]
    times = f"{duration(larger['a search, ms'] / 1000)} against {duration(smaller['a search, ms'] / 1000)}"
    yield Figure(
        "a search of five million, over one of a million", larger["a search, ms"] / smaller["a search, ms"], times
    )
    further = (_WIKI_18 - _SIZES[-1]) / (_SIZES[-1] - _SIZES[-2])
    for key, value in larger.items():
        estimate = value + further * max(value - smaller[key], 0)
        yield Figure(f"wiki-18: {key}", estimate, "on the line through the two largest sizes", unit="")


def _passages(words: list[str], size: int) -> Iterator[str]:
    rng = np.random.default_rng(0)
    for _ in range(size // _BLOCK):
        common, rare = rng.integers(len(words), size=(_BLOCK, _WORDS - 5)), rng.zipf(1.2, (_BLOCK, 5))
        for picks, tail in zip(common.tolist(), rare.tolist(), strict=True):
            yield " ".join([*map(words.__getitem__, picks), *(f"w{number:x}" for number in tail)])


def _measure(corpus: Path, rounds: list[list[str]]) -> dict[str, float]:
    out, prelude = str(corpus.with_name("index")), "from arlenvs.retrieval import build_index, open_retriever\n"
    started = time.perf_counter()
    building = peak_megabytes(f"{prelude}build_index({str(corpus)!r}, {out!r})")
    build_seconds = time.perf_counter() - started
    searching = peak_megabytes(f"{prelude}list(map(open_retriever({out!r}).search, {rounds[0]!r}))")
    search, unasked = open_retriever(out).search, iter(rounds)
    list(map(search, next(unasked)))
    return {
        "a search, ms": 1000 * seconds(lambda: list(map(search, next(unasked))), _ROUNDS - 1) / len(rounds[-1]),
        "indexing, s": build_seconds,
        "peak memory to index, without the workers, MB": building,
        "peak memory to search, MB": searching,
        "the index with its passages, MB": sum(file.stat().st_size for file in Path(out).iterdir()) / 1e6,
    }
