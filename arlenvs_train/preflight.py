"""What can be found wrong before any weights are loaded, and what a resumed stage must have in common with its past."""

import hashlib
from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

import arlenvs
from arlenvs import DataError, OptionError
from arlenvs.rollout.tokens.hf import load_config, model_fingerprint
from arlenvs_train.batch import merges_turns
from arlenvs_train.learner import device_of
from arlenvs_train.models import load_tokenizer
from arlenvs_train.recipe import Cloning, Recipe, Shared
from arlenvs_train.rollouts import Environments
from arlenvs_train.scoring import Split, scored_on

# These change no weights, but for rounding.
_FREE = {"steps", "epochs", "device", "bf16", "gradient_checkpointing", "micro_batch_tokens", "sample_batch_tokens"}
_FREE |= {"save_every", "keep_checkpoints", "trackers", "concurrency", "retries", "max_error_share"}
_FREE |= {"validation", "test", "ray", "sampler", "vllm"}
_BY_CONTENT = {"model", "env", "protocol", "rewards", "data"}


def check(stages: list[Cloning | Recipe]) -> None:
    first = stages[0]
    tokenizer = None if isinstance(first, Cloning) and not isinstance(first.model, str) else load_tokenizer(first)
    for stage in stages:
        if not stage.ray:
            device_of(stage)
        if isinstance(stage, Recipe) and stage.sampler == "vllm" and not find_spec("vllm"):
            raise arlenvs.MissingExtraError("sampler=vllm", "vllm")
        if stage.model != first.model:
            raise OptionError("Each stage starts from the one before it, so only the recipe itself names a model.")
        if "wandb" in stage.trackers and not find_spec("wandb"):
            raise OptionError("trackers names wandb, which is not installed: pip install wandb")
        if isinstance(stage, Cloning):
            for file in stage.data:
                next(arlenvs.read_table(file), None)
            continue
        for pool in (pools := Environments(stage).pools):
            if tokenizer:
                tokenizer.check(pool.chat.tools, pool.chat.options.images)
            max_tokens = stage.max_tokens or pool.chat.sampling.get("max_tokens", 0)
            _check_sizes(stage, max_tokens, max(_most_rows(stage, each.chat) for each in pools))
        _check_scoring(stage, "validation")
        _check_scoring(stage, "test")


def context_length(settings: Shared) -> int:
    config = load_config(settings.model)[0].get_text_config() if isinstance(settings.model, str) else None
    return min(filter(None, (settings.context_length, getattr(config, "max_position_embeddings", None))), default=2**31)


def _most_rows(recipe: Recipe, chat: arlenvs.Chat) -> int:
    return 1 if chat.history == "all" and merges_turns(recipe) else chat.unwrapped.max_turns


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


def _check_scoring(recipe: Recipe, split: Split) -> None:
    for entry in recipe.env if getattr(recipe, split) else ():
        try:
            name, options = scored_on(entry, split)
            arlenvs.task_pool(name, protocol=recipe.protocol, options=options, chat=entry.chat)
        except (DataError, OptionError) as error:
            raise OptionError(
                f"{error}\nSay what to score on, as env.{split}.split=NAME or .name=URL, or set {split}=null."
            ) from None


def identity(
    stage: Cloning | Recipe, environments: Environments | None, examples: Iterable[Any] = ()
) -> dict[str, Any]:
    """Files count by their content, and no address is among it."""
    settings = stage.model_dump(mode="json", exclude=_FREE | _BY_CONTENT)
    settings["processor"] = sorted(settings["processor"].items())
    settings["model"] = model_fingerprint(str(stage.model)) or str(stage.model)
    if not (isinstance(stage, Recipe) and environments):
        return settings | {"data": _digest(examples)}
    settings["rewards"] = [reward.settings() | {"role": reward.role} for reward in arlenvs.rewards.parse(stage.rewards)]
    settings["env"] = [
        {"id": env.id, "weight": entry.weight, "data": env.fingerprint, "split": env.split, "max_turns": env.max_turns}
        | {"options": env.rule_options(), "chat": chat.settings(), "sampling": sorted(chat.sampling.items())}
        | {"task_file": entry.task_file and _digest(task.id for task in tasks)}
        for entry, (chat, tasks) in zip(stage.env, environments.pools, strict=True)
        for env in [chat.unwrapped]
    ]
    return settings


def _digest(items: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(ascii(item).encode())
    return digest.hexdigest()[:16]
