"""A sampler that works in whole batches, so that a run on a CPU repeats exactly."""

import asyncio
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from arlenvs.rollout.tokens.sampler import Request, Sampled, Sampler

# An episode that ends is replaced a few passes of the event loop later. Its successor belongs to the next batch.
_SETTLING_PASSES = 8


class BatchSampler(Sampler):
    """Forms a batch when every live episode waits, in an order that timing cannot change."""

    def __init__(self, *, on_thread: bool = True) -> None:
        self._live = 0
        self._waiting: list[tuple[Request, asyncio.Future[Sampled]]] = []
        self._driver: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="arlenvs-sampler") if on_thread else None

    @abstractmethod
    def sample_batch(self, requests: Sequence[Request]) -> list[Sampled]: ...

    @contextmanager
    def in_play(self) -> Iterator[None]:
        self._live += 1
        try:
            yield
        finally:
            self._live -= 1
            self._wake()

    async def sample(self, request: Request) -> Sampled:
        waiting = request, asyncio.get_running_loop().create_future()
        self._waiting.append(waiting)
        self._wake()
        try:
            return await waiting[1]  # type: ignore[no-any-return]
        except asyncio.CancelledError:
            self._waiting = [other for other in self._waiting if other is not waiting]
            raise

    def _all_wait(self) -> bool:
        return len(self._waiting) >= max(self._live, 1)

    def _wake(self) -> None:
        if self._all_wait() and (self._driver is None or self._driver.done()):
            self._driver = asyncio.create_task(self._drive())

    async def _drive(self) -> None:
        while True:
            for _ in range(_SETTLING_PASSES):
                await asyncio.sleep(0)
            if not self._all_wait():
                return
            batch, self._waiting = sorted(self._waiting, key=lambda waiting: waiting[0]), []
            work = partial(self.sample_batch, [request for request, _ in batch])
            try:
                results = await asyncio.wrap_future(self._thread.submit(work)) if self._thread else work()
                for (_, future), sampled in zip(batch, results, strict=True):
                    if not future.done():
                        future.set_result(sampled)
            except Exception as error:
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
