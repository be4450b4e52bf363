"""What can be known before any weights are loaded: what is wrong, how much memory is needed, and what a stage is."""

import copy
import hashlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import torch
import transformers

import arlenvs
from arlenvs import DataError, OptionError
from arlenvs._support.threads import run_to_end
from arlenvs.rollout.spec import EnvSpec
from arlenvs.rollout.tokens.hf import load_config, model_fingerprint
from arlenvs.tools.env import ToolEnv
from arlenvs_train.batch import merges_turns
from arlenvs_train.config.files import RecipeSource, load_plan
from arlenvs_train.config.recipe import Recipe, Sft
from arlenvs_train.curriculum import offers_variants
from arlenvs_train.engine import learner_options
from arlenvs_train.evaluation import Split, held_out_spec
from arlenvs_train.judge import foreign_policy
from arlenvs_train.learner.local import device_of
from arlenvs_train.learner.models import add_lora, context_length, load_tokenizer
from arlenvs_train.sections import SECTIONS
from arlenvs_train.sft import located
from arlenvs_train.tasks import training_specs

# These change no weights, but for rounding.
_FREE = {"steps", "epochs", "device", "bf16", "gradient_checkpointing", "micro_batch_tokens", "sample_batch_tokens"}
_FREE |= {"save_every", "keep_checkpoints", "trackers", "concurrency", "retries", "max_error_share"}
_FREE |= {"validation", "test", "ray", "sampler", "vllm", "kl_sample_rows"}
_BY_CONTENT = {"model", "env", "protocol", "rewards", "data", "chat_template", "agent", "agent_command", "agent_limits"}
_BY_CONTENT |= {*SECTIONS, "curriculum", "train_policy"}
# Switches that only one choice of another switch reads.
_READ_BY = {
    **dict.fromkeys(("tau_pos", "tau_neg"), ("loss", "sapo")),
    "dual_clip": ("loss", "ppo_clip"),
    **dict.fromkeys(("step_weight", "similarity_threshold"), ("advantage", "gigpo")),
    **dict.fromkeys(("empg_k", "empg_k_next", "empg_zeta"), ("advantage", "empg")),
}

_GB = 1e9
_VALUES_PER_TOKEN = 34  # that a layer keeps for its gradient, in widths of the model
_LOGIT_BYTES = 4 * 4 * 2**26  # a chunk of logits, and what follows from it


def check_stages(stages: list[Sft | Recipe]) -> None:
    """Raise what training would raise about settings, data and models."""
    first = stages[0]
    tokenizer = None if isinstance(first, Sft) and not isinstance(first.model, str) else load_tokenizer(first)
    for stage in stages:
        if not stage.ray:
            device_of(stage)
        if isinstance(stage, Recipe) and stage.sampler == "vllm" and not find_spec("vllm"):
            raise arlenvs.MissingExtraError("sampler=vllm", "vllm")
        if stage.model != first.model:
            raise OptionError("Each stage starts from the one before it, so only the recipe itself names a model.")
        if "wandb" in stage.trackers and not find_spec("wandb"):
            raise OptionError("trackers names wandb, which is not installed: pip install wandb")
        if isinstance(stage, Sft):
            for file in stage.data:
                next(arlenvs.read_table(located(file)), None)
            continue
        specs = training_specs(stage)
        stage.player_of(arlenvs.Expert())  # an agent that cannot be loaded is named now
        for spec in specs:
            if tokenizer and not stage.has_agent:
                spec.check_shown_by(tokenizer)
            max_tokens = stage.shared_max_tokens or spec.chat.sampling.get("max_tokens", 0)
            _check_sizes(stage, max_tokens, max(_most_rows(stage, each.chat) for each in specs))
            assert spec.tasks  # a task file that does not fit is named now
        _check_method(stage, specs)
        if stage.validation:
            _check_held_out(stage, "validation")
        if stage.test:
            _check_held_out(stage, "test")


def warn_of_idle_switches(recipe: Recipe, overrides: Mapping[str, Any]) -> None:
    """A recipe's file may serve many methods, but an override that changes nothing is a mistake."""
    for key in sorted(_READ_BY.keys() & overrides.keys()):
        switch, reader = _READ_BY[key]
        if (choice := getattr(recipe, switch)) != reader and ":" not in choice:
            warnings.warn(f"{key} changes nothing here: it needs {switch}={reader}, not {choice}.", stacklevel=3)


