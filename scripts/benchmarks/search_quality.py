"""Recall@3 of each kind of index, with the question as the query."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

from arlenvs import read_table
from arlenvs.retrieval import Retriever, build_index, open_retriever
from benchmarks.measure import Figure, reference_data

ENCODER = "intfloat/e5-small-v2"

_BM25_TARGETS = {"nq": 0.89, "hotpotqa": 0.68}


def run() -> Iterator[Figure]:
    recalls: dict[str, list[float]] = {"bm25": [], "dense": [], "hybrid": []}
    for name, target in _BM25_TARGETS.items():
        data = reference_data("search") / name
        for kind, found in recalls.items():
            with tempfile.TemporaryDirectory() as out:
                build_index(data, out, kind, None if kind == "bm25" else ENCODER)  # type: ignore[arg-type]
                found.append(recall(open_retriever(out), data))
            yield Figure(f"{name}, {kind}", 100 * found[-1], "recall@3", 100 * target * (kind == "bm25"), unit="%")
    best = mean(map(max, recalls["bm25"], recalls["dense"]))
    yield Figure(
        "hybrid over the better of its parts", 100 * (mean(recalls["hybrid"]) - best), "mean", 0, unit=" points"
    )


def recall(retriever: Retriever, data: Path) -> float:
    rows = list(read_table(data / "questions.jsonl.xz"))
    results = retriever.search_many([row["question"] for row in rows], 3)
    return mean(
        len({passage.id for passage in found} & set(row["supporting_ids"])) / len(row["supporting_ids"])
        for row, found in zip(rows, results, strict=True)
    )
