"""Which tasks a run plays."""

from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from arlenvs.core.errors import OptionError, unknown
from arlenvs.core.tasks import Task
from arlenvs.runs.statistics import Keys
from arlenvs.runs.task_file import TaskFile

# Runs on disk depend on this order. NumPy never changes the stream of `RandomState`.
_SEED = 0

TagSet = tuple[tuple[str, str], ...]


class Selection(NamedTuple):
    where: Mapping[str, Sequence[str]]
    limit: int | None
    task_file: TaskFile | None


def select(
    tasks: Sequence[Task], where: Mapping[str, Sequence[str]], limit: int | None, listed: Sequence[int] | None = None
) -> Keys:
    """The indices of the first `limit` tasks that match `where`, in one fixed, seeded order.

    The order opens with enough tasks to show every tag value, and then keeps to their proportions.
    Where a task file has `listed` tasks, only they count, in its order.
    """
    groups: defaultdict[TagSet, array[int]] = defaultdict(lambda: array("q"))
    for index, task in enumerate(tasks):
        if not where or all(str(task.tags.get(tag)) in values for tag, values in where.items()):
            groups[_tag_set(task) if task.tags else ()].append(index)
    if where:
        _check_where(tasks, where, matched=bool(groups))
    if listed is not None:
        kept = np.array(listed)[np.isin(listed, np.concatenate(list(groups.values())))]
        if not len(kept):
            raise OptionError(f"No task of the task file has these tags: {dict(where)}.")
        return kept[:limit]
    rng = np.random.RandomState(_SEED)
    indices, places = [], []
    shown: set[tuple[str, str]] = set()
    grouped = list(groups.items())
    for tags, members in (grouped[at] for at in rng.permutation(len(grouped))):
        place = (np.arange(len(members)) + rng.random_sample()) / len(members)
        if not shown.issuperset(tags):
            shown.update(tags)
            place[0] -= 1
        indices.append(rng.permutation(members))
        places.append(place)
    return np.concatenate(indices)[np.argsort(np.concatenate(places), kind="stable")[:limit]]


def _tag_set(task: Task) -> TagSet:
    return tuple(sorted((tag, str(value)) for tag, value in task.tags.items() if tag != "cluster"))


def _check_where(tasks: Sequence[Task], where: Mapping[str, Sequence[str]], matched: bool) -> None:
    known: dict[str, set[str]] = {}
    for task in tasks:
        for tag, value in task.tags.items():
            known.setdefault(tag, set()).add(str(value))
    for tag, values in where.items():
        if tag not in known:
            raise OptionError(
                unknown("tag", tag, sorted(known)) if known else f"Unknown tag {tag!r}: these tasks have no tags."
            )
        for value in set(values) - known[tag]:
            raise OptionError(unknown(tag, value, sorted(known[tag])[:50]))
    if not matched:
        raise OptionError(f"No task has all of these tags together: {dict(where)}.")