def _check_method(recipe: Recipe, specs: Sequence[EnvSpec]) -> None:
    """What a method's sections need of the environments and the models."""
    envs = [spec.env for spec in specs]
    if recipe.variants and not recipe.adaptive and not any(map(offers_variants, envs)):
        raise OptionError(f"{envs[0].id} offers no harder or easier variants of its tasks. Set variants=false.")
    outcomes = ([(r.success, r.failure) for r in s.rewards if isinstance(r, arlenvs.rewards.Outcome)] for s in specs)
    if recipe.method == "rlanything" and recipe.judge and any(own != [(1, -1)] for own in outcomes):
        remedy = "Set rewards=outcome,success=1,failure=-1, or scale judge.weight."
        warnings.warn(f"RLAnything weighs the judge's votes against an outcome of 1 or -1. {remedy}", stacklevel=1)
    for spec in specs if recipe.autotool else ():
        if not (spec.source.url or isinstance(spec.env, ToolEnv)):
            raise OptionError(f"autotool trains the choice among tools, and {spec.env.id} is not made of tools.")
    if recipe.judge and recipe.judge.is_local and (recipe.judge.model or isinstance(recipe.model, str)):
        load_tokenizer(recipe.of_judge())
        if recipe.judge.max_tokens >= context_length(recipe.of_judge()):
            raise OptionError(f"judge.max_tokens={recipe.judge.max_tokens} leaves no room for a prompt in the context.")
    elif recipe.judge and not recipe.judge.is_local:
        foreign_policy(recipe.judge)


def _most_rows(recipe: Recipe, chat: arlenvs.Chat) -> int:
    tools_may_change = chat.options.actions == "tools" and not chat.tools  # each change begins a row
    is_one_row = merges_turns(recipe) and (recipe.has_agent or (chat.history == "all" and not tools_may_change))
    return 1 if is_one_row else chat.unwrapped.max_turns


def _check_sizes(recipe: Recipe, max_tokens: int, rows_each: int) -> None:
    if max_tokens >= context_length(recipe):
        raise OptionError(
            f"max_tokens={max_tokens} leaves no room for a prompt in a context of {context_length(recipe)}."
        )
    most = recipe.groups * recipe.group_size * rows_each
    if "mini_batch_rows" in recipe.model_fields_set and (recipe.mini_batch_rows or 0) > most:
        raise OptionError(
            f"mini_batch_rows={recipe.mini_batch_rows}, but {recipe.groups} groups of {recipe.group_size} episodes "
            f"give at most {most} rows. Lower it, or set it to null for one update a step."
        )


def _check_held_out(recipe: Recipe, split: Split) -> None:
    for entry in recipe.env:
        try:
            held_out_spec(recipe, entry, split).chat.close()
        except (DataError, OptionError) as error:
            raise OptionError(
                f"{error}\nSay what to score on, as env.{split}.split=NAME or .name=URL, or set {split}=null."
            ) from None


def identity(stage: Sft | Recipe, specs: Sequence[EnvSpec] = (), *, examples: Iterable[Any] = ()) -> dict[str, Any]:
    """Files count by their content, and no address is among it."""
    settings = stage.model_dump(mode="json", exclude=_FREE | _BY_CONTENT)
    settings["processor"] = sorted(settings["processor"].items())
    settings["model"] = model_fingerprint(str(stage.model)) or str(stage.model)
    if stage.chat_template:
        settings["chat_template"] = _digest([load_tokenizer(stage).processor.chat_template])
    if isinstance(stage, Sft):
        return settings | {"data": _digest(examples)}
    settings["rewards"] = _described(arlenvs.rewards.parse(stage.rewards))
    settings |= {name: section.model_dump(mode="json") for name in SECTIONS if (section := getattr(stage, name))}
    if stage.judge and stage.judge.is_local and stage.judge.model:
        settings["judge"]["model"] = model_fingerprint(stage.judge.model) or stage.judge.model
    if not stage.train_policy:
        settings["policy_is_fixed"] = True
    if any(entry.rewards is not None for entry in stage.env):
        settings["env_rewards"] = [_described(spec.rewards) for spec in specs]
    if stage.has_agent:  # a command's arguments may hold a key
        settings["agent"] = [stage.agent or _digest([stage.agent_command]), stage.agent_limits.max_calls]
    settings["env"] = [
        {"id": env.id, "weight": entry.weight, "data": env.fingerprint, "split": env.split, "max_turns": env.max_turns}
        | {"options": env.rule_options(), "chat": chat.settings(), "sampling": sorted(chat.sampling.items())}
        | ({"services": facts} if (facts := env._service_facts()) else {})
        | {"task_file": entry.task_file and _digest(task.id for task in spec.tasks)}
        for entry, spec in zip(stage.env, specs, strict=True)
        for env, chat in [(spec.env, spec.chat)]
    ]
    return settings


