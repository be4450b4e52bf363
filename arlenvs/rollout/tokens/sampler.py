"""What a token-level policy stands on: ids in, ids and log-probs out."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

Ids = tuple[int, ...]


class Request(NamedTuple):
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
    token_ids: Ids  # with the token that stopped them
    logprobs: tuple[float, ...]  # at the temperature, before top_p and top_k
    policy_versions: Ids
    finish_reason: str  # "stop" or "length"


class Sampler(ABC):
    context_length: int

    @abstractmethod
    async def sample(self, request: Request) -> Sampled: ...

    def in_play(self) -> AbstractContextManager[None]:
        """Entered for the whole of each episode, so that a sampler can tell when all of them wait for it."""
        return nullcontext()
