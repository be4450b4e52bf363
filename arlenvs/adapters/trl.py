"""Both hooks of TRL's `GRPOTrainer`.

With `rollout_func` we play the episodes, on the trainer's own generation. With `environment_factory`, TRL runs the
loop and calls our tools.
"""

import asyncio
import json
from collections.abc import Callable, Sequence
from typing import Any

from arlenvs._support.threads import run_to_end
from arlenvs.adapters.base import Adapter, PayingRollout
from arlenvs.adapters.budget import Budget, cut_to_request
from arlenvs.chat.tool_prompt import ToolPrompt
from arlenvs.core.calls import ToolSpec
from arlenvs.core.types import Message, Reply, ToolCall
from arlenvs.errors import OptionError
from arlenvs.policies.samplers import BatchSampler
from arlenvs.policies.tokens import OneRowPolicy
from arlenvs.rollout.tokens import ChatTokenizer, Request, Sampled, token_rows
from arlenvs.tools.functions import arguments_for, describe

__all__ = ["ReplyHooks", "ToolHooks"]
_ENDED = "The episode has ended. Call no more tools."
_TRLS_OWN = ("reset", "get_reward")


class ReplyHooks:
    """For replies that hold their command in tags. Give `GRPOTrainer` its `dataset()`, `rollout` and `reward`.

    Args:
        env: An environment's name, `module:Id` or a server's URL.
        **choices: `protocol`, `rewards`, `data`, `split`, `task_file`, `options`, `chat` and `max_tokens`.

    Raises:
        OptionError: A choice is wrong.
    """

    def __init__(self, env: str, **choices: Any) -> None:
        self._adapter = Adapter("TRL", env, choices, history="all", we_sample=True)
        self._adapter.spec()

    def dataset(self, split: str | None = None) -> Any:
        """A Hugging Face data set with a row for each task of `split`, which is by default the one to train on.

        TRL gives `rollout` only a row's prompt, so that names the task. The model never sees it.
        """
        from datasets import Dataset

        spec = self._adapter.spec(split)
        ids = [task.id for task in spec.tasks]
        return Dataset.from_dict({"prompt": [json.dumps([spec.env.split, id_]) for id_ in ids], "task_id": ids})

    def rollout(self, prompts: Sequence[str], trainer: Any) -> dict[str, Any]:
        """TRL's `rollout_func`. It plays an episode for each of the `prompts`, with the `trainer`'s own model."""
        tokenizer = ChatTokenizer(trainer.processing_class, trainer.chat_template_kwargs)
        sampler = _Generation(trainer, tokenizer)

        async def play(sample: int, prompt: str) -> dict[str, Any]:
            split, task_id = _named_task(prompt)
            spec = self._adapter.spec(split)
            budget = Budget(sampler, sampler.context_length, trainer.max_completion_length, one_row=True)
            # A first reply that met the end of the context would leave the episode without a turn.
            longest = min(trainer.max_completion_length, sampler.context_length // 2)
            policy = OneRowPolicy(budget, tokenizer, max_tokens=self._adapter.max_tokens(spec) or longest)
            episode, total = await self._adapter.play(
                spec, policy, task_id, sample=sample, step=trainer.state.global_step
            )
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
                "episode_return": total,
            }

        async def play_all() -> list[dict[str, Any]]:
            return await asyncio.gather(*(play(sample, prompt) for sample, prompt in enumerate(prompts)))

        rows = run_to_end(play_all())
        sampler.wait_for_other_ranks()
        columns = {key: [row[key] for row in rows] for key in rows[0]}
        return columns | ({} if trainer.use_vllm else {"logprobs": None})

    def reward(self, episode: Sequence[Any], episode_return: list[float], log_metric: Any, **row: Any) -> list[float]:
        """TRL's reward function. It gives each episode's return, and logs the success."""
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
        self._trainer = trainer
        self._tokenizer = tokenizer
        args = trainer.args
        stage = getattr(trainer.accelerator.state.deepspeed_plugin, "zero_stage", 0)
        if not trainer.use_vllm and trainer.accelerator.num_processes > 1 and (trainer.is_fsdp_enabled or stage == 3):
            raise OptionError("Sharded ranks must generate equally often, and episodes differ. Set use_vllm=True.")
        # A vLLM that sleeps is sent the weights at each call, and sharded ranks must gather those together.
        is_shared = args.vllm_mode == "server" or args.vllm_tensor_parallel_size > 1 or args.vllm_enable_sleep_mode
        self._in_step = trainer.use_vllm and is_shared
        own = getattr(trainer.model.config.get_text_config(), "max_position_embeddings", None)
        self.context_length = min(filter(None, (own, trainer.use_vllm and args.vllm_max_model_length)), default=2**31)

    def sample_batch(self, requests: Sequence[Request]) -> list[Sampled]:
        self._any_rank_has_work(True)
        ids, logprobs = self._generate(requests)
        results = zip(requests, ids, logprobs or [None] * len(ids), strict=True)
        return [cut_to_request(*result, self._tokenizer) for result in results]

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
        own_limit = getattr(owner, name)
        setattr(owner, name, own_limit if self._in_step else longest)
        try:
            prompts = [list(request.prompt_ids) for request in requests]
            ids, logprobs, _ = trainer._generate_single_turn(prompts, None, {}, num_generations=1)
        finally:
            setattr(owner, name, own_limit)
        return ids, logprobs


