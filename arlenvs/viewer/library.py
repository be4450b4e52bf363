"""The open runs of a served folder. Requests come on many threads, and each run has a lock."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from arlenvs.viewer.filters import Filters, Selection
from arlenvs.viewer.index import Index

Value = TypeVar("Value")

_RECENT_SELECTIONS = 16


class Recent(Generic[Value]):
    """The values last asked for, up to a number."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._values: OrderedDict[Hashable, Value] = OrderedDict()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
                return self._values[key]
        made = make()
        with self._lock:
            made = self._values.setdefault(key, made)
            if len(self._values) > self._size:
                self._values.popitem(last=False)
            return made


class OpenRun(Index):
    """An index that remembers its latest filters, so that paging and moving between episodes repeat no search."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._selections = Recent[Selection](_RECENT_SELECTIONS)

    def select(self, filters: Filters) -> Selection:
        return self._selections.get(filters, lambda: Selection(self, filters))


class _Follower(Protocol):
    def advance(self) -> None: ...

    def is_replaced(self) -> bool: ...


Follower = TypeVar("Follower", bound=_Follower)


class _Slot(Generic[Follower]):
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.follower: Follower | None = None


class Library(Generic[Follower]):
    def __init__(self, follow: Callable[[Path], Follower], size: int) -> None:
        self._follow = follow
        self._slots = Recent[_Slot[Follower]](size)

    @contextmanager
    def open(self, *folders: Path) -> Iterator[list[Follower]]:
        """Each folder, up to date and for this thread alone."""
        with ExitStack() as locks:
            opened = {}
            for folder in sorted(set(folders)):  # in one order, so that two comparisons cannot block each other
                slot = self._slots.get(folder, _Slot)
                locks.enter_context(slot.lock)
                if slot.follower is None or slot.follower.is_replaced():
                    slot.follower = self._follow(folder)
                slot.follower.advance()
                opened[folder] = slot.follower
            yield [opened[folder] for folder in folders]
