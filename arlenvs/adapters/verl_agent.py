"""A drop-in for the `make_envs` of verl-agent and ARLArena, which step a batch of episodes in lock step."""

import asyncio
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from arlenvs._support.settings import given
from arlenvs._support.threads import in_thread, run_to_end
from arlenvs.adapters.base import Adapter, PayingRollout
from arlenvs.chat.protocol import Protocol
from arlenvs.core import registry
from arlenvs.core.calls import calls_in
from arlenvs.core.tasks import UnknownSplitError
from arlenvs.core.types import Info
from arlenvs.errors import OptionError
from arlenvs.rollout.spec import EnvSource, EnvSpec

__all__ = ["make_envs"]

_VALIDATION_SEED = 1000
_TYPE_TAGS = ("task_type", "data_source")
# Their wrappers pay 10 for a win here, in place of the benchmark's reward.
_PAID_BY_OUTCOME = ("alfworld", "webshop")
_ALFWORLD_SPLITS = {"eval_in_distribution": "validation", "eval_out_of_distribution": "test"}


def make_envs(config: Any, **choices: Any) -> tuple["Manager", "Manager"]:
    """What verl-agent's and ARLArena's trainers call in place of their own `make_envs`.

    Args:
        config: The trainer's configuration.
        **choices: Those that every adapter takes. They, and then `config.env.arlenvs`, override the configuration.

    Returns:
        The managers for training and for validation.
    """
    asked = read_config(config, choices)
    adapter = Adapter("verl-agent", asked.env, asked.choices, history="window", actions="tags", images=True)
    training = adapter.spec()
    try:
        validation = adapter.spec(asked.validation_split)
    except UnknownSplitError as error:
        held_out = [split for split in error.splits if split not in ("all", training.env.split)]
        validation = adapter.spec(held_out[0]) if held_out else training
    if validation is training:
        warnings.warn(f"Validation plays the training tasks, of the split {training.env.split}.", stacklevel=2)
    return (
        Manager(adapter, training, groups=asked.train_batch_size, group_size=asked.group_size, seed=asked.seed),
        Manager(adapter, validation, groups=asked.val_batch_size, group_size=1, seed=asked.seed + _VALIDATION_SEED),
    )


class Manager:
    """Plays `groups` tasks at a time, each `group_size` times."""

    def __init__(self, adapter: Adapter, spec: EnvSpec, *, groups: int, group_size: int, seed: int) -> None:
        self._adapter = adapter
        self._spec = spec
        self._groups = groups
        self._group_size = group_size
        self._order = _shuffled_passes(len(spec.tasks), seed)
        self._rollouts: list[PayingRollout] = []

    def reset(self, kwargs: Sequence[Mapping[str, Any]] | None = None) -> tuple[dict[str, Any], list[Info]]:
        """`kwargs` are the rows' `env_kwargs`, one for each environment. Where they hold no question, we draw tasks."""
        if kwargs is not None and len(kwargs) and all(row and "question" in row for row in kwargs):
            wanted = [_asked(row) for row in kwargs]
        else:
            drawn = islice(self._order, self._groups)
            wanted = [{"task": self._spec.tasks[index].id} for index in drawn for _ in range(self._group_size)]

        async def begin_all() -> list[PayingRollout | BaseException]:
            begins = (partial(PayingRollout, self._adapter, self._spec, options) for options in wanted)
            begun = (in_thread(begin, waits=self._spec.env.blocks) for begin in begins)
            return await asyncio.gather(*begun, return_exceptions=True)

        self._close_rollouts()
        outcomes = run_to_end(begin_all())
        self._rollouts = [outcome for outcome in outcomes if isinstance(outcome, PayingRollout)]
        if failures := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
            self._close_rollouts()
            raise failures[0]
        return self._observations(), [_info(rollout, False) for rollout in self._rollouts]

    def step(self, text_actions: Sequence[str]) -> tuple[dict[str, Any], Any, Any, list[Info]]:
        """Play a reply in each environment. Gives the observations, rewards, ends and infos."""
        if len(text_actions) != len(self._rollouts):
            raise OptionError(f"There are {len(text_actions)} replies for {len(self._rollouts)} environments in play.")
        was_live = [not rollout.is_finished for rollout in self._rollouts]

        async def step_all() -> list[float]:
            return await asyncio.gather(*map(PayingRollout.pay_for, self._rollouts, text_actions))

        rewards = np.array(run_to_end(step_all()))
        dones = np.array([rollout.is_finished for rollout in self._rollouts])
        return self._observations(), rewards, dones, list(map(_info, self._rollouts, was_live))

    def success_evaluator(
        self,
        total_infos: Sequence[Sequence[Info]],
        total_batch_list: Sequence[Sequence[Mapping[str, Any]]],
        **more: Any,
    ) -> dict[str, Any]:
        rates: defaultdict[str, list[float]] = defaultdict(list)
        for infos, steps in zip(total_infos, total_batch_list, strict=True):
            last = infos[max(number for number, step in enumerate(steps) if step["active_masks"])]
            for prefix in ("", *(f"{last[tag]}_" for tag in _TYPE_TAGS if tag in last)):
                rates[f"{prefix}success_rate"].append(float(last["won"]))
        return {name: np.array(values) for name, values in rates.items()}

    def close(self) -> None:
        self._close_rollouts()
        self._spec.close()

    def _close_rollouts(self) -> None:
        while self._rollouts:
            self._rollouts.pop().close()

    def _observations(self) -> dict[str, Any]:
        has_images = self._spec.chat.options.images
        images = np.array([rollout.chat.unwrapped.picture() for rollout in self._rollouts]) if has_images else None
        anchors = [rollout.info["observation"] for rollout in self._rollouts]
        texts = [_text(rollout.new_messages[-1]["content"]) for rollout in self._rollouts]
        return {"text": texts, "image": images, "anchor": anchors}


