"""Learners, samplers and rollout workers, placed on hardware. The loop sees only `Engine`."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from arlenvs import Policy
from arlenvs._support.threads import run_to_end
from arlenvs.rollout.executor import Assignment, Executor, Workers
from arlenvs.rollout.spec import EnvSpec
from arlenvs.rollout.tokens import ChatTokenizer, Sampler, TokenPolicy
from arlenvs.rollout.tokens.hf import TransformersSampler, load_model
from arlenvs_train.config.recipe import Recipe
from arlenvs_train.groups import PlayedGroup, play_group
from arlenvs_train.learner.local import Learners, TorchLearner
from arlenvs_train.learner.models import load_tokenizer
from arlenvs_train.tasks import TaskSource

T = TypeVar("T")

_DEFAULT_MAX_TOKENS = 512


class Engine(ABC):
    """All that trains and plays. `specs` are the environments that it trains on."""

    learners: Learners
    sampler: Sampler
    judge_sampler: Sampler | None = None  # where the trainer has loaded a judge's model
    workers: Workers

    def __init__(self, recipe: Recipe, tokenizer: ChatTokenizer, specs: Sequence[EnvSpec]) -> None:
        self.recipe = recipe
        self.tokenizer = tokenizer
        self.specs = specs
        limits = (spec.chat.sampling.get("max_tokens", _DEFAULT_MAX_TOKENS) for spec in specs)
        self.max_tokens: int = recipe.shared_max_tokens or max(limits)

    @abstractmethod
    def play(self, tasks: TaskSource, count: int, step: int) -> list[PlayedGroup]:
        """The next `count` groups, and any that came among them and are too old to train on."""

    @abstractmethod
    def publish(self, version: int) -> None:
        """Have the samplers use the learners' weights, as they are after step `version`."""

    def sleep(self) -> None:  # noqa: B027
        """Leave the hardware to the learners until the next `publish`."""

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """The result of work that uses the samplers."""
        return run_to_end(work)

    def executor(self, specs: Sequence[EnvSpec], policy: Policy, *, among: int = 1) -> Executor:
        """An executor on our workers. `among` is how many of them divide the recipe's concurrency."""
        concurrency = self.recipe.concurrency * (self.recipe.ray.workers if self.recipe.ray else 1)
        assignment = Assignment(specs, policy, concurrency=-(-concurrency // among), retries=self.recipe.retries)
        return self.workers.executor(assignment)

    def training_executor(self, sampler: Sampler, *, among: int = 1) -> Executor:
        """It samples the very distribution that the learner scores, whatever the protocol truncates for validation."""
        recipe = self.recipe
        sampling = {"temperature": recipe.temperature, "top_p": 1, "top_k": -1, "max_tokens": recipe.shared_max_tokens}
        policy = recipe.player_of(TokenPolicy(sampler, self.tokenizer, **sampling))  # type: ignore[arg-type]
        episodes_in_a_job = recipe.group_size if recipe.branching else 1
        return self.executor(self.specs, policy, among=among * episodes_in_a_job)


class OneProcess(Engine):
    """A sampler shares its learner's model."""

    sampler: TransformersSampler
    judge_sampler: TransformersSampler | None

    def __init__(self, recipe: Recipe, tokenizer: ChatTokenizer, specs: Sequence[EnvSpec]) -> None:
        super().__init__(recipe, tokenizer, specs)
        policy = TorchLearner(recipe, tokenizer, **learner_options(recipe))
        critic = TorchLearner(recipe, tokenizer, is_critic=True) if recipe.critic else None
        judge = None

        def sampler_of(model: Any, its_tokenizer: ChatTokenizer, *, entropies: bool = False) -> TransformersSampler:
            sizes = {"batch_tokens": recipe.sample_batch_tokens, "context_length": recipe.context_length}
            return TransformersSampler(model, its_tokenizer, autocast=policy.autocast, entropies=entropies, **sizes)  # type: ignore[arg-type]

        self.sampler = sampler_of(policy.model, tokenizer, entropies=bool(recipe.branching))
        if recipe.judge and recipe.judge.is_local:
            own = recipe.of_judge()
            own_tokenizer = load_tokenizer(own)
            judge = TorchLearner(own, own_tokenizer, **learner_options(own)) if recipe.judge.trained else None
            model = judge.model if judge else load_model(str(own.model)).to(policy.device)
            self.judge_sampler = sampler_of(model, own_tokenizer)
        self.learners = Learners(policy, critic, judge)
        self.workers = Workers()

    def play(self, tasks: TaskSource, count: int, step: int) -> list[PlayedGroup]:
        return self.wait(self._play(tasks, count, step))

    def publish(self, version: int) -> None:
        for sampler in filter(None, (self.sampler, self.judge_sampler)):
            sampler.version = version

    async def _play(self, tasks: TaskSource, count: int, step: int) -> list[PlayedGroup]:
        drawn = [tasks.draw(step) for _ in range(count)]
        async with self.training_executor(self.sampler) as executor:
            return await asyncio.gather(*(play_group(executor, task, tasks.jobs(task)) for task in drawn))


def learner_options(recipe: Recipe) -> dict[str, Any]:
    """What a learner that is trained by this recipe's policy gradient is made with."""
    return {"temperature": recipe.temperature, "keeps_reference": recipe.kl_coef > 0 or recipe.kl_sample_rows != 0}
