"""Where blocking work runs, so that the event loop stays free."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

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


@cache
def _pool(name: str, size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix=f"arlenvs-{name}")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