class ToolHooks:
    """For native tool calls. Give `GRPOTrainer` its `dataset()`, `environment` and `reward`.

    Args:
        env: An environment's name, `module:Id` or a server's URL.
        **choices: `protocol`, `rewards`, `data`, `split`, `task_file`, `options` and `chat`.

    Raises:
        OptionError: A choice is wrong, or the environment's tools change from task to task.
    """

    def __init__(self, env: str, **choices: Any) -> None:
        self._adapter = Adapter("TRL", env, choices, history="all", actions="tools")
        chat = self._adapter.spec().chat
        if chat.options.think == "required":
            raise OptionError("TRL shows a tool only its arguments, so think='required' cannot be checked.")
        if not chat.tools:
            raise OptionError(
                f"TRL's loop offers the same tools in every task, and stops at the first reply without a call. "
                f"{chat.unwrapped.id} has no such tools, so use ReplyHooks."
            )
        # TRL offers the model every public method of the class.
        methods = {tool["function"]["name"]: _as_method(tool["function"]) for tool in chat.tools}
        self._tools = type("Tools", (_ToolEnvironment,), methods)

    def dataset(self, split: str | None = None) -> Any:
        """A Hugging Face data set with a row for each task of `split`, which is by default the one to train on.

        Its prompts are empty, since TRL appends the text that the environment's `reset` gives.
        """
        from datasets import Dataset

        spec = self._adapter.spec(split)
        ids = [task.id for task in spec.tasks]
        same = {"prompt": [[{"role": "user", "content": ""}]] * len(ids), "split": [spec.env.split] * len(ids)}
        return Dataset.from_dict(same | {"task_id": ids})

    def environment(self) -> Any:
        """TRL's `environment_factory`. It gives an object whose methods are the environment's tools."""
        return self._tools(self._adapter)

    def reward(
        self,
        environments: Sequence["_ToolEnvironment"],
        completions: Sequence[list[Message]],
        log_metric: Any,
        **row: Any,
    ) -> list[float]:
        """TRL's reward function. It ends each episode with its last reply, and gives its return."""

        async def finish_all() -> list[PayingRollout]:
            pairs = zip(environments, completions, strict=True)
            return await asyncio.gather(*(tools._finish(messages[-1]) for tools, messages in pairs))

        rollouts = run_to_end(finish_all())
        log_metric("success", sum(rollout.info["success"] for rollout in rollouts) / len(rollouts))
        return [rollout.paid for rollout in rollouts]


class _ToolEnvironment:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._calls: list[ToolCall] = []  # of the reply that TRL is going through
        self._fault: Exception | None = None

    def reset(self, task_id: str, split: str | None = None, **row: Any) -> str:
        self._rollout = PayingRollout(self._adapter, self._adapter.spec(split), {"task": task_id})
        self._fault = None
        return str(self._rollout.new_messages[-1]["content"])

    async def _call(self, name: str, arguments: dict[str, Any]) -> str:
        """TRL starts all the calls of a reply together, and here they are played as the one reply that they are."""
        place = len(self._calls)
        self._calls.append(ToolCall("", name, json.dumps(arguments)))
        if not place:
            self._results = asyncio.ensure_future(self._play_calls())
        return (await self._results)[place]

    async def _play_calls(self) -> list[str]:
        await asyncio.sleep(0)
        calls = tuple(self._calls)
        self._calls = []
        if self._rollout.is_finished or self._fault:
            return [_ENDED] * len(calls)
        try:
            await self._rollout.pay_for(Reply(tool_calls=calls))
        except Exception as error:  # TRL would show it to the model, and train on what follows
            self._fault = error
            self._rollout.close()
            return [_ENDED] * len(calls)
        results = [str(message["content"]) for message in self._rollout.new_messages if message["role"] == "tool"]
        results = results or [str(self._rollout.new_messages[0]["content"])] * len(calls)  # it was too long to read
        if self._rollout.is_finished:
            is_each = isinstance(self._rollout.chat.prompt, ToolPrompt)
            results[0] = f"{results[0] if is_each else self._rollout.info['observation']}\n\n{_ENDED}".lstrip()
        return results

    async def _finish(self, last: Message) -> PayingRollout:
        """TRL stops at a reply without a call, which is a turn too: it may hold an answer."""
        if self._fault:
            raise self._fault
        is_unplayed = last.get("role") == "assistant" and not last.get("tool_calls")
        if is_unplayed:
            await self._rollout.pay_for(Reply(last.get("content") or "", last.get("reasoning_content")))
        await self._rollout.finish("void" if is_unplayed else "context")
        return self._rollout


def _as_method(spec: ToolSpec) -> Callable[..., Any]:
    """With the signature and the docstring from which transformers writes its schema."""

    async def method(self: _ToolEnvironment, /, **arguments: Any) -> str:
        return await self._call(spec["name"], arguments_for(spec, arguments))

    if spec["name"] in _TRLS_OWN or spec["name"].startswith("_"):
        raise OptionError(f"TRL cannot offer a tool under the name {spec['name']}. Rename it, or use ReplyHooks.")
    describe(method, spec, is_method=True)
    return method
