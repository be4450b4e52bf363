"""Finding each rank and each engine its GPUs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from arlenvs import OptionError
from arlenvs._support.cluster import places
from arlenvs_train.config.recipe import Common, Recipe

_PLACEMENT_SECONDS = 30


class Placement:
    """The options of each actor. They reserve no cores, so that a small machine can hold them all."""

    def __init__(self, settings: Common) -> None:
        assert settings.ray
        engines = settings.ray.engines if isinstance(settings, Recipe) else 0
        has_judge = isinstance(settings, Recipe) and bool(settings.judge and settings.judge.is_local)
        self._cluster = settings.ray
        have = int(ray.cluster_resources().get("GPU", 0))
        self.on_gpus = settings.device.startswith("cuda") if settings.device else have > 0
        self.shares_gpus = self.on_gpus and self._cluster.share_gpus and engines > 0
        self._ranks = self._cluster.ranks
        own = [self._cluster.gpus_per_engine] * ((0 if self.shares_gpus else engines) + has_judge)
        self._bundles = [{"GPU": float(count)} for count in [1] * self._ranks + own] if self.on_gpus else []
        if (needed := sum(bundle["GPU"] for bundle in self._bundles)) > have:
            raise OptionError(
                f"This placement needs {needed:.0f} GPUs, and Ray has {have}. Lower ray.ranks or ray.engines."
                + " A judge's engine has GPUs of its own." * has_judge
            )
        self._group: Any = None
        self._places = places()

    @contextmanager
    def reserved(self) -> Iterator[None]:
        self._group = ray.util.placement_group(self._bundles) if self._bundles else None
        try:
            if self._group and not self._group.wait(_PLACEMENT_SECONDS):
                raise OptionError("Ray cannot place the GPUs: they are in use, or no node has ray.gpus_per_engine.")
            yield
        finally:
            if self._group:
                ray.util.remove_placement_group(self._group)

    def rank(self, number: int) -> dict[str, Any]:
        return self._in_bundle(number)

    def engine(self, number: int) -> dict[str, Any]:
        return self._in_bundle(number if self.shares_gpus else self._ranks + number)

    def judge(self) -> dict[str, Any]:
        return self._in_bundle(len(self._bundles) - 1)

    def _in_bundle(self, index: int) -> dict[str, Any]:
        if not self._group:
            return next(self._places)
        gpus = self._bundles[index]["GPU"] / (2 if self.shares_gpus and index < self._ranks else 1)
        return {
            "num_cpus": 0,
            "num_gpus": gpus,
            "scheduling_strategy": PlacementGroupSchedulingStrategy(self._group, index),
        }
