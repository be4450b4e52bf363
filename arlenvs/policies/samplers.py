"""What a token-level policy stands on: ids in, ids and log-probs out."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

Ids = tuple[int, ...]
# An episode that ends is replaced a few passes of the event loop later. Its successor belongs to the next batch.
_SETTLING_PASSES = 8
# ARPO measures entropy over this many of the likeliest candidates, at this many of a reply's first tokens.
ENTROPY_CANDIDATES = 10
ENTROPY_TOKENS = 20


class Request(NamedTuple):
    """A prompt, and how its reply is to be drawn."""

    prompt_ids: Ids
    max_tokens: int
    seed: int = 0
    episode: int = 0  # the same for all turns of one
    temperature: float = 1.0  # 0 is greedy
    top_p: float = 1.0
    top_k: int = -1  # below 1 is all
    stop: tuple[str, ...] = ()
    images: tuple[str, ...] = ()  # data URLs, whose marks are among the ids


class Sampled(NamedTuple):
    """A reply as it was drawn. The first three fields have an item for each token."""

    token_ids: Ids  # with the token that stopped them
    logprobs: tuple[float, ...]  # at the temperature, before top_p and top_k
    policy_versions: Ids
    finish_reason: str  # "stop" or "length"


class Measured(Sampled):
    """A reply with the entropy at each of its first tokens. That is no field, so it unpacks as any `Sampled`."""

    entropies: tuple[float, ...] = ()  # from 0 to 1, in units of the most that the vocabulary allows

    @classmethod
    def of(cls, sampled: Sampled, entropies: Sequence[float]) -> Sampled:
        """`sampled` itself, if there are no `entropies`."""
        if not entropies:
            return sampled
        measured = cls(*sampled)
        measured.entropies = tuple(entropies[: min(ENTROPY_TOKENS, len(sampled.token_ids))])
        return measured


class Sampler(ABC):
    """An inference engine. `context_length` is the most tokens that a prompt and its reply may have together."""

    context_length: int

    @abstractmethod
    async def sample(self, request: Request) -> Sampled:
        """Draw one reply. Many calls may wait at once."""

    def in_play(self) -> AbstractContextManager[None]:
        """Entered for the whole of each episode, so that a sampler can tell when all of them wait for it."""
        return nullcontext()


class BatchSampler(Sampler):
    """Forms a batch when every live episode waits, in an order that timing cannot change. So a run on a CPU repeats."""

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
            batch = sorted(self._waiting, key=lambda waiting: waiting[0])
            self._waiting = []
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


class TokenRow(NamedTuple):
    """The first four are equally long. Where `mask` is 0, the log-prob is 0 and the version -1."""

    ids: Ids
    mask: Ids  # 1 on the tokens that the policy sampled
    logprobs: tuple[float, ...]
    policy_versions: Ids
    turns: range = range(1)  # of the episode
    images: tuple[str, ...] = ()  # data URLs
