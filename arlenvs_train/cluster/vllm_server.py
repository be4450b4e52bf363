"""The sampling server over vLLM."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from vllm import AsyncEngineArgs, SamplingParams
from vllm.lora.request import LoRARequest
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError

from arlenvs.policies.samplers import ENTROPY_CANDIDATES, ENTROPY_TOKENS, Measured
from arlenvs.rollout.tokens import Request, Sampled
from arlenvs.rollout.tokens.hf import load_config, open_picture
from arlenvs_train.cluster.servers import Server
from arlenvs_train.config.recipe import Recipe
from arlenvs_train.learner.models import context_length

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


def engine_arguments(recipe: Recipe, shares_gpus: bool) -> AsyncEngineArgs:
    assert recipe.ray
    on_gpu = recipe.device == "cuda"
    arguments: dict[str, Any] = {
        "model": recipe.model,
        "seed": recipe.seed,
        "dtype": "bfloat16" if recipe.in_bf16(on_gpu) else "float32",
        "max_model_len": context_length(recipe),
        "enable_prefix_caching": True,
        "logprobs_mode": "processed_logprobs",  # at the temperature, as the learner scores them
        "generation_config": "vllm",  # not the model's own sampling defaults
        "mm_processor_kwargs": recipe.processor or None if load_config(str(recipe.model))[1] else None,
        "disable_log_stats": True,
        "enforce_eager": not on_gpu,
        "gpu_memory_utilization": 0.15 if not on_gpu else 0.5 if shares_gpus else 0.85,
    }
    if recipe.lora:
        arguments |= {"enable_lora": True, "max_lora_rank": min(r for r in _LORA_RANKS if r >= recipe.lora.rank)}
    if on_gpu:
        # An engine that is made in a program gets the small limits of vLLM's tests. These are its server's on an H100.
        arguments |= {"max_num_batched_tokens": 8192, "max_num_seqs": 1024}
        transfer = {"backend": "ipc" if shares_gpus else "nccl"}
        arguments |= {"enable_sleep_mode": shares_gpus, "weight_transfer_config": transfer}
        arguments |= {"tensor_parallel_size": recipe.ray.gpus_per_engine, "distributed_executor_backend": "mp"}
    return AsyncEngineArgs(**arguments | recipe.vllm)


@contextmanager
def _ending_with_the_core() -> Iterator[None]:
    try:
        yield
    except EngineDeadError:
        os._exit(1)  # Ray then replaces this actor, and makes the call again


class VllmServer(Server):
    def __init__(self, recipe: Recipe, shares_gpus: bool = False) -> None:
        super().__init__(recipe)
        if shares_gpus:  # CUDA IPC handles hold classes, which reach vLLM's own core process only as pickles
            os.environ["VLLM_ALLOW_INSECURE_SERIALIZATION"] = "1"
        elif recipe.device == "cuda":  # as verl sets it for engines that receive weights by NCCL
            os.environ.setdefault("NCCL_CUMEM_ENABLE", "0")
        self._engine = AsyncLLM.from_engine_args(engine_arguments(recipe, shares_gpus))
        self._adapter: LoRARequest | None = None
        self._names = map(str, count())
        self._in_progress = set[str]()
        self._is_asleep = False
        config = load_config(str(recipe.model))[0]
        self._banned = getattr(config, "image_token_id", None)
        self._vocabulary: int = config.get_text_config().vocab_size

    async def _generate(self, request: Request) -> Sampled:
        # vLLM expands each picture's mark by itself.
        prompt: Any = {"prompt_token_ids": list(self._tokenizer.with_bare_marks(request.prompt_ids, request.images))}
        prompt |= {"multi_modal_data": {"image": list(map(open_picture, request.images))}} if request.images else {}
        drawing = SamplingParams(
            **{name: getattr(request, name) for name in ("max_tokens", "temperature", "top_p", "top_k")},
            # On a CPU, vLLM dies when it reads a seeded request's prompt in two pieces.
            seed=request.seed if self._recipe.device == "cuda" else None,
            stop=list(request.stop),
            stop_token_ids=list(self._tokenizer.stop_ids),
            logit_bias=None if self._banned is None else {self._banned: -100},
            logprobs=min(ENTROPY_CANDIDATES, self._vocabulary) if self._recipe.branching else 0,
            detokenize=bool(request.stop),
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        self._in_progress.add(name := next(self._names))
        try:
            with _ending_with_the_core():
                outputs = self._engine.generate(prompt, drawing, name, lora_request=self._adapter)
                *_, last = [output async for output in outputs]
        finally:
            self._in_progress.discard(name)
        reply = last.outputs[0]
        if request.images and reply.token_ids and tuple(last.prompt_token_ids) != request.prompt_ids:
            raise ValueError("vLLM gave a picture other tokens than the processor did. See vllm.mm_processor_kwargs.")
        logprobs = (options[id_].logprob for id_, options in zip(reply.token_ids, reply.logprobs or (), strict=True))
        opening = (reply.logprobs or ())[:ENTROPY_TOKENS] if self._recipe.branching else ()
        sampled = Sampled(tuple(reply.token_ids), tuple(logprobs), (), reply.finish_reason)
        return Measured.of(sampled, list(map(self._top_entropy, opening)))

    def _top_entropy(self, options: dict[int, Any]) -> float:
        """vLLM adds the sampled token to the likeliest ones."""
        likeliest = sorted((option.logprob for option in options.values()), reverse=True)[:ENTROPY_CANDIDATES]
        return -sum(math.exp(each) * each for each in likeliest if each > -math.inf) / math.log(self._vocabulary)

    async def _interrupt(self) -> None:
        await self._engine.abort(list(self._in_progress))

    async def _load(self, folder: Path, version: int) -> None:
        await self.wake("weights")
        if not self._recipe.lora:
            await self._engine.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})
            return
        if self._adapter:
            await self._engine.remove_lora(self._adapter.lora_int_id)
        self._adapter = LoRARequest(f"step-{version}", version + 1, str(folder))
        await self._engine.add_lora(self._adapter)

    async def update(self, folder: Path | None, version: int) -> None:
        with _ending_with_the_core():
            await super().update(folder, version)

    async def is_behind(self) -> bool:
        with _ending_with_the_core():
            await self._engine.check_health()
        return await super().is_behind()

    async def resume(self, version: int) -> None:
        await self.wake("kv_cache")
        self._is_asleep = False
        await self._engine.reset_prefix_cache(reset_running_requests=True)  # it holds the old weights' work
        await self._engine.reset_encoder_cache()
        await super().resume(version)

    async def sleep(self) -> None:
        with _ending_with_the_core():
            await self.pause()
            await self._engine.sleep(level=1 if self._recipe.lora else 2)  # 2 drops the weights, which are sent anew
        self._is_asleep = True

    async def wake(self, part: str) -> None:
        if self._is_asleep:
            await self._engine.wake_up(tags=[part])

    # What vLLM's weight transfer calls from the learner's side.

    async def init_weight_transfer_engine(self, request: Any) -> None:
        await self._engine.init_weight_transfer_engine(request)

    async def start_weight_update(self) -> None:
        await self.wake("weights")
        await self._engine.start_weight_update()

    async def update_weights(self, request: Any) -> None:
        await self._engine.update_weights(request)

    async def finish_weight_update(self) -> None:
        await self._engine.finish_weight_update()
