"""The recipe's environments as specs, and the source of the tasks that its groups play."""

import copy
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arlenvs.rewards import parse
from arlenvs.rollout.spec import EnvSpec, Job
from arlenvs.rollout.tree import Tree
from arlenvs_train.config.recipe import EnvEntry, Recipe
from arlenvs_train.curriculum import AdaptiveCurriculum, VariantTrials


class GroupTask(NamedTuple):
    """The task of one group, and where that group stands in the run."""

    entry: int  # of the recipe's environments
    task_id: str
    step: int  # at which it was drawn
    number: int  # among all the groups of the run
    listed_id: str = ""  # of the task in the environment's list, of which it may be a variant
    parent_success: float | None = None  # if it is a variant on trial, that of the task which it may replace


def spec_of(recipe: Recipe, entry: EnvEntry, name: str, **more: Any) -> EnvSpec:
    """One of the recipe's environments, with its own protocol and token limit. `more` goes to `EnvSpec.of`."""
    spec = EnvSpec.of(name, protocol=recipe.protocol_of(entry), chat_options=entry.chat, **more)
    limit = None if recipe.shared_max_tokens else entry.max_tokens or recipe.max_tokens
    return spec.with_max_tokens(limit) if limit else spec


def training_specs(recipe: Recipe) -> list[EnvSpec]:
    """A spec for each of the recipe's environments, with its own rewards or else the recipe's."""
    shared = parse(recipe.rewards)
    return [
        spec_of(
            recipe,
            entry,
            entry.name,
            task_file=entry.task_file,
            options=entry.all_options,
            rewards=shared if entry.rewards is None else parse(entry.rewards),
        )
        for entry in recipe.env
    ]


class TaskSource:
    """Gives each group its task, and hears how the group fared.

    Without a curriculum it goes through each environment's tasks in shuffled passes, and mixes the environments by
    their weights.

    Args:
        recipe: Its `curriculum` and `variants` choose the rules.
        specs: Those of its environments.
        drawn: How many tasks of each environment have been given, as a checkpoint holds it.
        state: What `state` gave at that checkpoint.
    """

    def __init__(
        self,
        recipe: Recipe,
        specs: Sequence[EnvSpec],
        drawn: Sequence[int] = (),
        state: Mapping[str, Any] | None = None,
    ) -> None:
        self._recipe = recipe
        self._specs = specs
        self._drawn = np.array(drawn or [0] * len(specs))
        stored = copy.deepcopy(state or {})
        self._curriculum = recipe.adaptive and AdaptiveCurriculum(recipe.adaptive, specs, stored.get("adaptive"))
        self._trials = recipe.variants and VariantTrials(recipe.variants, specs, recipe.groups, stored.get("variants"))

    def draw(self, step: int) -> GroupTask:
        """The next task. At most every second one of an environment is a variant on trial."""
        number = int(self._drawn.sum())
        weights = np.array([entry.weight for entry in self._recipe.env])
        rng = np.random.default_rng([self._recipe.seed, step, number])
        if self._curriculum:
            entry = self._curriculum.choose_entry(weights, rng)
        else:  # whichever is furthest behind its share
            entry = int(np.argmin((self._drawn + 0.5) / weights))
        place = int(self._drawn[entry])
        self._drawn[entry] += 1
        if self._trials and place % 2 and (trial := self._trials.propose(entry, seed=int(rng.integers(2**32)))):
            return GroupTask(entry, trial.task_id, step, number, trial.listed_id, trial.success)
        listed_id = self._curriculum.choose_task(entry, rng) if self._curriculum else self._in_passes(entry, place)
        task_id = self._trials.standing_for(entry, listed_id) if self._trials else listed_id
        return GroupTask(entry, task_id, step, number, listed_id)

    def observe(self, task: GroupTask, success: float) -> bool:
        """Take in the share of a group that won. Returns False for a variant that failed its trial."""
        is_kept = True
        if self._trials:
            is_kept = self._trials.observe(task.entry, task.listed_id, task.task_id, success, task.parent_success)
        if self._curriculum:
            self._curriculum.observe(task.entry, task.listed_id, is_mixed=is_kept and 0 < success < 1)
        return is_kept

    def state(self) -> dict[str, Any]:
        """What it has learnt from `observe`, as JSON that later calls leave alone."""
        parts = {"adaptive": self._curriculum, "variants": self._trials}
        return {name: part.state() for name, part in parts.items() if part}

    def jobs(self, task: GroupTask) -> list[Job]:
        """The episodes of a group. Sample numbers run on through the run, so no two episodes share a seed."""
        size = self._recipe.group_size
        first = Job(self._specs[task.entry], task.task_id, task.number * size, self._recipe.seed, task.step, score=True)
        if branching := self._recipe.branching:
            tree = Tree(size, branching.roots or size // 2, **branching.model_dump(exclude={"roots"}))
            return [first._replace(tree=tree)]
        return [first._replace(sample=first.sample + member) for member in range(size)]

    def _in_passes(self, entry: int, place: int) -> str:
        tasks = self._specs[entry].tasks
        epoch, at = divmod(place, len(tasks))
        return tasks[int(_shuffled(len(tasks), self._recipe.seed, entry, epoch)[at])].id


@lru_cache(16)
def _shuffled(size: int, *seeds: int) -> NDArray[np.int64]:
    return np.random.default_rng(seeds).permutation(size)
