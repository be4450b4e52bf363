"""Our environment server beside OpenEnv's, in one venv, with the same Sokoban and the same client."""

import asyncio
import json
import resource
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from websockets.asyncio.client import connect

from benchmarks.measure import Figure, peer_python

_STEPS = 20_000
_MOVES = ("up", "left", "down", "right")


def run() -> Iterator[Figure]:
    here = Path(__file__)
    python = peer_python("openenv", ["openenv==0.10.0", "--editable", f"{here.parents[2]}[serve]"])
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    ours = ["-m", "arlenvs", "serve", "env", "sokoban", "--data", "builtin", "--port", "0"]
    with ExitStack() as running:
        urls = []
        for arguments in (ours, ["-P", str(here.with_name("peers") / "openenv_host.py")]):
            server = running.enter_context(subprocess.Popen([python, *arguments], stdout=subprocess.PIPE, text=True))
            running.callback(server.kill)
            assert server.stdout
            urls.append(f"ws{server.stdout.readline().split()[-1].removeprefix('http')}ws")
        for sessions in (16, 1000):
            rounds = [[asyncio.run(_steps_a_second(url, sessions)) for url in urls] for _ in range(3)]
            rate, peer = map(statistics.median, zip(*rounds, strict=True))
            yield Figure(f"{sessions:,} sessions", rate / peer, f"{rate:,.0f} steps a second against {peer:,.0f}", 1)


async def _steps_a_second(url: str, sessions: int) -> float:
    """From the first connection to the last answer."""

    async def play(number: int) -> None:
        async with connect(url, open_timeout=120, compression=None) as connection:
            done = True
            for turn in range(_STEPS // sessions):
                kind, data = ("reset", {"task": number % 100}) if done else ("step", {"command": _MOVES[turn % 4]})
                await connection.send(json.dumps({"type": kind, "data": data}))
                done = json.loads(await connection.recv())["data"]["done"]

    started = time.perf_counter()
    await asyncio.gather(*map(play, range(sessions)))
    return _STEPS / (time.perf_counter() - started)
