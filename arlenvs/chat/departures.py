"""The settings in which a run departs from its protocol, which every report names."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from arlenvs.chat.chat import Chat
from arlenvs.chat.protocol import ChatOptions, Section
from arlenvs.core.env import Env
from arlenvs.core.tasks import UnknownSplitError, choose_split

_NOT_SAMPLING = ("weights", "send_seed", "noise", "tokens", "max_calls")  # no protocol fixes these
Comparison = tuple[str, Any, Any]  # a setting, the protocol's value and the run's


def departures(chat: Chat, policy_settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Where a protocol is silent it means the default, but leaves data, split and sampling free."""
    section = chat.protocol.section(chat.unwrapped.id)
    sampling = (
        (key, section.sampling.get(key), value)
        for key, value in policy_settings.items()
        if section.sampling and key not in _NOT_SAMPLING
    )
    comparisons = (*_of_env(chat.unwrapped, section), *_of_chat(chat, section), *sampling)
    return {key: {"protocol": fixed, "run": used} for key, fixed, used in comparisons if fixed != used}


def _of_env(env: Env[Any], section: Section) -> Iterator[Comparison]:
    if "data" in section.options:
        yield "data", section.options["data"], env.data
    if "split" in section.options:
        try:
            yield "split", choose_split(section.options["split"], env.splits, env.data), env.split
        except UnknownSplitError:
            yield "split", section.options["split"], env.split
    usual = (gym.registry[env.id].kwargs if env.id in gym.registry else {}) | section.options
    yield "max_turns", usual.get("max_turns", env.default_max_turns()), env.max_turns
    for key, used in env.rule_options().items():
        field = env.options_type.model_fields.get(key)
        default = field and field.get_default(call_default_factory=True)
        # A run records a tool, a checker or a retriever by a name, which never equals the thing itself.
        if field and key in usual and _listed(getattr(env.options, key)) == _listed(usual[key]):
            continue
        if key in usual or (field and getattr(env.options, key) != default):
            yield key, usual.get(key, default), used


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _of_chat(chat: Chat, section: Section) -> Iterator[Comparison]:
    fixed = section.chat_options(type(chat.prompt), {})
    yield "history", chat.prompt.history if fixed.history is None else fixed.history, chat.history
    for key in sorted(ChatOptions.model_fields.keys() - {"history", "template"}):
        yield key, getattr(fixed, key), getattr(chat.options, key)
    template = chat.options.template
    if template and section.prompt_file:
        digest = hashlib.sha256(Path(template).expanduser().read_bytes()).hexdigest()
        if digest != section.prompt_file.sha256:
            yield "template", section.prompt_file.url.rpartition("/")[2], template
    else:
        yield "template", fixed.template, template
