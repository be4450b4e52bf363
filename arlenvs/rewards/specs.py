"""Rewards as they are written on the command line and in recipes."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from arlenvs._support.settings import load_object
from arlenvs.errors import OptionError, unknown
from arlenvs.rewards.base import Reward
from arlenvs.rewards.judge import Judge
from arlenvs.rewards.rules import Function, Invalid, Length, Metric, Outcome, Overlong, ToolCalls
from arlenvs.rewards.shaping import Barrier, Lyapunov, Progress

_KINDS: dict[str, type[Reward]] = {
    kind.kind(): kind
    for kind in (Outcome, Metric, Invalid, Length, Overlong, ToolCalls, Judge, Progress, Lyapunov, Barrier)
}
# What each shaping mode adds to the outcome.
_MODES: dict[str, tuple[type[Reward], ...]] = {
    "outcome_only": (),
    "naive_dense": (Progress,),
    "lyapunov_only": (Lyapunov,),
    "full_clb": (Lyapunov, Barrier),
}
_RewardLike = Reward | str | Mapping[str, Any] | Callable[..., Any]
RewardsLike = _RewardLike | Iterable[_RewardLike] | None

_NEXT_SETTING = re.compile(r",\s*(?=\w+=)")


def parse(specs: RewardsLike) -> list[Reward]:
    """Rewards, from the forms in which users give them.

    Args:
        specs: One of these, or a list of them: `"kind,key=value"`, `{"kind": ..., key: value}`, a function of the
            episode, or a `Reward`. A kind is a reward's name, a shaping mode or `module:name`.

    Returns:
        The rewards. A shaping mode may stand for several.

    Raises:
        OptionError: A kind or a setting is unknown, or two rewards have one name.
    """
    rewards = [reward for spec in _listed(specs) for reward in _build(spec)]
    for name, count in Counter(reward.name for reward in rewards).items():
        if count > 1:
            raise OptionError(f"Two rewards are called {name!r}. Leave one out, or give it name=OTHER.")
    return rewards


def displaced(specs: RewardsLike) -> list[str]:
    """The names of the parts that these rewards push out of a run: a shaping mode replaces any other."""
    has_mode = any(str(settings.get("kind")).lower() in _MODES for settings in _listed(specs))
    return [part.kind() for parts in _MODES.values() for part in parts] if has_mode else []


def _listed(specs: RewardsLike) -> Iterator[dict[str, Any]]:
    many = specs if isinstance(specs, Iterable) and not isinstance(specs, str | Mapping | Reward) else [specs]
    for spec in many:
        if isinstance(spec, str):
            kind, *pairs = _NEXT_SETTING.split(spec.strip())
            yield {"kind": kind} | dict(pair.split("=", 1) for pair in pairs)
        elif spec is not None:
            yield dict(spec) if isinstance(spec, Mapping) else {"kind": spec}


def _build(settings: dict[str, Any]) -> Iterator[Reward]:
    kind = settings.pop("kind", None)
    owner = f"The reward {getattr(kind, '__name__', kind)}"
    if isinstance(kind, str) and kind.lower() in _MODES:
        # `weight` scales the shaping, and the other settings are the outcome's.
        weight = {"weight": settings.pop("weight")} if "weight" in settings and _MODES[kind.lower()] else {}
        yield Outcome.parse(settings, owner)
        yield from (part.parse(weight, owner) for part in _MODES[kind.lower()])
        return
    if isinstance(kind, str):
        kind = load_object(kind) if ":" in kind else _KINDS.get(kind.lower(), kind)
    if isinstance(kind, Reward):
        yield kind.parse(dict(kind) | settings, owner) if settings else kind
    elif isinstance(kind, type) and issubclass(kind, Reward):
        yield kind.parse(settings, owner)
    elif callable(kind):
        yield Function.parse(settings | {"function": kind}, owner)
    else:
        raise OptionError(f"{unknown('reward', kind, [*_KINDS, *_MODES, 'module:function'])} Write KIND,KEY=VALUE.")
