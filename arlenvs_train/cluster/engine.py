"""The `Engine` on Ray."""

import asyncio
import shutil
import threading
from collections.abc import Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import ray

from arlenvs import BackendError, DataError, FatalBackendError, OptionError
from arlenvs.rollout.tokens import ChatTokenizer
from arlenvs_train.cluster.placement import Placement, connected
from arlenvs_train.cluster.ranks import RankGroup
from arlenvs_train.cluster.servers import TransformersServer
from arlenvs_train.cluster.workers import RemoteSampler, Worker
from arlenvs_train.engine import Engine
from arlenvs_train.preflight import context_length
from arlenvs_train.recipe import Learning, Recipe
from arlenvs_train.rollouts import Environments, Order, Played
from arlenvs_train.stream import Stream

T = TypeVar("T")

# Ray replaces a dead server or worker, and makes its unfinished calls again. A worker's call is a whole group.
_REPLACED = {"max_restarts": 10, "max_task_retries": 3, "max_concurrency": 100_000}
_WATCH_SECONDS = 1


@contextmanager
def ranks_on_ray(
    settings: Learning, folder: Path, engines: int = 0, **more: Any
) -> Iterator[tuple[RankGroup, Placement, Path]]:
    """Also gives a scratch folder that every node can reach."""
    assert settings.ray
    scratch = folder.absolute() / ".scratch"
    with ExitStack() as opened:
        scratch.mkdir(exist_ok=True)
        opened.callback(shutil.rmtree, scratch, ignore_errors=True)
        opened.enter_context(connected(settings.ray))
        placement = Placement(settings, engines)
        opened.enter_context(placement.reserved())
        learner = RankGroup(settings, placement, scratch, **more)
        for rank in learner.ranks:
            opened.callback(ray.kill, rank)
        yield learner, placement, scratch


class OnRay(Engine):
    learner: RankGroup

    def __init__(
        self, recipe: Recipe, tokenizer: ChatTokenizer, environments: Environments, folder: Path, opened: ExitStack
    ) -> None:
        super().__init__(recipe, tokenizer, environments)
        assert recipe.ray
        scoring = {"temperature": recipe.temperature, "keeps_start": True}
        self.learner, self._placement, self._scratch = opened.enter_context(
            ranks_on_ray(recipe, folder, recipe.ray.engines, **scoring)
        )
        if self._placement.shares_gpus:  # vLLM measures the free memory, so the learner takes its own first
            self.learner.call("__ray_ready__")
        self.servers = [self._server(number) for number in range(recipe.ray.engines)]
        worker = ray.remote(**_REPLACED)(Worker)
        self.workers = [
            worker.options(**self._placement.anywhere()).remote(recipe, Path.cwd()) for _ in range(recipe.ray.workers)
        ]
        for actor in (*self.servers, *self.workers):
            opened.callback(ray.kill, actor)
        self.learner.call("__ray_ready__")
        _results("start", [actor.__ray_ready__.remote() for actor in (*self.servers, *self.workers)])
        self.sampler = RemoteSampler(self.servers, context_length(recipe))
        self._is_direct = (
            self._placement.on_gpus and recipe.sampler == "vllm" and not (recipe.lora or recipe.ray.weights_by_file)
        )
        self._gpus_each = None if self._placement.shares_gpus else recipe.ray.gpus_per_engine
        self._version, self._publishing = 0, threading.Lock()
        self._in_play = [0] * len(self.servers)
        self._stream = Stream(self._play_group, environments.next_order, recipe.staleness, recipe.steps)
        # Groups go on while the learner works, so they have an event loop of their own.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        opened.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        opened.callback(lambda: self._wait(self._stream.close()))
        for server in self.servers:
            opened.callback(asyncio.run_coroutine_threadsafe(self._watch(server), self._loop).cancel)

    def play(self, count: int, drawn: list[int], step: int) -> list[Played]:
        return self._wait(self._stream.take(count, drawn, step))

    def rest(self) -> None:
        if self._placement.shares_gpus:
            _results("sleep", [server.sleep.remote() for server in self.servers])

    def publish(self, version: int) -> None:
        with self._publishing:
            if version == self._version:
                return
            before, self._version = self._version, version
            if self._is_direct and any(_results("answer", [server.is_behind.remote() for server in self.servers])):
                self._is_direct = False  # a replacement has no channel
            if self._is_direct:
                _results("pause", [server.pause.remote() for server in self.servers])
                self.learner.call("send_weights", self.servers, self._gpus_each)
                _results("resume", [server.resume.remote(version) for server in self.servers])
            else:
                self._send_by_file(self.servers)
            shutil.rmtree(self._scratch / f"weights-{before}", ignore_errors=True)

    def _send_by_file(self, servers: list[Any]) -> None:
        folder = self._scratch / f"weights-{self._version}"
        if not folder.exists():
            self.learner.call("write_weights", folder)
        _results("take new weights", [server.update.remote(folder, self._version) for server in servers])

    def _server(self, number: int) -> Any:
        placed = self.recipe.model_copy(update={"device": "cuda" if self._placement.on_gpus else "cpu"})
        options = self._placement.engine(number) | _REPLACED
        if self.recipe.sampler == "transformers":
            return ray.remote(**options)(TransformersServer).remote(placed)
        from arlenvs_train.cluster.vllm_server import VllmServer

        return ray.remote(**options)(VllmServer).remote(placed, self._placement.shares_gpus)

    async def _play_group(self, order: Order) -> Played:
        server = self._in_play.index(min(self._in_play))
        self._in_play[server] += 1
        try:
            return await self.workers[order.number % len(self.workers)].play.remote(order, self.servers[server])  # type: ignore[no-any-return]
        except (FatalBackendError, OptionError, DataError) as error:
            raise getattr(error, "cause", error) from None
        except ray.exceptions.RayActorError as error:
            return Played(order, [], [f"A rollout worker died again and again: {str(error).splitlines()[-1]}"])
        finally:
            self._in_play[server] -= 1

    async def _watch(self, server: Any) -> None:
        """Give a replaced server the current weights."""

        def revive() -> None:
            with self._publishing:
                self._is_direct = False  # its predecessor's channel is gone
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

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


def _results(action: str, calls: list[Any]) -> list[Any]:
    try:
        return list(ray.get(calls))
    except ray.exceptions.RayError as error:
        reason = "\n".join(str(error).strip().splitlines()[-3:])
        raise BackendError(f"An engine or a rollout worker could not {action}:\n{reason}") from None
