"""Tasks, and sequences that make them on demand."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, overload

from arlenvs.core.errors import DataError


@dataclass(frozen=True, slots=True)
class Task:
    """One problem of an environment.

    Reports break results down by `tags`; a `cluster` tag groups related tasks for intervals.
    `data` is the environment's own: it may hold the answer, and never reaches a model or a run folder.
    """

    id: str
    tags: Mapping[str, str] = field(default_factory=dict, hash=False)
    data: Any = field(default=None, repr=False, compare=False)


class Tasks(Sequence[Task]):
    """`count` tasks in a fixed order, each made by `make(index)` when it is asked for.

    Without `find`, the first search for an id builds an index of them all.
    """

    def __init__(
        self, count: int, make: Callable[[int], Task], find: Callable[[str], Task | None] | None = None
    ) -> None:
        self._count = count
        self._make = make
        self.find = find or self._find_in_index

    @classmethod
    def numbered(cls, prefix: str, count: int, describe: Callable[[int], tuple[Mapping[str, str], Any]]) -> "Tasks":
        """Tasks whose id is `prefix` and their index. `describe(index)` gives the tags and the data."""

        def make(index: int) -> Task:
            return Task(f"{prefix}{index}", *describe(index))

        def find(task_id: str) -> Task | None:
            number = task_id[len(prefix) :] if task_id.startswith(prefix) else ""
            task = make(int(number)) if number.isdecimal() and len(number) < 19 and int(number) < count else None
            return task if task and task.id == task_id else None

        return cls(count, make, find)

    @classmethod
    def of(cls, tasks: Sequence[Task]) -> "Tasks":
        return tasks if isinstance(tasks, Tasks) else cls(len(tasks), tasks.__getitem__)

    @classmethod
    def chain(cls, sequences: Sequence[Sequence[Task]]) -> "Tasks":
        parts = [cls.of(sequence) for sequence in sequences]
        starts = [0, *accumulate(map(len, parts))]

        def make(index: int) -> Task:
            part = bisect_right(starts, index) - 1
            return parts[part][index - starts[part]]

        def find(task_id: str) -> Task | None:
            return next(filter(None, (part.find(task_id) for part in parts)), None)

        return cls(starts[-1], make, find)

    def _find_in_index(self, task_id: str) -> Task | None:
        index = self._index_of.get(task_id)
        return None if index is None else self._make(index)

    @cached_property
    def _index_of(self) -> dict[str, int]:
        index_of: dict[str, int] = {}
        for index, task in enumerate(self):
            if index_of.setdefault(task.id, index) != index:
                raise DataError(f"Two tasks have the id {task.id!r}. Each needs its own.")
        return index_of

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Task]:
        return map(self._make, range(self._count))

    @overload
    def __getitem__(self, index: int) -> Task: ...
    @overload
    def __getitem__(self, index: slice) -> "Tasks": ...
    def __getitem__(self, index: int | slice) -> "Task | Tasks":
        if isinstance(index, slice):
            chosen = range(self._count)[index]
            return Tasks(len(chosen), lambda position: self._make(chosen[position]))
        if not -self._count <= index < self._count:
            raise IndexError(f"There is no task {index} among {self._count}.")
        return self._make(int(index) % self._count)

    def __repr__(self) -> str:
        return f"<{self._count} tasks>"
