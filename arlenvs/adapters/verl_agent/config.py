"""Their trainers' configuration, in our terms."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from arlenvs.core import registry
from arlenvs.core.errors import OptionError
from arlenvs.rollout.protocol import Protocol

# Their wrappers pay 10 for a win here, in place of the benchmark's reward.
_PAID_BY_OUTCOME = ("alfworld", "webshop")
_ALFWORLD_SPLITS = {"eval_in_distribution": "validation", "eval_out_of_distribution": "test"}


class Asked(NamedTuple):
    env: str
    choices: dict[str, Any]
    validation_split: str
    train_batch_size: int
    val_batch_size: int
    group_size: int
    seed: int


def read_config(config: Any, choices: Mapping[str, Any]) -> Asked:
    env = _env_name(str(_at(config, "env.env_name", needed=True)))
    env_id = registry.resolve(env)
    name, own = registry.short_name(env_id), _plain({**choices, **(_at(config, "env.arlenvs") or {})})
    protocol = own.get("protocol") or ("arlarena" if Protocol.load("arlarena").covers(env_id) else None)
    history, pictures = _at(config, "env.history_length"), _at(config, f"env.{name}.mode") == "rgb_array"
    chat = {"history": 2 if history is None else history} | ({"images": True} if pictures else {})
    options = {"max_turns": _at(config, "env.max_steps")} | _options(name, config)
    theirs = {"options": {key: value for key, value in options.items() if value is not None}, "chat": chat}
    merged = {key: values | (own.get(key) or {}) for key, values in theirs.items()}
    if name == "search" and not (own.get("data") or merged["options"].get("retriever")):
        raise OptionError("Search needs env.search.search_url, or else data='builtin' for generated questions.")
    split = _ALFWORLD_SPLITS.get(_at(config, f"env.{name}.eval_dataset"))
    return Asked(
        env,
        {"rewards": "outcome" if name in _PAID_BY_OUTCOME else ()} | own | merged | {"protocol": protocol},
        split or Protocol.load(protocol).part(env_id).options.get("split", "validation"),
        _at(config, "data.train_batch_size", needed=True),
        _at(config, "data.val_batch_size", needed=True),
        max(_at(config, "env.rollout.n") or 1, 1),
        _at(config, "env.seed") or 0,
    )


def _env_name(given: str) -> str:
    if given.lower() == "alfworld/alfredthorenv":
        raise OptionError("ALFWorld is played as text here: set env.env_name=alfworld/AlfredTWEnv.")
    return "alfworld" if given.lower() == "alfworld/alfredtwenv" else given


def _options(name: str, config: Any) -> dict[str, Any]:
    def own(key: str) -> Any:
        return _at(config, f"env.{name}.{key}")

    if name == "sokoban":
        sides = set(own("dim_room") or [None])
        if len(sides) > 1:
            raise OptionError(f"Generated rooms are square, unlike dim_room={list(own('dim_room'))}.")
        return {"size": sides.pop(), "boxes": own("num_boxes"), "search_depth": own("search_depth")}
    if name == "webshop":
        sizes, goals = {True: "official-1k", False: "official-full"}, {True: "human", False: "synthetic"}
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
