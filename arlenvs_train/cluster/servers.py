"""Sampling servers: actors that sample for many episodes, and take new weights without a restart."""

import asyncio
from abc import abstractmethod
from pathlib import Path

import ray
import torch

from arlenvs.policies.samplers import Measured
from arlenvs.rollout.tokens import Request, Sampled, Sampler
from arlenvs.rollout.tokens.hf import TransformersSampler, load_model
from arlenvs_train.config.recipe import Recipe
from arlenvs_train.learner.models import load_tokenizer


class Server(Sampler):
    """A reply that an update interrupts goes on under the new weights, and each token keeps its own version."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._tokenizer = load_tokenizer(recipe)
        self._version = 0
        self._running = 0
        self._open = asyncio.Event()
        self._updating = asyncio.Lock()
        # A replacement has loaded the start's weights, and must not sample with them.
        self._is_behind = ray.is_initialized() and ray.get_runtime_context().was_current_actor_reconstructed
        if not self._is_behind:
            self._open.set()

    @abstractmethod
    async def _generate(self, request: Request) -> Sampled:
        """Its versions are not read, and it may also end in "abort". For a branching method it is `Measured`."""

    @abstractmethod
    async def _load(self, folder: Path, version: int) -> None: ...

    async def _interrupt(self) -> None:
        """Ask replies in progress to end now."""

    async def sample(self, request: Request) -> Sampled:
        so_far = Sampled((), (), (), "abort")
        entropies: list[float] = []
        while so_far.finish_reason == "abort" and (done := len(so_far.token_ids)) < request.max_tokens:
            while not self._open.is_set():
                await self._open.wait()
            rest = request._replace(
                prompt_ids=request.prompt_ids + so_far.token_ids,
                max_tokens=request.max_tokens - done,
                seed=request.seed ^ (done << 32),
            )
            self._running += 1
            try:
                piece = await self._generate(rest)
            finally:
                self._running -= 1
            ids, logprobs, _, reason = piece
            entropies += piece.entropies if isinstance(piece, Measured) else ()
            versions = so_far.policy_versions + (self._version,) * len(ids)
            so_far = Sampled(so_far.token_ids + ids, so_far.logprobs + logprobs, versions, reason)
            # The engine sees no stop string that began before the update.
            if done and request.stop and (end := self._tokenizer.reply_length(so_far.token_ids, request.stop)):
                so_far = Sampled(so_far.token_ids[:end], so_far.logprobs[:end], versions[:end], "stop")
        reason = "length" if so_far.finish_reason == "abort" else so_far.finish_reason
        return Measured.of(so_far._replace(finish_reason=reason), entropies)

    async def update(self, folder: Path | None, version: int) -> None:
        """Take the weights in `folder`. With None, the start's are still the right ones."""
        async with self._updating:
            await self.pause()
            if folder:
                await self._load(folder, version)
            self._is_behind = False
            await self.resume(version)

    async def pause(self) -> None:
        self._open.clear()
        while self._running:
            await self._interrupt()
            await asyncio.sleep(0.005)

    async def resume(self, version: int) -> None:
        if not self._is_behind:  # one that was replaced during a transfer has missed it
            self._version = version
            self._open.set()

    async def sleep(self) -> None:
        """Give up the GPU's memory until the next update."""

    async def is_behind(self) -> bool:
        return bool(self._is_behind)


class TransformersServer(Server):
    """It finishes a batch before an update, so an episode pauses only between turns."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._sampler = self._sampler_of(load_model(str(recipe.model)))

    async def _generate(self, request: Request) -> Sampled:
        return await self._sampler.sample(request)

    async def _load(self, folder: Path, version: int) -> None:
        model = load_model(str(self._recipe.model if self._recipe.lora else folder))
        if self._recipe.lora:
            import peft

            model = peft.PeftModel.from_pretrained(model, folder).merge_and_unload()
        self._sampler = self._sampler_of(model)

    def _sampler_of(self, model: torch.nn.Module) -> TransformersSampler:
        recipe = self._recipe
        placed = model.to(recipe.device, torch.bfloat16 if recipe.in_bf16(recipe.device == "cuda") else None)
        return TransformersSampler(
            placed, self._tokenizer, batch_tokens=recipe.sample_batch_tokens, entropies=bool(recipe.branching)
        )
