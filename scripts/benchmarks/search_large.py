"""BM25 over 100,000 and a million passages of 100 words, beside bm25s.

The words are drawn from the `nq` passages and, for one in twenty, from a long tail of made-up ones.
"""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from arlenvs import read_table
from arlenvs.retrieval import open_retriever
from benchmarks.measure import Figure, duration, peak_megabytes, reference_data, seconds, speedup
from benchmarks.webshop import ask_bm25s

_WORDS = 100
_BLOCK = 10_000


def run() -> Iterator[Figure]:
    data = reference_data("search") / "nq"
    words = np.array([w for row in read_table(data / "corpus.jsonl.xz") for w in row["contents"].split()], object)
    queries = [row["question"] for row in read_table(data / "questions.jsonl.xz")][:200]
    for size in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            with (folder / "corpus.jsonl").open("w") as corpus, (folder / "texts").open("w") as texts:
                for text in _passages(words.tolist(), size):
                    corpus.write(json.dumps({"contents": text}) + "\n")
                    texts.write(json.dumps(text) + "\n")
            yield from _measure(folder, queries, f"{size:,} passages")


def _passages(words: list[str], size: int) -> Iterator[str]:
    rng = np.random.default_rng(0)
    for _ in range(size // _BLOCK):
        common, rare = rng.integers(len(words), size=(_BLOCK, _WORDS - 5)), rng.zipf(1.2, (_BLOCK, 5))
        for picks, tail in zip(common.tolist(), rare.tolist(), strict=True):
            yield " ".join([*map(words.__getitem__, picks), *(f"w{number:x}" for number in tail)])


def _measure(folder: Path, queries: list[str], name: str) -> Iterator[Figure]:
    out, prelude = str(folder / "index"), "from arlenvs.retrieval import build_index, open_retriever\n"
    started = time.perf_counter()
    building = peak_megabytes(f"{prelude}build_index({str(folder / 'corpus.jsonl')!r}, {out!r})")
    build_seconds = time.perf_counter() - started
    searching = peak_megabytes(f"{prelude}open_retriever({out!r}).search_many({queries!r})")
    retriever = open_retriever(out)
    query_seconds = seconds(lambda: [retriever.search(query) for query in queries], 3) / len(queries)
    peer = ask_bm25s(folder / "texts", queries, 3)
    yield speedup(f"{name}: a search", query_seconds, peer["query"], 1)
    yield speedup(f"{name}: indexing", build_seconds, peer["indexing"], 1)
    for work, ours, theirs in (("index", building, peer["indexing_mb"]), ("search", searching, peer["searching_mb"])):
        yield Figure(f"{name}: memory to {work}", ours / theirs, f"{ours:.0f} MB against {theirs:.0f} MB", at_most=1)
    on_disk = sum(file.stat().st_size for file in Path(out).iterdir()) / 1e6
    yield Figure(f"{name}: the index with its passages", on_disk, f"built in {duration(build_seconds)}", unit=" MB")
