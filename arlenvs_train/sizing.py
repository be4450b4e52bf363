"""`arlenvs-train check`: whether a recipe can run here, before anything is allocated."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import transformers

import arlenvs
from arlenvs.rollout.tokens.hf import load_config
from arlenvs_train import preflight
from arlenvs_train.engine import run_async
from arlenvs_train.learner import device_of
from arlenvs_train.models import add_lora
from arlenvs_train.recipe import Recipe
from arlenvs_train.recipe_file import Source, load_plan
from arlenvs_train.rollouts import Environments

_GB = 1e9
_VALUES_PER_TOKEN = 34  # that a layer keeps for its gradient, in widths of the model
_LOGIT_BYTES = 4 * 4 * 2**26  # a chunk of logits, and what follows from it


def check(recipe: Source, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Raises what training would. Otherwise describes the last stage, with a rough estimate of memory in GB."""
    plan = load_plan(recipe, overrides or {})
    preflight.check(plan.stages)
    last, environments = plan.recipe, Environments(plan.recipe)
    for pool in environments.pools:
        pool.chat.unwrapped.check_services()
        episode = run_async(arlenvs.run_episode(pool.chat, "random", pool.tasks[0]))
        run_async(arlenvs.rewards.apply(arlenvs.rewards.parse(last.rewards), episode, pool.chat.unwrapped))
    on_gpus = _check_placement(last)
    return {
        "method": last.method,
        "tasks": {f"{chat.unwrapped.id} on {chat.unwrapped.data}": len(tasks) for chat, tasks in environments.pools},
        "hardware": "GPUs" if on_gpus else "CPUs",
        "memory": dict(_memory(last, on_gpus)) if isinstance(last.model, str) else {},
    }


def _check_placement(recipe: Recipe) -> bool:
    if not recipe.ray:
        return device_of(recipe).type == "cuda"
    from arlenvs_train.cluster.placement import Placement, connected

    with connected(recipe.ray):
        return Placement(recipe, recipe.ray.engines).on_gpus


def _memory(recipe: Recipe, on_gpus: bool) -> Iterator[tuple[str, float]]:
    config, sees = load_config(str(recipe.model))
    kind: Any = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        model = kind.from_config(copy.deepcopy(config))
        total = model.num_parameters()
        trained = add_lora(model, recipe.lora, 0).num_parameters(only_trainable=True) if recipe.lora else total
    text, ranks = config.get_text_config(), recipe.ray.ranks if recipe.ray else 1
    size, context = 2 if recipe.in_bf16(on_gpus) else 4, preflight.context_length(recipe)
    layers = text.num_hidden_layers
    recomputes = on_gpus if recipe.gradient_checkpointing is None else recipe.gradient_checkpointing
    kept = layers + _VALUES_PER_TOKEN if recomputes else layers * _VALUES_PER_TOKEN
    # Weights, the frozen start, and a gradient and two moments for each trained weight.
    yield "each learner: weights and optimiser", 4 * (total * (1 if recipe.lora else 2) + 3 * trained) / ranks / _GB
    activations = max(recipe.micro_batch_tokens, context) * text.hidden_size * kept * size
    yield "each learner: activations of the longest row", (activations + _LOGIT_BYTES) / _GB
    if recipe.ray:
        yield "each engine: weights", total * size / _GB
    head = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    heads = getattr(text, "num_key_value_heads", None) or text.num_attention_heads
    yield "sampling: the cache of one full context", 2 * layers * heads * head * size * context / _GB
