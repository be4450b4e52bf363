"""The open runs of a served folder, and choosing among their episodes. Each run has a lock, for many threads ask."""

import json
import re
import threading
from array import array
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

from arlenvs.errors import OptionError, unknown
from arlenvs.serve.viewer.index import EpisodeRow, Index, Json
from arlenvs.serve.viewer.overview import Curves

Filters = tuple[tuple[str, str], ...]

# Text is last, since it alone reads the file.
_NAMES = ("only", "outcome", "cause", "stop", "tag", "q")
_OUTCOMES = ("success", "failure", "error")
# Words that every JSON writer leaves as they are, so a line without them need not be parsed.
_PLAIN_WORD = re.compile(r"[a-z0-9 _.,:-]+")
Value = TypeVar("Value")
_RECENT_SELECTIONS = 16


def filters_in(query: Mapping[str, str]) -> Filters:
    if query.get("outcome") and query["outcome"] not in _OUTCOMES:
        raise OptionError(unknown("outcome", query["outcome"], _OUTCOMES))
    return tuple((name, query[name]) for name in _NAMES if query.get(name))


class Selection:
    """The numbers of the rows that pass. As the run grows, only new rows are tested."""

    def __init__(self, index: Index, filters: Filters) -> None:
        self._index = index
        self._filters = filters
        self._tests = [_test(*chosen) for chosen in filters]
        self._clear()

    def _clear(self) -> None:
        self._numbers = array("q")
        self._revision = self._index.revision
        self._tested = self._most_passed = 0

    def numbers(self) -> "array[int] | range":
        rows = self._index.rows
        if not self._tests:
            return range(len(rows))
        if self._revision != self._index.revision:
            self._clear()
        for number in range(self._tested, len(rows)):
            passed = next((n for n, test in enumerate(self._tests) if not test(rows[number])), len(self._tests))
            self._most_passed = max(self._most_passed, passed)
            if passed == len(self._tests):
                self._numbers.append(number)
        self._tested = len(rows)
        return self._numbers

    def emptied_by(self) -> tuple[str, str] | None:
        """The filter that removed the last episodes."""
        return self._filters[self._most_passed] if not self.numbers() and self._index.rows else None

    def around(self, number: int) -> tuple[int | None, int | None, int | None]:
        """The rows before and after this one, and its own place, if it passes."""
        numbers = self.numbers()
        at = bisect_left(numbers, number)
        passes = at < len(numbers) and numbers[at] == number
        after = at + passes
        return numbers[at - 1] if at else None, numbers[after] if after < len(numbers) else None, at if passes else None


def _test(name: str, value: str) -> Callable[[EpisodeRow], bool]:
    tag, _, tag_value = value.partition("=")
    tests: dict[str, Callable[[EpisodeRow], bool]] = {
        "only": lambda row: row.env == value,
        "outcome": lambda row: row.outcome == value,
        "cause": lambda row: row.cause == value,
        "stop": lambda row: row.stop == value,
        "tag": lambda row: (tag, tag_value) in row.tags,
    }
    return tests.get(name) or _text_test(value.lower())


def _text_test(wanted: str) -> Callable[[EpisodeRow], bool]:
    surely = max(_PLAIN_WORD.findall(wanted), key=len, default="").encode()

    def test(row: EpisodeRow) -> bool:
        line = row.line.read()
        return surely in line.lower() and any(wanted in text.lower() for text in searched_texts(json.loads(line)))

    return test


def searched_texts(record: Json) -> Iterator[str]:
    """Not the prompts: their fixed words would match every episode."""
    texts: list[Any] = [record["task_id"], record.get("info", {}).get("instruction")]
    texts += record.get("observation"), record.get("error")
    for turn in record["turns"]:
        reply = turn.get("reply") or {}
        texts += turn.get("observation"), turn.get("command"), reply.get("text"), reply.get("reasoning")
    return (text for text in texts if isinstance(text, str))


class Recent(Generic[Value]):
    """The values last asked for, up to a number."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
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


Follower = TypeVar("Follower", bound=Index | Curves)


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
