"""Indexes a file of JSON strings with bm25s's default backend, and times single queries."""

import json
import statistics
import sys
import time
from pathlib import Path

import bm25s
import Stemmer

request = json.load(sys.stdin)
settings = {"stopwords": "en", "stemmer": Stemmer.Stemmer("porter"), "show_progress": False}
index = bm25s.BM25(k1=0.9, b=0.4)
with Path(request["documents"]).open() as lines:
    index.index(bm25s.tokenize(list(map(json.loads, lines)), **settings), show_progress=False)


def query_seconds() -> float:
    started = time.perf_counter()
    for query in request["queries"]:
        index.retrieve(bm25s.tokenize(query, return_ids=False, **settings), k=50, show_progress=False)
    return (time.perf_counter() - started) / len(request["queries"])


print(json.dumps(statistics.median(query_seconds() for _ in range(3))))
