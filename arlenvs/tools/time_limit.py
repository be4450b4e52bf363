"""Running someone's code so that a call which never returns costs one turn, and not the run."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from arlenvs._support.threads import BackgroundLoop, interrupt
from arlenvs.errors import BackendError

T = TypeVar("T")

_MOST_IDLE_THREADS = 64
_PING_SECONDS = 2


class TimeLimitError(Exception):
    """The call was given up."""


class Runner:
    """Runs calls on a thread that it keeps, since an object such as a database connection may belong to one."""

    def __init__(self) -> None:
        self._thread: _Thread | None = None

    def run(self, work: Callable[[], T], seconds: float) -> T:
        """The result of `work`, or its exception. After `seconds` it is interrupted, and a new thread takes over.

        Raises:
            TimeLimitError: It took longer. If it is waiting outside Python, it is interrupted when it comes back.
        """
        thread = self._thread if self._thread and self._thread.is_alive() else _idle_thread()
        self._thread = None
        thread.jobs.put(work)
        try:
            value, error = thread.answers.get(timeout=seconds)
        except BaseException as reason:
            thread.abandon()
            raise (TimeLimitError() if isinstance(reason, Empty) else reason) from None
        self._thread = thread
        if error:
            raise error
        return value  # type: ignore[no-any-return]

    def __del__(self) -> None:
        if self._thread:
            self._thread.give_back()


class _Thread(threading.Thread):
    """A daemon, so that a call which cannot be interrupted does not keep the process alive."""

    idle: list["_Thread"] = []  # noqa: RUF012

    def __init__(self) -> None:
        super().__init__(name="arlenvs-tool", daemon=True)
        self.jobs: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self.answers: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        self.start()

    def run(self) -> None:
        with suppress(SystemExit):
            while work := self.jobs.get():
                self.answers.put(_outcome_of(work))
                del work  # it may be all that keeps the runner, and with that this thread, from being given back

    def give_back(self) -> None:
        if len(self.idle) < _MOST_IDLE_THREADS:
            self.idle.append(self)
        else:
            self.jobs.put(None)

    def abandon(self) -> None:
        interrupt(self)
        self.jobs.put(None)


def _idle_thread() -> _Thread:
    with suppress(IndexError):
        while not (thread := _Thread.idle.pop()).is_alive():  # as in a forked process
            pass
        return thread
    return _Thread()


def _outcome_of(work: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    try:
        return work(), None
    except Exception as error:
        return None, error
    except BaseException as error:  # `sys.exit()` in a tool is that call's failure
        return None, RuntimeError(repr(error))


class ToolLoop(BackgroundLoop):
    """A background loop whose work has a time limit."""

    def run(self, work: Awaitable[T], seconds: float) -> T:
        """The result of `work`, or its exception.

        Raises:
            TimeLimitError: It took longer than `seconds`, and is cancelled.
            BackendError: Another call held up the whole loop, so this one had no chance.
        """
        own_task = []

        async def guarded() -> T:
            own_task.append(asyncio.current_task())
            try:
                return await work
            except (SystemExit, asyncio.CancelledError) as error:  # the first would stop the loop
                raise RuntimeError(repr(error)) from None

        loop = self.get()
        future = asyncio.run_coroutine_threadsafe(guarded(), loop)
        if wait([future], seconds).done:
            return future.result()
        future.cancel()
        if not wait([asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop)], _PING_SECONDS).done:
            if asyncio.current_task(loop) not in own_task:
                raise BackendError("An async tool of another episode blocked the event loop that all of them share.")
            self.interrupt(loop, SystemExit)
            self.give_up(loop)
        raise TimeLimitError
