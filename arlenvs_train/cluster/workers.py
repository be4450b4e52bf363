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
    def __init__(self, recipe: Recipe, servers: Sequence[Any], working_folder: Path) -> None:
        with suppress(OSError):  # another node may not have it
            os.chdir(working_folder)
        self._environments, self._slots = Environments(recipe), asyncio.Semaphore(recipe.concurrency)
        tokenizer, limit = load_tokenizer(recipe), context_length(recipe)
        self._policies = [training_policy(recipe, RemoteSampler([server], limit), tokenizer) for server in servers]

    async def play(self, order: Order, server: int) -> Played:
        """A whole group on one server, since its episodes begin with the same prompt."""
        return await self._environments.play(order, self._policies[server], self._slots)
