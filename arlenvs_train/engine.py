"""A learner and a sampler, placed on hardware. The loop sees only `Engine`."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from arlenvs.rollout.tokens import ChatTokenizer, Sampler, TokenPolicy
from arlenvs.rollout.tokens.hf import TransformersSampler
from arlenvs_train.learner import Learner, TorchLearner
from arlenvs_train.recipe import Recipe
from arlenvs_train.rollouts import Environments, Played

T = TypeVar("T")

_DEFAULT_MAX_TOKENS = 512


class Engine(ABC):
    learner: Learner
    sampler: Sampler

    def __init__(self, recipe: Recipe, tokenizer: ChatTokenizer, environments: Environments) -> None:
        self.recipe, self.tokenizer, self.environments = recipe, tokenizer, environments
        limits = (pool.chat.sampling.get("max_tokens", _DEFAULT_MAX_TOKENS) for pool in environments.pools)
        self.max_tokens: int = recipe.max_tokens or max(limits)

    @abstractmethod
    def publish(self, version: int) -> None:
        """Have the sampler use the learner's weights, as they are after step `version`."""

    def rest(self) -> None:  # noqa: B027
        """Leave the hardware to the learner until the next `publish`."""

    @abstractmethod
    def play(self, count: int, drawn: list[int], step: int) -> list[Played]:
        """So many more groups. `drawn` is as for `Environments.next_order`."""


class OneProcess(Engine):
    """The sampler shares the learner's model."""

    def __init__(self, recipe: Recipe, tokenizer: ChatTokenizer, environments: Environments) -> None:
        super().__init__(recipe, tokenizer, environments)
        self.learner = learner = TorchLearner(recipe, tokenizer, temperature=recipe.temperature, keeps_start=True)
        limits: dict[str, Any] = {"batch_tokens": recipe.sample_batch_tokens, "context_length": recipe.context_length}
        self.sampler = self._sampler = TransformersSampler(
            learner.model, tokenizer, autocast=learner.autocast, **limits
        )

    def publish(self, version: int) -> None:
        self._sampler.version = version

    def play(self, count: int, drawn: list[int], step: int) -> list[Played]:
        orders = [self.environments.next_order(drawn, step) for _ in range(count)]
        return run_async(self.environments.play_all(orders, training_policy(self.recipe, self.sampler, self.tokenizer)))


def training_policy(recipe: Recipe, sampler: Sampler, tokenizer: ChatTokenizer) -> TokenPolicy:
    """It samples the very distribution that the learner scores, whatever the protocol truncates for validation."""
    return TokenPolicy(
        sampler, tokenizer, temperature=recipe.temperature, top_p=1, top_k=-1, max_tokens=recipe.max_tokens
    )


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, in a notebook too."""
    if asyncio._get_running_loop() is None:
        return asyncio.run(work)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()
