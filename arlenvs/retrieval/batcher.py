"""Gathers the queries of many callers into batches, and remembers the answers."""

import os
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from arlenvs.errors import BackendError
from arlenvs.retrieval.interface import Passage, Retriever

CACHED_QUERIES = 10_000

_LARGEST_BATCH = 256
_MOST_WAITING = 8192
_IDLE_SECONDS = 5

Key = tuple[str, int]
Answer = Future[list[Passage]]


class BusyError(BackendError):
    pass


class Batcher(Retriever):
    """`linger` is how long the queue must have stopped growing before a batch that is not full leaves."""

    _process: int
    _is_working: bool

    def __init__(self, retriever: Retriever, cache: int = CACHED_QUERIES, linger: float = 0.0) -> None:
        self._retriever, self._cache, self._linger = retriever, cache, linger
        self._renew()

    @property
    def identity(self) -> str:
        return self._retriever.identity

    def _facts(self) -> dict[str, Any]:
        return self._retriever._facts()

    def submit(self, queries: Sequence[str], top_k: int) -> list[Answer]:
        """An answer for each query. One that is known, or on its way, is not searched again."""
        if self._process != os.getpid():
            self._renew()
        with self._changed:
            if len(self._waiting) + len(queries) > _MOST_WAITING and self._waiting:
                raise BusyError("The retriever is busy. Try again shortly.")
            answers = [self._answer((query, top_k)) for query in queries]
            if self._waiting and not self._is_working:
                self._is_working = True
                threading.Thread(target=self._work, name="arlenvs-retriever", daemon=True).start()
            self._changed.notify()
        return answers

    def _search(self, queries: Sequence[str], top_k: int) -> list[list[Passage]]:
        return [list(answer.result()) for answer in self.submit(queries, top_k)]

    def _renew(self) -> None:
        """A forked process has none of its parent's threads."""
        self._changed = threading.Condition()
        self._waiting: deque[tuple[Key, Answer]] = deque()
        self._known: OrderedDict[Key, Answer] = OrderedDict()
        self._is_working, self._process = False, os.getpid()

    def _answer(self, key: Key) -> Answer:
        answer = self._known.pop(key, None)
        if answer is None or (answer.done() and answer.exception()):
            answer = Future()
            answer.set_running_or_notify_cancel()  # others may share it, so one who leaves cannot cancel it
            self._waiting.append((key, answer))
        self._known[key] = answer
        if len(self._known) > self._cache:
            self._known.popitem(last=False)
        return answer

    def _work(self) -> None:
        while batch := self._next_batch():
            keys = [key for key, _ in batch]
            try:
                results = self._retriever.search_many([query for query, _ in keys], max(top_k for _, top_k in keys))
            except Exception as error:
                for _, answer in batch:
                    answer.set_exception(BackendError(f"The search failed: {type(error).__name__}: {error}"))
            else:
                for ((_, top_k), answer), passages in zip(batch, results, strict=True):
                    answer.set_result(passages[:top_k])

    def _next_batch(self) -> list[tuple[Key, Answer]]:
        with self._changed:
            self._is_working = bool(self._changed.wait_for(lambda: self._waiting, _IDLE_SECONDS))
            if not self._is_working:
                return []
        seen = 0
        while self._linger and seen < len(self._waiting) < _LARGEST_BATCH:
            seen = len(self._waiting)
            time.sleep(self._linger)
        with self._changed:
            return [self._waiting.popleft() for _ in range(min(len(self._waiting), _LARGEST_BATCH))]
