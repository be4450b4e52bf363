"""Where blocking work runs, so that the event loop stays free."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

# Waiting costs nothing, and threads start only on demand.
_IO_THREADS = 1024
# Busy threads take turns with the event loop at the interpreter lock: more would starve it.
_CPU_THREADS = 2


async def run_io(work: Callable[[], T]) -> T:
    """Run work that mostly waits: a request, a subprocess, a user's function."""
    return await asyncio.wrap_future(_pool("io", _IO_THREADS).submit(work))


async def run_cpu(work: Callable[[], T]) -> T:
    """Run work that keeps the interpreter busy: a solver, a level generator."""
    return await asyncio.wrap_future(_pool("cpu", _CPU_THREADS).submit(work))


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, also where an event loop is running already, as in a notebook."""
    if asyncio._get_running_loop() is None:
        return asyncio.run(work)
    started: Future[asyncio.Task[T]] = Future()

    async def main() -> T:
        task = asyncio.create_task(work)
        started.set_result(task)
        return await task

    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(asyncio.run, main())
        try:
            return result.result()
        except KeyboardInterrupt:
            task = started.result()
            with suppress(RuntimeError):  # it has just ended
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise


@cache
def _pool(name: str, size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix=f"arlenvs-{name}")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
