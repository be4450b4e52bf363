"""Where blocking work runs, so that the event loop stays free, and data that all threads share."""

import asyncio
import ctypes
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# Waiting costs nothing, and threads start only on demand.
_IO_THREADS = 1024
# Busy threads take turns with the event loop at the interpreter lock: more would starve it.
_CPU_THREADS = 2


async def in_thread(work: Callable[[], T], *, waits: bool = True, if_cancelled: Callable[[], None] | None = None) -> T:
    """Run `work` off the event loop.

    Args:
        work: A blocking function.
        waits: True if it mostly waits, as for a request. False if it keeps the interpreter busy, as a solver does.
        if_cancelled: A thread cannot be stopped, so if the caller is cancelled, this is called once `work` has ended.
    """
    future = _pool(_IO_THREADS if waits else _CPU_THREADS).submit(work)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        if if_cancelled:
            future.add_done_callback(lambda _: if_cancelled())
        raise


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, also where an event loop is running already, as in a notebook."""
    if not _has_running_loop():
        return asyncio.run(work)
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))

    with ThreadPoolExecutor(1) as thread:
        try:
            wait([thread.submit(run)])
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # it has just ended
                loop.call_soon_threadsafe(task.cancel)
            raise
    return task.result()


def interrupt(thread: threading.Thread, error: type[BaseException] = SystemExit) -> None:
    """Raise `error` in a thread, once that runs Python code. There is no other way to stop one that loops."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(error))


class BackgroundLoop:
    """An event loop on a thread of its own, which starts on first use. Clients that belong to a loop can live in it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._lock = threading.Lock()

    def get(self) -> asyncio.AbstractEventLoop:
        """The loop."""
        with self._lock:
            if not (self._running and self._running[1].is_alive()):
                loop = asyncio.new_event_loop()
                thread = threading.Thread(target=loop.run_forever, name=self._name, daemon=True)
                thread.start()
                self._running = loop, thread
            return self._running[0]

    def interrupt(self, loop: asyncio.AbstractEventLoop, error: type[BaseException]) -> None:
        """Raise `error` in the task that blocks `loop`, unless that loop has been given up."""
        with self._lock:
            if self._running and self._running[0] is loop:
                interrupt(self._running[1], error)

    def give_up(self, loop: asyncio.AbstractEventLoop) -> None:
        """Have `get` start another loop in place of this one."""
        with self._lock:
            if self._running and self._running[0] is loop:
                self._running = None


def shared(keep: int) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Cache the last `keep` results of a slow loader for the whole process. Threads that ask together load once."""

    def decorate(load: Callable[P, T]) -> Callable[P, T]:
        cached: Callable[..., T] = lru_cache(keep)(load)
        lock = threading.RLock()

        def renew_lock() -> None:
            # The thread that held it at the fork does not exist in the child.
            nonlocal lock
            lock = threading.RLock()

        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=renew_lock)

        @wraps(load)
        def get(*args: Any, **kwargs: Any) -> T:
            with lock:
                return cached(*args, **kwargs)

        return get

    return decorate


def _has_running_loop() -> bool:
    with suppress(RuntimeError):
        return asyncio.get_running_loop().is_running()
    return False


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix="arlenvs")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
