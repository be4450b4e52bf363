"""Reading a set of tasks, whose kind is known by its columns."""

import json
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from arlenvs._support.files import dumps
from arlenvs._support.hashing import fingerprint
from arlenvs._support.threads import shared
from arlenvs.core.types import Task
from arlenvs.datasets.columns import split_files, table_names
from arlenvs.datasets.files import stamp
from arlenvs.datasets.tables import read_rows
from arlenvs.envs.code.benchmarks import InjectedBug, R2eGym, SweBench, SweSmith
from arlenvs.envs.code.contests import LiveCodeBench
from arlenvs.envs.code.harbor import Harbor, harbor_rows
from arlenvs.envs.code.problem import Problem, Row, Setup
from arlenvs.envs.code.programs import HumanEval, HumanEvalFix, Mbpp
from arlenvs.envs.code.repair import Repair
from arlenvs.errors import DataError

SOURCE_SUFFIX = ".source.tar.gz"

# A kind comes before any whose columns are among its own.
_KINDS: tuple[type[Problem], ...] = (
    InjectedBug,
    SweSmith,
    SweBench,
    R2eGym,
    HumanEvalFix,
    HumanEval,
    Mbpp,
    LiveCodeBench,
)
_COLUMNS = {column for kind in _KINDS for column in kind.columns}


class Stored(NamedTuple):
    """A task's row. It is compressed, since a whole set's can take gigabytes."""

    kind: type[Problem]
    packed: bytes
    where: str
    folder: Path

    def problem(self, setup: Setup) -> Problem:
        return self.kind(Row(json.loads(zlib.decompress(self.packed)), self.where, self.folder), setup)


class TaskSet(NamedTuple):
    splits: dict[str, list[Task]]  # `all` is one of them
    skipped: Counter[str]
    fingerprint: str


def read_tasks(path: Path, encoding: str | None = None) -> TaskSet:
    """The tasks of a table, of a folder of tables, or of Harbor's folders.

    Raises:
        DataError: A row is of no known kind or is unsound. The message names its line.
    """
    return _read_tasks(path, encoding, stamp(path))


def task_of(kind: type[Problem], row: Row) -> Task:
    if not kind.id_of(row):
        raise DataError(f"{row.where}: {kind.columns[0]} is empty.")
    packed = zlib.compress(dumps(dict(sorted(row.values.items()))).encode(), 1)
    return Task(kind.id_of(row), kind.tags_of(row), Stored(kind, packed, row.where, row.folder))


@shared(keep=8)
def _read_tasks(path: Path, encoding: str | None, version: int) -> TaskSet:
    splits: dict[str, list[Task]] = {}
    known: dict[str, Task] = {}
    skipped: Counter[str] = Counter()
    for kind, row, split in _rows(path, encoding):
        task = task_of(kind, row)
        if issubclass(kind, Repair) and "problem_statement" in row.values and not row.text("problem_statement").strip():
            skipped["a row with no problem statement"] += 1
            continue
        if earlier := known.get(task.id):
            if earlier.data.packed != task.data.packed:
                raise DataError(f"{row.where} has the id {task.id!r}, as {earlier.data.where} has. Each needs its own.")
            skipped["a repeated row"] += 1
            continue
        known[task.id] = task
        if split := split or kind.split_of(row):
            splits.setdefault(split, []).append(task)
    contents = (zlib.decompress(task.data.packed) for task in known.values())
    return TaskSet(splits | {"all": list(known.values())}, skipped, fingerprint(contents))


def _rows(path: Path, encoding: str | None) -> Iterator[tuple[type[Problem], Row, str | None]]:
    if folders := list(harbor_rows(path)):
        yield from ((Harbor, row, None) for row in folders)
        return
    names = [name for name in table_names(path) if not name.endswith(SOURCE_SUFFIX)]
    files = split_files(path, names)
    for file in files["all"]:
        split = next((split for split, members in files.items() if split != "all" and file in members), None)
        for read in read_rows(file, _COLUMNS, encoding):
            row = Row(read.values, read.where, file.parent)
            yield _kind_of(row), row, split


def _kind_of(row: Row) -> type[Problem]:
    present = {column for column, value in row.values.items() if value is not None}

    def missing(kind: type[Problem]) -> list[Any]:
        return [column for column in kind.columns if column not in present]

    # Of kinds that lack equally much, the first is taken if the row is whole, and otherwise the more common one.
    nearest = min(_KINDS, key=lambda kind: (len(missing(kind)), bool(missing(kind)) and kind is not SweBench))
    if lacks := missing(nearest):
        raise DataError(
            f"{row.where} is not a task of a kind that Code knows. It is nearest to a row of {nearest.__name__}, but "
            f"lacks {', '.join(lacks)}. Its columns are: {', '.join(row.values)}."
        )
    return nearest
