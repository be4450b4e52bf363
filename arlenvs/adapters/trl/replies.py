"""`rollout_func`: we play the episodes, on the trainer's own generation."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

from arlenvs.adapters.budget import Budget, as_asked
from arlenvs.adapters.setup import Setup
from arlenvs.core.errors import OptionError
from arlenvs.core.threads import run_to_end
from arlenvs.rollout.runner import run_episode
from arlenvs.rollout.tokens import ChatTokenizer, Request, Sampled, TokenPolicy, token_rows
from arlenvs.rollout.tokens.batching import BatchSampler


class ReplyHooks:
    """For replies that hold their command in tags. Give `GRPOTrainer` its `dataset()`, `rollout` and `reward`."""

    def __init__(self, env: str, **choices: Any) -> None:
        self._setup = Setup("TRL", env, choices, history="all", samples=True)
        self._setup.pool()

    def dataset(self, split: str | None = None) -> Any:
        """The hook is given only prompts, so each names its task. The model never sees them."""
        from datasets import Dataset

        chat, tasks = self._setup.pool(split)
        ids = [task.id for task in tasks]
        return Dataset.from_dict({"prompt": [json.dumps([chat.unwrapped.split, id_]) for id_ in ids], "task_id": ids})

    def rollout(self, prompts: Sequence[str], trainer: Any) -> dict[str, Any]:
        tokenizer = ChatTokenizer(trainer.processing_class, trainer.chat_template_kwargs)
        sampler = _Generation(trainer, tokenizer)

        async def play(sample: int, prompt: str) -> dict[str, Any]:
            split, task_id = _named_task(prompt)
            chat = self._setup.pool(split).chat
            budget = Budget(sampler, sampler.context_length, trainer.max_completion_length, one_row=True)
            # A first reply that met the end of the context would leave the episode without a turn.
            longest = min(trainer.max_completion_length, sampler.context_length // 2)
            policy = TokenPolicy(budget, tokenizer, max_tokens=self._setup.max_tokens(chat) or longest)
            policy.settings(chat)
            episode = await run_episode(chat.fork(), policy, task_id, sample=sample, step=trainer.state.global_step)
            if not episode.turns:
                raise OptionError(f"{task_id}: {episode.error}")
            (row,) = token_rows(episode)
            start = row.mask.index(1)
            return {
                "prompt_ids": list(row.ids[:start]),
                "completion_ids": list(row.ids[start:]),
                "env_mask": list(row.mask[start:]),
                "logprobs": list(row.logprobs[start:]),
                "episode": episode,
                "episode_return": await self._setup.total(episode, chat),
            }

        async def play_all() -> list[dict[str, Any]]:
            return await asyncio.gather(*(play(sample, prompt) for sample, prompt in enumerate(prompts)))

        rows = run_to_end(play_all())
        sampler.wait_for_other_ranks()
        columns = {key: [row[key] for row in rows] for key in rows[0]}
        return columns | ({} if trainer.use_vllm else {"logprobs": None})

    def reward(self, episode: Sequence[Any], episode_return: list[float], log_metric: Any, **row: Any) -> list[float]:
        log_metric("success", sum(bool(each.success) for each in episode) / len(episode))
        return episode_return


def _named_task(prompt: Any) -> tuple[str, str]:
    try:
        split, task_id = json.loads(prompt)
    except (ValueError, TypeError):
        raise OptionError(f"The prompt {prompt!r:.80} names no task. Train on ReplyHooks.dataset().") from None
    return split, task_id


class _Generation(BatchSampler):
    """TRL has no public way to generate from ids. This is the method behind its own tool loop."""

    def __init__(self, trainer: Any, tokenizer: ChatTokenizer) -> None:
        super().__init__(on_thread=False)  # the current CUDA device belongs to the trainer's thread
        self._trainer, self._tokenizer, args = trainer, tokenizer, trainer.args
        stage = getattr(trainer.accelerator.state.deepspeed_plugin, "zero_stage", 0)
        if not trainer.use_vllm and trainer.accelerator.num_processes > 1 and (trainer.is_fsdp_enabled or stage == 3):
            raise OptionError("Sharded ranks must generate equally often, and episodes differ. Set use_vllm=True.")
        self._in_step = trainer.use_vllm and (args.vllm_mode == "server" or args.vllm_tensor_parallel_size > 1)
        own = getattr(trainer.model.config.get_text_config(), "max_position_embeddings", None)
        self.context_length = min(filter(None, (own, trainer.use_vllm and args.vllm_max_model_length)), default=2**31)

    def sample_batch(self, requests: Sequence[Request]) -> list[Sampled]:
        self._any_rank_has_work(True)
        ids, logprobs = self._generate(requests)
        results = zip(requests, ids, logprobs or [None] * len(ids), strict=True)
        return [as_asked(*result, self._tokenizer) for result in results]

    def wait_for_other_ranks(self) -> None:
        while self._any_rank_has_work(False):
            self._generate([])

    def _any_rank_has_work(self, has_work: bool) -> bool:
        """A shared vLLM gathers the prompts of all ranks, so each must ask as often as the others."""
        from accelerate.utils import gather_object

        return any(gather_object([has_work])) if self._in_step else has_work

    def _generate(self, requests: Sequence[Request]) -> tuple[Any, Any]:
        trainer = self._trainer
        owner, name = (
            (trainer.vllm_generation, "max_completion_length")
            if trainer.use_vllm
            else (trainer.generation_config, "max_new_tokens")
        )
        longest = max((request.max_tokens for request in requests), default=1)
        with patch.object(owner, name, getattr(owner, name) if self._in_step else longest):
            prompts = [list(request.prompt_ids) for request in requests]
            ids, logprobs, _ = trainer._generate_single_turn(prompts, None, {}, num_generations=1)
        return ids, logprobs
