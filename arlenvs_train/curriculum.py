"""Choosing tasks by how their groups have fared. A group that is all won or all lost teaches nothing."""

from collections import deque
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arlenvs import Env, Task
from arlenvs.rollout.spec import EnvSpec
from arlenvs_train.sections import Adaptive, Variants

_CANDIDATES = 8  # among which a fresh task is chosen
_MOST_TO_REPLAY = 1024  # of each environment
_MOST_RECORDS = 100_000  # the oldest are forgotten


class AdaptiveCurriculum:
    """Estimates the chance of a mixed group for each environment, each tag and each task, and draws by it.

    A task's estimate starts from those of its tags, and a tag's from its environment's.
    """

    def __init__(self, settings: Adaptive, specs: Sequence[EnvSpec], state: Mapping[str, Any] | None) -> None:
        self._settings = settings
        self._specs = specs
        state = state or {"records": {}, "mixed": [[] for _ in specs]}
        self._records: dict[str, tuple[float, float]] = state["records"]  # mixed groups and all groups, fading
        self._mixed = [deque[str](ids, _MOST_TO_REPLAY) for ids in state["mixed"]]

    def choose_entry(self, weights: NDArray[np.float64], rng: np.random.Generator) -> int:
        """Which environment the next group plays."""
        chances = [self._chance(str(entry), 0.5) for entry in range(len(weights))]
        return _pick(weights * (np.array(chances) + self._settings.floor), rng)

    def choose_task(self, entry: int, rng: np.random.Generator) -> str:
        """The task that has waited longest since a mixed group, or the pick of a few at random."""
        if self._mixed[entry] and rng.random() < self._settings.replay:
            return self._mixed[entry].popleft()
        tasks = self._specs[entry].tasks
        candidates = [tasks[int(index)] for index in rng.integers(len(tasks), size=_CANDIDATES)]
        chances = np.array([self._chance_of_task(entry, task) for task in candidates])
        return candidates[_pick(chances + self._settings.floor, rng)].id

    def observe(self, entry: int, task_id: str, *, is_mixed: bool) -> None:
        """Count one group."""
        task = self._specs[entry].env.choose_task({"task": task_id})
        kept = 1 - 1 / self._settings.window
        for key in (str(entry), *_tag_keys(entry, task), _task_key(entry, task)):
            mixed, groups = self._records.pop(key, (0.0, 0.0))
            self._records[key] = (kept * mixed + is_mixed, kept * groups + 1)
        while len(self._records) > _MOST_RECORDS:
            del self._records[next(iter(self._records))]
        if is_mixed and task_id not in self._mixed[entry]:
            self._mixed[entry].append(task_id)

    def state(self) -> dict[str, Any]:
        """What the constructor takes."""
        return {"records": dict(self._records), "mixed": list(map(list, self._mixed))}

    def _chance_of_task(self, entry: int, task: Task) -> float:
        overall = self._chance(str(entry), 0.5)
        by_tags = [self._chance(key, overall) for key in _tag_keys(entry, task)]
        return self._chance(_task_key(entry, task), fmean(by_tags or [overall]))

    def _chance(self, key: str, prior: float) -> float:
        """The prior counts as one group."""
        mixed, groups = self._records.get(key, (0.0, 0.0))
        return (mixed + prior) / (groups + 1)


def _tag_keys(entry: int, task: Task) -> list[str]:
    return [f"{entry} tag {name}={value}" for name, value in task.tags.items()]


def _task_key(entry: int, task: Task) -> str:
    return f"{entry} task {task.id}"


def _pick(odds: NDArray[np.float64], rng: np.random.Generator) -> int:
    return int(rng.choice(len(odds), p=odds / odds.sum()))


class Trial(NamedTuple):
    """A task that is too easy or too hard, or the variant that is to be tried in its place."""

    listed_id: str
    task_id: str
    success: float  # of the former


class VariantTrials:
    """RLAnything's rule. A variant replaces its parent if it moves success the right way, and into the band.

    Args:
        settings: They hold the band.
        specs: Those whose environment has no variants are left alone.
        most_waiting: How many tasks of an environment may wait for a trial. The oldest make room.
        state: What `state` gave.
    """

    def __init__(
        self, settings: Variants, specs: Sequence[EnvSpec], most_waiting: int, state: Mapping[str, Any] | None
    ) -> None:
        self._low, self._high = settings.band
        self._specs = specs
        state = state or {"waiting": [[] for _ in specs], "replaced": [{} for _ in specs]}
        self._waiting = [deque((Trial(*trial) for trial in own), most_waiting) for own in state["waiting"]]
        self._replaced: list[dict[str, str]] = state["replaced"]  # by the id of the listed task

    def standing_for(self, entry: int, listed_id: str) -> str:
        """The accepted variant of a listed task, or else that task."""
        return self._replaced[entry].get(listed_id, listed_id)

    def propose(self, entry: int, *, seed: int) -> Trial | None:
        """A variant of the latest task that waits for one and has one."""
        env = self._specs[entry].env
        while self._waiting[entry]:
            parent = self._waiting[entry].pop()
            task = env.choose_task({"task": parent.task_id})
            if variant := env.vary_task(task, harder=parent.success >= self._high, seed=seed):
                return parent._replace(task_id=variant.id)
        return None

    def observe(self, entry: int, listed_id: str, task_id: str, success: float, parent_success: float | None) -> bool:
        """Returns False for a variant that has failed its trial."""
        if parent_success is None:
            if offers_variants(self._specs[entry].env) and not self._low < success < self._high:
                self._waiting[entry].append(Trial(listed_id, task_id, success))
            return True
        if parent_success >= self._high:
            is_accepted = self._low <= success < parent_success
        else:
            is_accepted = parent_success < success <= self._high
        if is_accepted:
            self._replaced[entry][listed_id] = task_id
        return is_accepted

    def state(self) -> dict[str, Any]:
        """What the constructor takes."""
        return {"waiting": list(map(list, self._waiting)), "replaced": list(map(dict, self._replaced))}


def offers_variants(env: Env[Any]) -> bool:
    """Whether it has a `vary_task` of its own."""
    return type(env).vary_task is not Env.vary_task
