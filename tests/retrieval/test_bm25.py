import math
import random
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from tables import lucene

from arlenvs.retrieval import bm25, bm25_builder
from arlenvs.retrieval.analysis import terms
from arlenvs.retrieval.bm25 import Bm25

from support import unavailable


def index_of(folder, documents, ranks=None):
    builder = bm25_builder.Bm25Builder(folder)
    builder.add(documents)
    builder.finish(np.arange(len(documents)) if ranks is None else np.array(ranks))
    return Bm25(folder)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The 3.5mm T-Shirts, 1,000 of them", ["3.5mm", "t", "shirt", "1,000", "them"]),
        ("U.S.A. color:black t_shirt", ["u.s.a", "color:black", "t_shirt"]),
        ("men\u2019s it's possibly analogies", ["men", "possibl", "analog"]),
        ("薯片★★ 👨\u200d💼!", ["薯", "片", "★", "★", "👨\u200d💼"]),
        ("x" * 300 + " " + "_" * 50_000, ["x" * 255, "x" * 45]),
    ],
    ids=range(5),
)
def test_terms(text, expected):
    assert terms(text) == expected


def test_random_text_is_analysed_as_the_real_lucene_does():
    if not (shutil.which("java") and lucene.jars()):
        unavailable("Lucene 8 and Java are not installed")
    rng = random.Random(0)
    characters = "abyes01 .,:;'\"_-#*\u2019·é\u0301\u200d\ufe0f\ufe0e\u20e3❤👍🏻🇦中あアก\u0e31가"
    endings = "s ies eed ed ing y ational tional izer bli ousli ization iveness biliti logi icate ful ement ion e ll"
    lines = ["".join(rng.choices(characters, k=8)) for _ in range(10_000)]
    lines += [
        "".join(rng.choices("aeiyblstzwx", k=rng.randint(0, 6)) + rng.choices(endings.split(), k=2))
        for _ in range(10_000)
    ]
    assert list(map(terms, lines)) == lucene.analyse("terms", lines)


def test_ties_follow_the_given_ranks_and_empty_documents_do_not_count(tmp_path):
    index = index_of(tmp_path, ["cat", "", "cat", "the", "dog", "cat"], ranks=[5, 0, 3, 1, 2, 4])
    assert [hit.document for hit in index.search("cats", 2)] == [2, 5]
    assert index.search("dog", 9) == [(4, pytest.approx(math.log(1 + 3.5 / 1.5) / 1.9))]
    assert index.search("the bird", 9) == []


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Enough postings for pruning, built in several batches."""
    rng = random.Random(0)
    vocabulary, weights = [f"w{n}" for n in range(300)], [1 / (n + 1) for n in range(300)]
    documents = [rng.choices(vocabulary, weights, k=rng.randint(1, 23)) for _ in range(60_000)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bm25_builder, "_BATCH_CHARS", 400_000)
        patch.setattr(bm25_builder, "_MERGED_AT_ONCE", 100_000)
        index = index_of(tmp_path_factory.mktemp("index"), [" ".join(words) for words in documents])
    counts = np.zeros((300, len(documents)), np.float32)
    for number, words in enumerate(documents):
        for word, count in Counter(words).items():
            counts[int(word[1:]), number] = count
    return index, counts


@settings(max_examples=200)
@given(
    words=st.lists(st.integers(0, 5) | st.integers(0, 299), min_size=1, max_size=40),
    count=st.integers(1, 100),
    window=st.sampled_from([None, 1 << 20, 25_000, 700]),
)
def test_pruning_and_batches_change_no_ranking(large, words, count, window):
    index, counts = large
    one, lengths = np.float32(1), counts.sum(0)
    scale = one / (
        np.float32(0.9) * (one - np.float32(0.4) + np.float32(0.4) * lengths / np.float32(lengths.mean(dtype=float)))
    )
    sums = np.zeros(len(lengths))
    for word, repeats in Counter(words).items():
        having = np.count_nonzero(counts[word])
        weight = np.float32(repeats) * np.float32(math.log(1 + (len(lengths) - having + 0.5) / (having + 0.5)))
        sums += weight - weight / (one + counts[word] * scale)
    scores = sums.astype(np.float32)
    best = np.argsort(-scores, kind="stable")[:count]
    with pytest.MonkeyPatch.context() as patch:
        if window:  # as in an index that is many times this size
            patch.setattr(bm25, "_WINDOW", window)
            patch.setattr(bm25, "_FEW_POSTINGS", 0)
        found = index.search(" ".join(f"w{word}" for word in words), count)
    assert found == list(zip(best, scores[best], strict=True))
