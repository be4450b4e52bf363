"""The viewer as a run grows tenfold. Every episode is a task of its own."""

import json
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import httpx

import arlenvs
from benchmarks.measure import Figure, duration, seconds

_SIZES = (10_000, 100_000)
_PLAYED = 200
_OPENED = 300


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers:
        clients = [servers.enter_context(_viewer(_run_of(size, Path(folder, str(size))))) for size in _SIZES]
        first = [seconds(partial(_get, client, "run"), 1) for client in clients]
        # In turns, so that a busy machine slows both alike.
        rng, both = random.Random(0), list(zip(clients, _SIZES, strict=True))
        rounds = [[_open(client, rng.randrange(size)) for client, size in both] for _ in range(_OPENED)]
        short, long = (statistics.median(times) for times in zip(*rounds, strict=True))
        listed = seconds(partial(_get, clients[1], "episodes", outcome="success", page="100"))
        searched = seconds(partial(_get, clients[1], "episodes", q="a phrase that no episode holds"), 1)
    against = f"{duration(long)} against {duration(short)}"
    yield Figure("opening an episode at 100,000 episodes over 10,000", long / short, against, at_most=1.5)
    yield Figure("indexing 100,000 episodes, once", first[1], f"{duration(first[0])} for 10,000", unit=" s")
    yield Figure("a page of a filtered list", 1000 * listed, "100,000 episodes", unit=" ms")
    yield Figure("a search of all their text", searched, "100,000 episodes", unit=" s")


def _run_of(size: int, folder: Path) -> Path:
    """Real Sokoban episodes, repeated under new task ids."""
    arlenvs.evaluate("sokoban", "expert", data="builtin", split="train", tasks=_PLAYED, out=folder, progress=False)
    played = [json.loads(line) for line in (folder / "episodes.jsonl").read_text().splitlines()]
    with (folder / "episodes.jsonl").open("w") as file:
        for number in range(size):
            print(json.dumps(played[number % _PLAYED] | {"task_id": f"copy/{number}"}), file=file)
    (folder / "summary.json").unlink()
    return folder


@contextmanager
def _viewer(folder: Path) -> Iterator[httpx.Client]:
    command = [sys.executable, "-m", "arlenvs", "view", str(folder), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            with httpx.Client(base_url=server.stdout.readline().split()[-1], timeout=600) as client:
                yield client
        finally:
            server.terminate()


def _open(client: httpx.Client, number: int) -> float:
    return seconds(partial(_get, client, "episode", env="arlenvs/Sokoban-v0", task=f"copy/{number}", sample="0"), 1)


def _get(client: httpx.Client, what: str, **query: str) -> None:
    client.get(f"api/{what}", params={"run": ".", **query}).raise_for_status()
