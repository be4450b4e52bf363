"""Indexes a file of JSON strings with bm25s's default backend, and times single queries.

The queries run in a second process on the saved index, so that each job has its own peak of memory.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import bm25s
import Stemmer

request = json.load(sys.stdin)
settings = {"stopwords": "en", "stemmer": Stemmer.Stemmer("porter"), "show_progress": False}


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def build(folder: str) -> dict[str, float]:
    started, index = time.perf_counter(), bm25s.BM25(k1=0.9, b=0.4)
    with Path(request["documents"]).open() as lines:
        index.index(bm25s.tokenize(list(map(json.loads, lines)), **settings), show_progress=False)
    index.save(folder)
    return {"indexing": time.perf_counter() - started, "indexing_mb": peak_megabytes()}


def search(folder: str) -> dict[str, float]:
    index, times = bm25s.BM25.load(folder), []
    for _ in range(3):
        started = time.perf_counter()
        for query in request["queries"]:
            index.retrieve(bm25s.tokenize(query, return_ids=False, **settings), k=request["k"], show_progress=False)
        times.append((time.perf_counter() - started) / len(request["queries"]))
    return {"query": statistics.median(times), "searching_mb": peak_megabytes()}


def in_new_process(job: str, folder: str) -> dict[str, float]:
    """Not a fork, whose peak would leave out the libraries that its parent loaded."""
    printed = subprocess.check_output([sys.executable, __file__, job, folder], input=json.dumps(request), text=True)
    return dict(json.loads(printed))


if sys.argv[1:]:
    print(json.dumps({"build": build, "search": search}[sys.argv[1]](sys.argv[2])))
else:
    with tempfile.TemporaryDirectory() as saved:
        print(json.dumps(in_new_process("build", saved) | in_new_process("search", saved)))
