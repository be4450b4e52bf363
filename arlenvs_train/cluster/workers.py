"""Rollout workers: each plays hundreds of episodes in one process."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from arlenvs import BackendError
from arlenvs.rollout.tokens import Request, Sampled, Sampler
from arlenvs_train.engine import training_policy
from arlenvs_train.models import load_tokenizer
from arlenvs_train.preflight import context_length
from arlenvs_train.recipe import Recipe
from arlenvs_train.rollouts import Environments, Order, Played


class RemoteSampler(Sampler):
    """An episode stays on one server, which has its prompt so far in its cache."""

    def __init__(self, servers: Sequence[Any], context_length: int) -> None:
        self._servers, self.context_length = servers, context_length

    async def sample(self, request: Request) -> Sampled:
        try:
            return await self._servers[request.episode % len(self._servers)].sample.remote(request)  # type: ignore[no-any-return]
        except ray.exceptions.RayError as error:
            raise BackendError(f"A sampling engine failed: {str(error).strip().splitlines()[-1]}") from None


class Worker:
    def __init__(self, recipe: Recipe, working_folder: Path) -> None:
        with suppress(OSError):  # another node may not have it
            os.chdir(working_folder)
        self._recipe, self._environments, self._slots = (
            recipe,
            Environments(recipe),
            asyncio.Semaphore(recipe.concurrency),
        )
        self._tokenizer, self._context_length = load_tokenizer(recipe), context_length(recipe)

    async def play(self, order: Order, server: Any) -> Played:
        """A whole group on one server, since its episodes begin with the same prompt."""
        policy = training_policy(self._recipe, RemoteSampler([server], self._context_length), self._tokenizer)
        return await self._environments.play(order, policy, self._slots)
