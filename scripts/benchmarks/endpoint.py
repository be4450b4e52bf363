"""Model calls against a local endpoint that only waits: what one costs, and how many can be under way at once."""

import asyncio
import json
import multiprocessing
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp

import arlenvs
from arlenvs.net.client import allow_many_connections
from benchmarks.measure import Figure, duration, seconds

# Not a move, so that every episode takes all its turns.
_BODY = json.dumps({"choices": [{"message": {"content": "<action>wait</action>"}, "finish_reason": "stop"}]})
_ANSWER = f"HTTP/1.1 200 OK\r\ncontent-length: {len(_BODY)}\r\n\r\n{_BODY}".encode()
_REQUEST = re.compile(rb"POST /(\d+)/.*content-length: (\d+)", re.IGNORECASE | re.DOTALL)
_BACKLOG = 1 << 15
_COST_EPISODES = 256
_COST_TURNS = 25
_COST_CONCURRENCY = 64
_COST_REPEATS = 5


def run() -> Iterator[Figure]:
    with waiting_endpoint() as url:
        yield _cost_of_a_call(f"{url}/0")
        yield _share_of_ideal(url, at_once=512, turns=25, reply_seconds=1, rounds=2, at_least=85)
        yield _share_of_ideal(url, at_once=512, turns=4, reply_seconds=4, at_least=85)
        yield _share_of_ideal(url, at_once=16_384, turns=4, reply_seconds=20, at_least=80)


@contextmanager
def waiting_endpoint() -> Iterator[str]:
    """The address of an endpoint in another process. Add to it the seconds that a reply is to take, as in `/2`."""
    with socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG) as listener:
        server = multiprocessing.Process(target=_serve, args=(listener,), daemon=True)
        server.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.terminate()


def _cost_of_a_call(url: str) -> Figure:
    """Ours is a whole run, so it includes the environment's step, the prompt and the record."""
    ours = []
    bare = []
    for _ in range(_COST_REPEATS):
        with tempfile.TemporaryDirectory() as out:
            started = time.process_time()
            played = arlenvs.evaluate(
                "sokoban",
                arlenvs.Endpoint("m", url),
                data="builtin",
                tasks=_COST_EPISODES,
                options={"max_turns": _COST_TURNS},
                concurrency=_COST_CONCURRENCY,
                out=out,
                progress=False,
            )
            ours.append(time.process_time() - started)
            bodies = [
                {"model": "m", "messages": turn.messages} for episode in played.episodes() for turn in episode.turns
            ]
            started = time.process_time()
            asyncio.run(_post_and_log(f"{url}/chat/completions", bodies, Path(out, "bare.jsonl")))
            bare.append(time.process_time() - started)
    each = [statistics.median(times) / len(bodies) for times in (ours, bare)]
    detail = f"{duration(each[0])} against {duration(each[1])}"
    return Figure("CPU of a turn, over bare aiohttp that posts and logs it", each[0] / each[1], detail, at_most=2)


async def _post_and_log(url: str, bodies: list[dict[str, Any]], file: Path) -> None:
    waiting = iter(bodies)
    with file.open("w") as log:
        async with aiohttp.ClientSession() as session:

            async def post_some() -> None:
                for body in waiting:
                    async with session.post(url, json=body) as response:
                        answer = await response.json(content_type=None)
                    print(json.dumps({"request": body, "answer": answer}), file=log, flush=True)

            await asyncio.gather(*(post_some() for _ in range(_COST_CONCURRENCY)))


def _share_of_ideal(
    url: str, *, at_once: int, turns: int, reply_seconds: int, rounds: int = 1, at_least: float
) -> Figure:
    """The whole command is timed, from the interpreter's start to the report."""
    with tempfile.TemporaryDirectory() as out:
        flags = (
            f"eval sokoban --data builtin --split train --tasks {at_once * rounds} --concurrency {at_once} "
            f"-o max_turns={turns} --model m --base-url {url}/{reply_seconds}"
        )
        command = [sys.executable, "-m", "arlenvs", *flags.split(), "--out", out]
        taken = seconds(lambda: subprocess.run(command, check=True, capture_output=True), 1)
    ideal = turns * reply_seconds * rounds
    return Figure(
        f"share of the ideal rate, {at_once:,} at once, {turns} turns of {reply_seconds} s",
        100 * ideal / taken,
        f"{taken:.1f} s for {ideal} s of replies",
        at_least,
        unit="%",
    )


def _serve(listener: socket.socket) -> None:
    """A request's path begins with the seconds that its reply takes."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while request := _REQUEST.match(await reader.readuntil(b"\r\n\r\n")):
                await reader.readexactly(int(request[2]))
                await asyncio.sleep(int(request[1]))
                writer.write(_ANSWER)
        writer.close()

    async def main() -> None:
        server = await asyncio.start_server(answer, sock=listener, backlog=_BACKLOG)
        await server.serve_forever()

    allow_many_connections()
    asyncio.run(main())