def _shuffled_passes(size: int, seed: int) -> Iterator[int]:
    rng = np.random.default_rng(seed)
    while True:
        yield from rng.permutation(size).tolist()


def _asked(row: Mapping[str, Any]) -> dict[str, Any]:
    tags = {"data_source": str(row["data_source"])} if row.get("data_source") else {}
    return {"question": row["question"], "answers": row.get("ground_truth"), "tags": tags}


def _text(content: str | list[dict[str, Any]]) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "<image>") for part in content)


def _info(rollout: PayingRollout, has_moved: bool) -> Info:
    """A finished episode that is stepped again has made no mistake, and called no tool."""
    info = rollout.info
    env = rollout.chat.unwrapped
    is_call = has_moved and env.calls_tools and info["valid"] and info.get("stop_reason") not in ("done", "void")
    is_call = is_call and ("tools" not in info or bool(calls_in(info["command"])))  # a plain reply may end a turn
    is_shop = registry.short_name(env.id) == "webshop"  # whose manager asks only for the format
    return {
        **info,
        **({"available_actions": _shop_actions(info["actions"])} if is_shop else {}),
        **{tag: env.task.tags[tag] for tag in _TYPE_TAGS if tag in env.task.tags},
        "won": info["success"],
        "task_score": info["score"],
        "is_action_valid": np.array(not has_moved or (info["format_valid"] and (info["valid"] or is_shop))),
        "is_response_format_valid": np.array(not has_moved or info["format_valid"]),
        "tool_calling": is_call,
    }


def _shop_actions(actions: Sequence[str]) -> dict[str, Any]:
    names = ["search" if action.startswith("search[") else action[len("click[") : -1] for action in actions]
    return {"has_search_bar": any(action.startswith("search[") for action in actions), "clickables": names}


class TrainerConfig(NamedTuple):
    """What we take from their configuration."""

    env: EnvSource
    choices: dict[str, Any]
    validation_split: str
    train_batch_size: int
    val_batch_size: int
    group_size: int
    seed: int


def read_config(config: Any, choices: Mapping[str, Any]) -> TrainerConfig:
    """`choices`, and then `config.env.arlenvs`, override what follows from the rest of `config`."""
    env = EnvSource.find(_env_name(str(_at(config, "env.env_name", needed=True))))
    name = registry.short_name(env.id)
    own = _plain({**choices, **(_at(config, "env.arlenvs") or {})})
    protocol = own.get("protocol") or ("arlarena" if Protocol.load("arlarena").covers(env.id) else None)
    history = _at(config, "env.history_length")
    has_images = _at(config, f"env.{name}.mode") == "rgb_array"
    chat = {"history": 2 if history is None else history} | ({"images": True} if has_images else {})
    theirs = {"options": given(max_turns=_at(config, "env.max_steps"), **_options(name, config)), "chat": chat}
    merged = {key: values | (own.get(key) or {}) for key, values in theirs.items()}
    if name == "search" and not (own.get("data") or merged["options"].get("retriever")):
        raise OptionError("Search needs env.search.search_url, or else data='builtin' for generated questions.")
    split = _ALFWORLD_SPLITS.get(_at(config, f"env.{name}.eval_dataset"))
    return TrainerConfig(
        env=env,
        choices={"rewards": "outcome" if name in _PAID_BY_OUTCOME else ()} | own | merged | {"protocol": protocol},
        validation_split=split or Protocol.load(protocol).section(env.id).options.get("split", "validation"),
        train_batch_size=_at(config, "data.train_batch_size", needed=True),
        val_batch_size=_at(config, "data.val_batch_size", needed=True),
        group_size=max(_at(config, "env.rollout.n") or 1, 1),
        seed=_at(config, "env.seed") or 0,
    )


def _env_name(name: str) -> str:
    if name.lower() == "alfworld/alfredthorenv":
        raise OptionError("ALFWorld is played as text here: set env.env_name=alfworld/AlfredTWEnv.")
    return "alfworld" if name.lower() == "alfworld/alfredtwenv" else name


def _options(name: str, config: Any) -> dict[str, Any]:
    def own(key: str) -> Any:
        return _at(config, f"env.{name}.{key}")

    if name == "sokoban":
        sides = set(own("dim_room") or [None])
        if len(sides) > 1:
            raise OptionError(f"Generated rooms are square, unlike dim_room={list(own('dim_room'))}.")
        return {"size": sides.pop(), "boxes": own("num_boxes"), "search_depth": own("search_depth")}
    if name == "webshop":
        sizes = {True: "official-1k", False: "official-full"}
        goals = {True: "human", False: "synthetic"}
        return {"data": sizes.get(own("use_small")), "goals": goals.get(own("human_goals"))}
    if name == "search":  # the questions come with each reset, so none are downloaded
        return {"data": "builtin", "retriever": own("search_url"), "top_k": own("topk")}
    return {}


def _at(config: Any, path: str, needed: bool = False) -> Any:
    for key in path.split("."):
        config = config.get(key) if isinstance(config, Mapping) else getattr(config, key, None)
    if needed and config is None:
        raise OptionError(f"make_envs needs config.{path}.")
    return config


def _plain(value: Any) -> Any:
    """Without OmegaConf's containers."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if type(value).__name__ == "ListConfig" else value
