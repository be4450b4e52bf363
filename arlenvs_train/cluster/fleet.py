"""The servers that sample one model, and the ways in which its learner's weights reach them."""

import asyncio
import shutil
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from arlenvs import BackendError
from arlenvs_train.cluster.ranks import ShardedLearner
from arlenvs_train.cluster.remote_sampler import RemoteSampler
from arlenvs_train.cluster.servers import TransformersServer
from arlenvs_train.config.recipe import Recipe
from arlenvs_train.learner.models import context_length

# Ray replaces a dead server, and makes its unfinished calls again.
_REPLACED = {"max_restarts": 10, "max_task_retries": 3, "max_concurrency": 100_000}
_WATCH_SECONDS = 1


class Fleet:
    """It starts its servers at once, and the caller ends them.

    Args:
        recipe: Its `device` is the servers'.
        places: The options of each server's actor.
        learner: Whose weights they sample, or None if those never change.
        scratch: A folder of its own that every node can reach.
        shares_gpus: Whether the servers live on the learner's GPUs.
    """

    def __init__(
        self,
        recipe: Recipe,
        places: Sequence[dict[str, Any]],
        learner: ShardedLearner | None,
        scratch: Path,
        *,
        shares_gpus: bool,
    ) -> None:
        assert recipe.ray
        self.servers = [_server(recipe, place, shares_gpus) for place in places]
        self.sampler = RemoteSampler(self.servers, context_length(recipe))
        self._learner = learner
        self._scratch = scratch
        self._shares_gpus = shares_gpus
        self._gpus_each = None if shares_gpus else recipe.ray.gpus_per_engine
        by_file = recipe.lora or recipe.ray.weights_by_file
        self._is_direct = recipe.device == "cuda" and recipe.sampler == "vllm" and not by_file
        self._has_channel = False
        self._version = 0
        self._publishing = threading.Lock()

    def wait_until_ready(self) -> None:
        """Raises `BackendError` if a server cannot start."""
        _results("start", [server.__ray_ready__.remote() for server in self.servers])

    def sleep(self) -> None:
        """Leave shared GPUs to the learner until the next `publish`."""
        if self._shares_gpus:
            _results("sleep", [server.sleep.remote() for server in self.servers])

    def publish(self, version: int) -> None:
        """Have the servers use the learner's weights, as they are after step `version`."""
        with self._publishing:
            if version == self._version or not self._learner:
                return
            before = self._version
            self._version = version
            if self._is_direct and not any(_results("answer", [server.is_behind.remote() for server in self.servers])):
                _results("pause", [server.pause.remote() for server in self.servers])
                self._learner.call("send_weights", self.servers, self._gpus_each, reconnect=not self._has_channel)
                self._has_channel = True
                _results("resume", [server.resume.remote(version) for server in self.servers])
            else:
                self._send_by_file(self.servers)
            shutil.rmtree(self._scratch / f"weights-{before}", ignore_errors=True)

    async def watch(self, server: Any) -> None:
        """Give a replaced server the current weights."""

        def revive() -> None:
            with self._publishing:
                self._send_by_file([server])

        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            try:
                if await server.is_behind.remote():
                    await asyncio.to_thread(revive)
            except ray.exceptions.ActorUnavailableError:
                continue
            except (ray.exceptions.RayError, BackendError):  # its callers then fail, where they would wait for ever
                with suppress(Exception):
                    ray.kill(server)
                return

    def _send_by_file(self, servers: list[Any]) -> None:
        self._has_channel = False  # where there is one, only a replacement gets a file, and it is not in the channel
        folder = self._scratch / f"weights-{self._version}" if self._learner else None
        if self._learner and folder and not folder.exists():
            self._learner.call("write_weights", folder)
        _results("take new weights", [server.update.remote(folder, self._version) for server in servers])


def _server(recipe: Recipe, place: dict[str, Any], shares_gpus: bool) -> Any:
    actor = ray.remote(**place | _REPLACED)
    if recipe.sampler == "transformers":
        return actor(TransformersServer).remote(recipe)
    from arlenvs_train.cluster.vllm_server import VllmServer

    return actor(VllmServer).remote(recipe, shares_gpus)


def _results(action: str, calls: list[Any]) -> list[Any]:
    try:
        return list(ray.get(calls))
    except ray.exceptions.RayError as error:
        reason = "\n".join(str(error).strip().splitlines()[-3:])
        logs = Path(ray.nodes()[0]["RayletSocketName"]).parents[1] / "logs"
        raise BackendError(
            f"An engine could not {action}:\n{reason}\nWhat it printed is on its node, in {logs}/worker-*."
        ) from None
