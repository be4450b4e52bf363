"""The settings in which a run departs from its protocol, which every report names."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from arlenvs.core.env import Env
from arlenvs.core.splits import UnknownSplitError, choose_split
from arlenvs.rollout.chat import Chat
from arlenvs.rollout.protocol import Part
from arlenvs.rollout.settings import ChatOptions

_NOT_SAMPLING = ("weights", "send_seed", "noise")  # they say who plays, which no protocol fixes
Comparison = tuple[str, Any, Any]  # a setting, the protocol's value and the run's


def departures(chat: Chat, policy_settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Where a protocol is silent it means the default, but leaves data, split and sampling free."""
    part = chat.protocol.part(chat.unwrapped.id)
    sampling = (
        (key, part.sampling.get(key), value)
        for key, value in policy_settings.items()
        if part.sampling and key not in _NOT_SAMPLING
    )
    comparisons = (*_of_env(chat.unwrapped, part), *_of_chat(chat, part), *sampling)
    return {key: {"protocol": fixed, "run": used} for key, fixed, used in comparisons if fixed != used}


def _of_env(env: Env[Any], part: Part) -> Iterator[Comparison]:
    if "data" in part.options:
        yield "data", part.options["data"], env.data
    if "split" in part.options:
        try:
            yield "split", choose_split(part.options["split"], env.splits, env.data), env.split
        except UnknownSplitError:
            yield "split", part.options["split"], env.split
    usual = (gym.registry[env.id].kwargs if env.id in gym.registry else {}) | part.options
    yield "max_turns", usual.get("max_turns", env.default_max_turns()), env.max_turns
    for key, used in env.rule_options().items():
        field = env.options_type.model_fields.get(key)
        default = field and field.get_default(call_default_factory=True)
        if key in usual or (field and getattr(env.options, key) != default):
            yield key, usual.get(key, default), used


def _of_chat(chat: Chat, part: Part) -> Iterator[Comparison]:
    fixed = ChatOptions(**part.chat)
    yield "history", chat.prompt.history if fixed.history is None else fixed.history, chat.history
    for key in sorted(ChatOptions.model_fields.keys() - {"history", "template"}):
        yield key, getattr(fixed, key), getattr(chat.options, key)
    template = chat.options.template
    if template and part.prompt_file:
        digest = hashlib.sha256(Path(template).expanduser().read_bytes()).hexdigest()
        if digest != part.prompt_file.sha256:
            yield "template", part.prompt_file.url.rpartition("/")[2], template
    else:
        yield "template", fixed.template, template