def _described(rewards: Iterable[arlenvs.rewards.Reward]) -> list[dict[str, Any]]:
    return [reward.settings() | {"role": reward.role} for reward in rewards]


def _digest(items: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(ascii(item).encode())
    return digest.hexdigest()[:16]


def check(recipe: RecipeSource, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Try a recipe's files, data, services and placement without loading any weights.

    Args:
        recipe: A shipped recipe's name, a file, or a mapping with a file's content.
        overrides: Settings by their dotted keys, as in `{"lora.rank": 8}`.

    Returns:
        The last stage's `method`, `tasks` and `hardware`, and a rough estimate of its `memory` in GB.

    Raises:
        OptionError: A setting is wrong.
        DataError: A file cannot be read.
        BackendError: A service does not answer.
    """
    plan = load_plan(recipe, overrides or {})
    check_stages(plan.stages)
    last = plan.recipe
    specs = training_specs(last)
    for spec in specs:
        spec.env.check_services()
        episode = run_to_end(arlenvs.run_episode(spec.chat, "random", spec.tasks[0]))
        run_to_end(arlenvs.rewards.apply(spec.rewards, episode, spec.env))
    on_gpus = _check_placement(last)
    return {
        "method": last.method,
        "tasks": {f"{spec.env.id} on {spec.env.data}": len(spec.tasks) for spec in specs},
        "hardware": "GPUs" if on_gpus else "CPUs",
        "memory": dict(_memory(last, on_gpus)) if isinstance(last.model, str) else {},
    }


def _check_placement(recipe: Recipe) -> bool:
    if not recipe.ray:
        return device_of(recipe).type == "cuda"
    from arlenvs._support.cluster import connected
    from arlenvs_train.cluster.placement import Placement

    with connected(recipe.ray.address):
        return Placement(recipe).on_gpus


def _memory(recipe: Recipe, on_gpus: bool) -> Iterator[tuple[str, float]]:
    config, sees = load_config(str(recipe.model))
    kind: Any = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        model = kind.from_config(copy.deepcopy(config))
        total = model.num_parameters()
        trained = add_lora(model, recipe.lora, 0).num_parameters(only_trainable=True) if recipe.lora else total
    text = config.get_text_config()
    ranks = recipe.ray.ranks if recipe.ray else 1
    size = 2 if recipe.in_bf16(on_gpus) else 4
    context = context_length(recipe)
    layers = text.num_hidden_layers
    recomputes = on_gpus if recipe.gradient_checkpointing is None else recipe.gradient_checkpointing
    kept = layers + _VALUES_PER_TOKEN if recomputes else layers * _VALUES_PER_TOKEN
    # Weights, the reference model, and a gradient and two moments for each trained weight.
    copies = 2 if learner_options(recipe)["keeps_reference"] and not recipe.lora else 1
    yield "each learner: weights and optimiser", 4 * (total * copies + 3 * trained) / ranks / _GB
    if recipe.critic:
        yield "each learner: the critic", 4 * (total + 3 * trained) / ranks / _GB
    if recipe.judge and recipe.judge.trained:
        yield "each learner: the judge, if it is as large", 4 * (total * copies + 3 * trained) / ranks / _GB
    if on_gpus:
        yield "each learner: the host's memory while it loads", 4 * total / _GB
    activations = max(recipe.micro_batch_tokens, context) * text.hidden_size * kept * size
    yield "each learner: activations of the longest row", (activations + _LOGIT_BYTES) / _GB
    if recipe.ray:
        yield "each engine: weights", total * size / _GB
    head = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    heads = getattr(text, "num_key_value_heads", None) or text.num_attention_heads
    yield "sampling: the cache of one full context", 2 * layers * heads * head * size * context / _GB
