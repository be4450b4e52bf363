"""512 episodes at once against a local endpoint that takes one second for each reply."""

import asyncio
import json
import multiprocessing
import re
import socket
import tempfile
from collections.abc import Iterator
from contextlib import suppress

import httpx

import arlenvs
from benchmarks.measure import Figure, seconds

_CONCURRENCY = 512
_TURNS = 25
_ROUNDS = 2
_POOL_TURNS = 2
# Not a move, so that every episode takes all its turns.
_BODY = json.dumps({"choices": [{"message": {"content": "<action>wait</action>"}, "finish_reason": "stop"}]})
_ANSWER = f"HTTP/1.1 200 OK\r\ncontent-length: {len(_BODY)}\r\n\r\n{_BODY}".encode()


def run() -> Iterator[Figure]:
    with socket.create_server(("127.0.0.1", 0), backlog=2 * _CONCURRENCY) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        server = multiprocessing.Process(target=_serve, args=(listener,), daemon=True)
        server.start()
        try:
            ours = seconds(lambda: _evaluate(url), 1)
            ideal = _TURNS * _ROUNDS
            yield Figure(
                "evaluate(), share of the ideal rate",
                100 * ideal / ours,
                f"{ours:.1f} s for {ideal} s of replies",
                85,
                unit="%",
            )
            pooled = seconds(lambda: asyncio.run(_through_one_pool(url)), 1)
            yield Figure(
                "bare requests through one httpx pool",
                100 * _POOL_TURNS / pooled,
                f"{pooled:.1f} s for {_POOL_TURNS} s of replies",
                unit="%",
            )
        finally:
            server.terminate()


def _evaluate(url: str) -> None:
    with tempfile.TemporaryDirectory() as out:
        run = arlenvs.evaluate(
            "sokoban",
            arlenvs.Endpoint("slow", url),
            data="builtin",
            split="train",
            options={"max_turns": _TURNS},
            tasks=_CONCURRENCY * _ROUNDS,
            concurrency=_CONCURRENCY,
            out=out,
            progress=False,
        )
        assert run.summary()["complete"]


async def _through_one_pool(url: str) -> None:
    limits = httpx.Limits(max_connections=_CONCURRENCY, max_keepalive_connections=_CONCURRENCY)
    async with httpx.AsyncClient(limits=limits, timeout=None) as client:

        async def episode() -> None:
            for _ in range(_POOL_TURNS):
                await client.post(url, json={})

        await asyncio.gather(*(episode() for _ in range(_CONCURRENCY)))


def _serve(listener: socket.socket) -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while length := re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
                await reader.readexactly(int(length[1]))
                await asyncio.sleep(1)
                writer.write(_ANSWER)
        writer.close()

    async def main() -> None:
        server = await asyncio.start_server(answer, sock=listener, backlog=2 * _CONCURRENCY)
        await server.serve_forever()

    asyncio.run(main())
