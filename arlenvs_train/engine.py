"""A learner, a sampler and rollout workers, placed on hardware. The loop sees only `Engine`."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence

from arlenvs import Policy
from arlenvs._support.threads import run_to_end
from arlenvs.rollout.executor import Assignment, Executor, Workers
from arlenvs.rollout.spec import EnvSpec
from arlenvs.rollout.tokens import ChatTokenizer, Sampler, TokenPolicy
from arlenvs.rollout.tokens.hf import TransformersSampler
from arlenvs_train.config.recipe import Recipe
from arlenvs_train.groups import PlayedGroup, play_group
from arlenvs_train.learner.local import Learner, TorchLearner
from arlenvs_train.tasks import TaskSource

_DEFAULT_MAX_TOKENS = 512


class Engine(ABC):
    """All that trains and plays. `specs` are the environments that it trains on."""

    learner: Learner
    sampler: Sampler
    workers: Workers

    def __init__(self, recipe: Recipe, tokenizer: ChatTokenizer, specs: Sequence[EnvSpec]) -> None:
        self.recipe = recipe
        self.tokenizer = tokenizer
        self.specs = specs
        limits = (spec.chat.sampling.get("max_tokens", _DEFAULT_MAX_TOKENS) for spec in specs)
        self.max_tokens: int = recipe.max_tokens or max(limits)

    @abstractmethod
    def play(self, tasks: TaskSource, count: int, step: int) -> list[PlayedGroup]:
        """The next `count` groups, and any that came among them and are too old to train on."""

    @abstractmethod
    def publish(self, version: int) -> None:
        """Have the sampler use the learner's weights, as they are after step `version`."""

    def sleep(self) -> None:  # noqa: B027
        """Leave the hardware to the learner until the next `publish`."""

    def executor(self, specs: Sequence[EnvSpec], policy: Policy, *, among: int = 1) -> Executor:
        """An executor on our workers. `among` is how many of them divide the recipe's concurrency."""
        concurrency = self.recipe.concurrency * (self.recipe.ray.workers if self.recipe.ray else 1)
        assignment = Assignment(specs, policy, concurrency=-(-concurrency // among), retries=self.recipe.retries)
        return self.workers.executor(assignment)


class OneProcess(Engine):
    """The sampler shares the learner's model."""

    sampler: TransformersSampler

    def __init__(self, recipe: Recipe, tokenizer: ChatTokenizer, specs: Sequence[EnvSpec]) -> None:
        super().__init__(recipe, tokenizer, specs)
        self.learner = learner = TorchLearner(recipe, tokenizer, temperature=recipe.temperature, keeps_reference=True)
        self.sampler = TransformersSampler(
            learner.model,
            tokenizer,
            batch_tokens=recipe.sample_batch_tokens,
            context_length=recipe.context_length,
            autocast=learner.autocast,
        )
        self.workers = Workers()

    def play(self, tasks: TaskSource, count: int, step: int) -> list[PlayedGroup]:
        return run_to_end(self._play(tasks, count, step))

    def publish(self, version: int) -> None:
        self.sampler.version = version

    async def _play(self, tasks: TaskSource, count: int, step: int) -> list[PlayedGroup]:
        drawn = [tasks.draw(step) for _ in range(count)]
        async with self.executor(self.specs, training_policy(self.recipe, self.sampler, self.tokenizer)) as executor:
            return await asyncio.gather(*(play_group(executor, task, tasks.jobs(task)) for task in drawn))


def training_policy(recipe: Recipe, sampler: Sampler, tokenizer: ChatTokenizer) -> Policy:
    """It samples the very distribution that the learner scores, whatever the protocol truncates for validation."""
    sampling = {"temperature": recipe.temperature, "top_p": 1, "top_k": -1, "max_tokens": recipe.max_tokens}
    return recipe.player_of(TokenPolicy(sampler, tokenizer, **sampling))  # type: ignore[arg-type]
