"""The reranked index beside the flat one: speed and memory on a million made-up vectors, and recall on real ones."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from arlenvs import read_table
from arlenvs.retrieval.dense import load_encoder, read_faiss
from arlenvs.retrieval.flat import FlatVectors, Matrix
from arlenvs.retrieval.published import exact_vectors
from arlenvs.retrieval.reranked import LISTS_PROBED, Reranked, build_codes, list_count, write_faiss
from benchmarks.measure import Figure, duration, peak_megabytes, reference_data, seconds, speedup
from benchmarks.search_quality import ENCODER

_COUNT, _WIDTH = 1_000_000, 768
_TOPICS = 5000
_BLOCK = 50_000
_BATCH = 256  # the server's largest
_SEARCH = """
import numpy as np
from pathlib import Path
from benchmarks.search_vectors import open_index
folder = Path({folder!r})
open_index(folder, {is_flat}).search(np.load(folder / "queries.npy"), 3)
"""


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _speed_and_memory(Path(folder))
    with tempfile.TemporaryDirectory() as folder:
        yield from _recall(Path(folder))


def open_index(folder: Path, is_flat: bool) -> Any:
    """The flat index, or the reranked one that was built from it."""
    flat = folder / "flat.index"
    return read_faiss(flat) if is_flat else Reranked(read_faiss(folder / "codes.faiss"), exact_vectors(flat))


def _speed_and_memory(folder: Path) -> Iterator[Figure]:
    queries = _make_up(folder)
    started = time.perf_counter()
    write_faiss(build_codes(exact_vectors(folder / "flat.index"), folder), folder / "codes.faiss")
    built = duration(time.perf_counter() - started)
    indexes = open_index(folder, is_flat=False), open_index(folder, is_flat=True)
    ours, flat = (_search_seconds(index, queries[:24], 1) for index in indexes)
    yield speedup("a million vectors: a search", ours, flat, 20)
    for batch in (64, _BATCH):
        ours, flat = (_search_seconds(index, queries[:batch], batch) for index in indexes)
        yield speedup(f"a million vectors: a search in a batch of {batch}", ours, flat)
    ours, flat = (peak_megabytes(_SEARCH.format(folder=str(folder), is_flat=is_flat)) for is_flat in (False, True))
    detail = f"{ours:,.0f} MB against {flat:,.0f} MB; built in {built}"
    yield Figure("a million vectors: peak memory to search", ours / flat, detail, at_most=1 / 8)


def _search_seconds(index: Any, queries: Matrix, batch: int) -> float:
    batches = np.split(queries, len(queries) // batch)
    return seconds(lambda: [index.search(part, 3) for part in batches], 3) / len(queries)


def _make_up(folder: Path) -> Matrix:
    """Writes a flat index of vectors that gather round topics, and returns queries that are like them."""
    import faiss

    rng = np.random.default_rng(0)
    topics = rng.standard_normal((_TOPICS, _WIDTH), np.float32)

    def draw(count: int) -> Matrix:
        vectors: Matrix = topics[rng.integers(_TOPICS, size=count)] + rng.standard_normal((count, _WIDTH), np.float32)
        faiss.normalize_L2(vectors)
        return vectors

    index = faiss.IndexFlatIP(_WIDTH)
    for _ in range(_COUNT // _BLOCK):
        index.add(draw(_BLOCK))
    write_faiss(index, folder / "flat.index")
    np.save(folder / "queries.npy", queries := draw(_BATCH))
    return queries


def _recall(folder: Path) -> Iterator[Figure]:
    """Every real passage at hand, and each of its sentences under its title, against every question."""
    data, encoder = reference_data("search"), load_encoder(ENCODER)
    rows = [row for name in ("nq", "hotpotqa") for row in read_table(data / name / "corpus.jsonl.xz")]
    passages = [row["contents"].partition("\n") for row in rows]
    sentences = (f"{title}\n{sentence}" for title, _, text in passages for sentence in text.split(". "))
    texts = list(dict.fromkeys([*map("".join, passages), *sentences]))
    exact = encoder.passages(texts)
    queries = encoder.queries([row["question"] for row in read_table(data / "nq/questions.jsonl.xz")])
    exact.tofile(folder / "vectors")
    vectors = FlatVectors([folder / "vectors"], exact.shape[1])
    codes, best = build_codes(vectors, folder), np.argpartition(queries @ exact.T, -3)[:, -3:]
    lists = list_count(len(texts))
    # So few vectors leave almost no list unread. The second figure skips as many of them as a million would.
    for probed, target in ((LISTS_PROBED, 98), (lists * LISTS_PROBED // list_count(_COUNT), 0)):
        found = Reranked(codes, vectors, probed).search(queries, 3)[1]
        share = (found[:, :, None] == best[:, None, :]).any(1).mean()
        name = f"{len(texts):,} e5 vectors, reading {min(probed, lists)} of {lists} lists"
        yield Figure(name, 100 * share, "of the flat top three", target, unit="%")
