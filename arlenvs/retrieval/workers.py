"""Runs one function on all cores.

`multiprocessing` would run the user's script again in each worker unless that has a `__main__` guard, and a fork is
not safe beside threads. These workers are new interpreters that import the function alone. They end when their input
does, so a killed build leaves none behind.
"""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, islice
from typing import IO, Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_workers(function: Callable[[Item], Result], items: Iterable[Item], count: int) -> Iterator[Result]:
    """`map` on up to `count` processes. A single item is not worth a process, and is done here."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2 or count < 2:
        yield from map(function, chain(first, items))
        return
    busy: deque[_Worker] = deque()
    with ExitStack() as started:
        for item in chain(first, items):
            if len(busy) < count:
                worker, done = _Worker(started), []
            else:
                worker = busy.popleft()
                done = [worker.receive()]
            worker.send((function, item))
            busy.append(worker)
            yield from done
        yield from (worker.receive() for worker in busy)


class _Worker:
    def __init__(self, started: ExitStack) -> None:
        # In a session of its own, Ctrl-C reaches only the parent, which then ends it.
        command = [sys.executable, "-c", _START, *sys.path]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        started.enter_context(suppress(BrokenPipeError))
        self._process = started.enter_context(process)
        started.callback(process.kill)

    def send(self, job: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `receive` will say so
            _send(job, self._process.stdin)

    def receive(self) -> Any:
        assert self._process.stdout
        try:
            return pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            # An OSError, because what is finished should be kept.
            raise ChildProcessError(
                f"an indexing process ended with status {self._process.wait()}, perhaps for want of memory"
            ) from None


def serve() -> None:
    """A worker's life."""
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while True:
            function, item = pickle.load(sys.stdin.buffer)
            _send(function(item), sys.stdout.buffer)
    os._exit(0)  # with nobody left to read, flushing at exit would print an error


def _send(value: object, pipe: IO[bytes]) -> None:
    pickle.dump(value, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
