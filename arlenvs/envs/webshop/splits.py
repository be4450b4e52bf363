"""Which goals each split holds."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from arlenvs.core.tasks import Task, Tasks
from arlenvs.envs.webshop.shop import World

_INDEX_RANGES = {"train": (1500, None), "validation": (500, 1500), "test": (0, 500), "all": (0, None)}
# A hash of its asin puts each product in one of ten lots.
_LOT_RANGES = {"train": (2, 10), "validation": (1, 2), "test": (0, 1), "all": (0, 10)}

SPLITS = tuple(_INDEX_RANGES)


class Split:
    def __init__(self, world: World, name: str, by_product: bool, winnable_only: bool, prefix: str) -> None:
        self._world, self._prefix = world, prefix
        if by_product:
            lots, (first, end) = world.shop.lots[world.product_of], _LOT_RANGES[name]
            indices = np.flatnonzero((first <= lots) & (lots < end))
        else:
            indices = np.arange(len(world))[slice(*_INDEX_RANGES[name])]
        self._indices = indices[world.winnable[indices]] if winnable_only else indices
        self.unwinnable_left_out = len(indices) - len(self._indices)
        self.tasks = Tasks(len(self._indices), self._task, self._find)

    def draw(self, fraction: float) -> Task:
        """The task at `fraction` of the way through the goals' weights."""
        return self._task(
            min(int(self._cumulative.searchsorted(fraction * self._cumulative[-1], "right")), len(self.tasks) - 1)
        )

    @cached_property
    def _cumulative(self) -> NDArray[np.float64]:
        return np.cumsum(self._world.weights[self._indices])

    def _task(self, position: int) -> Task:
        index, shop = int(self._indices[position]), self._world.shop
        product = self._world.product_of[index]
        tags = {
            "category": shop.facts["categories"][shop.categories[product]],
            "winnable": "true" if self._world.winnable[index] else "false",
            "cluster": str(product),  # its row: tags are public, and its asin is the answer
        }
        return Task(f"{self._prefix}{index}", tags, index)

    def _find(self, task_id: str) -> Task | None:
        number = task_id.removeprefix(self._prefix)
        if not (number.isdecimal() and len(number) < 19):
            return None
        position = int(self._indices.searchsorted(int(number)))
        task = self._task(position) if position < len(self._indices) else None
        return task if task and task.id == task_id else None
