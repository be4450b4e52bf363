"""The dense server under 64 clients that each ask one query at a time, beside direct calls in batches of 64."""

import asyncio
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from arlenvs import read_table
from arlenvs.net.async_client import AsyncClient
from arlenvs.net.client import Server
from arlenvs.retrieval import build_index
from arlenvs.retrieval.index import Index
from benchmarks.measure import Figure, reference_data, seconds
from benchmarks.search_quality import ENCODER

_CLIENTS = 64


def run() -> Iterator[Figure]:
    data = reference_data("search")
    queries = [row["question"] for row in read_table(data / "nq/questions.jsonl.xz")][: 16 * _CLIENTS]
    batches = [queries[start : start + _CLIENTS] for start in range(0, len(queries), _CLIENTS)]
    with tempfile.TemporaryDirectory() as out:
        index = Index(build_index(data / "hotpotqa", Path(out), "dense", ENCODER))
        command = [sys.executable, "-m", "arlenvs", "serve", "retriever", out, "--cache", "0", "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                url = server.stdout.readline().split()[-1] + "retrieve"
                direct = seconds(lambda: list(map(index.search_many, batches)), 3)
                served = seconds(lambda: asyncio.run(_ask_all(url, queries)), 3)
            finally:
                server.terminate()
    rates = f"{len(queries) / served:.0f} queries a second against {len(queries) / direct:.0f}"
    yield Figure("the server's share of the direct rate", 100 * direct / served, rates, 85, unit="%")


async def _ask_all(url: str, queries: list[str]) -> None:
    client = AsyncClient(Server("retriever", url), timeout=60, retries=0)
    waiting = iter(queries)

    async def ask_in_turn() -> None:
        for query in waiting:
            answer = await client.post(url, {"query": query}, lambda response: json.loads(response.text))
            assert len(answer["result"][0]) == 3

    await asyncio.gather(*(ask_in_turn() for _ in range(_CLIENTS)))
    await client.aclose()
