"""Starting or joining Ray, and finding each actor its place."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from arlenvs import OptionError
from arlenvs_train.recipe import Cluster, Shared

_QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "TQDM_DISABLE": "1"}
_LOOPBACK = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
_PLACEMENT_SECONDS = 30


@contextmanager
def connected(cluster: Cluster) -> Iterator[None]:
    """Ray ends with this, and its actors with it, unless the caller had started it."""
    if ray.is_initialized():
        yield
        return
    variables = _QUIET | {"VLLM_LOGGING_LEVEL": os.environ.get("VLLM_LOGGING_LEVEL", "WARNING")}
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    with tempfile.TemporaryDirectory() as home:
        try:
            if cluster.address:
                _join(cluster.address, variables, options)
            else:
                _start(Path(home), variables, options)
            yield
        finally:
            ray.shutdown()


def _join(address: str, variables: dict[str, str], options: dict[str, Any]) -> None:
    try:
        ray.init(address, runtime_env={"env_vars": variables}, **options)
    except (ConnectionError, ValueError) as error:
        raise OptionError(f"Cannot join Ray at ray.address={address}: {str(error).splitlines()[0]}") from None


def _start(home: Path, variables: dict[str, str], options: dict[str, Any]) -> None:
    """Ray asks cloud metadata even with statistics off, unless its home has this file. Actors keep the real home."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    own = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_process_group_cleanup_enabled": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    runtime = {"env_vars": variables | _LOOPBACK | {"HOME": str(Path.home())}}
    own |= {"HOME": str(home), "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local"))}
    if "RAY_AUTH_TOKEN_PATH" not in os.environ:  # Ray would put one in that home, where no actor finds it
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    ray_constants.ENABLE_RAY_CLUSTER = False  # or it finds its own address with a socket to a public one
    with patch.dict(os.environ, own):
        ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", runtime_env=runtime, **options)


class Placement:
    """The options of each actor. They reserve no cores, so that a small machine can hold them all."""

    def __init__(self, settings: Shared, engines: int) -> None:
        assert settings.ray
        self._cluster, have = settings.ray, int(ray.cluster_resources().get("GPU", 0))
        self.on_gpus = settings.device.startswith("cuda") if settings.device else have > 0
        self.shares_gpus = self.on_gpus and self._cluster.share_gpus and engines > 0
        self._ranks = self._cluster.ranks
        own = [] if self.shares_gpus else [self._cluster.gpus_per_engine] * engines
        self._bundles = [{"GPU": float(count)} for count in [1] * self._ranks + own] if self.on_gpus else []
        if (needed := sum(bundle["GPU"] for bundle in self._bundles)) > have:
            raise OptionError(
                f"This placement needs {needed:.0f} GPUs, and Ray has {have}. Lower ray.ranks or ray.engines."
            )
        self._group: Any = None
        alive = [node for node in ray.nodes() if node["Alive"]]
        self._nodes = cycle(node["NodeID"] for node in [n for n in alive if n["Resources"].get("CPU")] or alive)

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

    def anywhere(self) -> dict[str, Any]:
        """On each node in turn. It reserves a byte, as Ray puts an actor that reserves nothing on a random node."""
        strategy = NodeAffinitySchedulingStrategy(next(self._nodes), soft=True)
        return {"num_cpus": 0, "memory": 1, "scheduling_strategy": strategy}

    def _in_bundle(self, index: int) -> dict[str, Any]:
        if not self._group:
            return self.anywhere()
        gpus = self._bundles[index]["GPU"] / (2 if self.shares_gpus else 1)
        return {
            "num_cpus": 0,
            "num_gpus": gpus,
            "scheduling_strategy": PlacementGroupSchedulingStrategy(self._group, index),
        }
