"""Which groups a step trains on. A filter calls `draw(count)` to have fresh groups played."""

from collections.abc import Callable

import numpy as np

from arlenvs import Episode, OptionError
from arlenvs_train.algorithms.switches import Switches, chosen

Group = list[Episode]  # of one task
Draw = Callable[[int], list[Group]]


def none(draw: Draw, size: int, switches: Switches, rng: np.random.Generator) -> list[Group]:
    return draw(size)


def dynamic(draw: Draw, size: int, switches: Switches, rng: np.random.Generator) -> list[Group]:
    """Draws until it holds enough groups with unequal outcomes. The last try fills up with the others."""
    kept: list[Group] = []
    for _ in range(switches.filter_tries):
        drawn = [(group, np.ptp(_outcomes(group, switches)) > 0) for group in draw(size)]
        kept += [group for group, is_informative in drawn if is_informative]
        if len(kept) >= size:
            break
    return (kept + [group for group, is_informative in drawn if not is_informative])[:size]


def oversample(draw: Draw, size: int, switches: Switches, rng: np.random.Generator) -> list[Group]:
    """ARLArena's filter for math: one large draw, whose informative groups are repeated or thinned out."""
    kept = [group for group in draw(size * switches.filter_tries) if np.std(_outcomes(group, switches), ddof=1) >= 1e-3]
    repeats, rest = divmod(size, len(kept)) if kept else (0, 0)
    return kept * repeats + [kept[at] for at in sorted(rng.permutation(len(kept))[:rest])]


def mixed(draw: Draw, size: int, switches: Switches, rng: np.random.Generator) -> list[Group]:
    """RLAnything's filter: one draw, without the groups that are nearly all won or nearly all lost."""
    return [group for group in draw(size) if 1 / 8 <= success_of(group) <= 7 / 8]


FILTERS = {way.__name__: way for way in (none, dynamic, oversample, mixed)}


def success_of(group: Group) -> float:
    """The share of its episodes that won."""
    return sum(bool(episode.success) for episode in group) / len(group)


def select_groups(draw: Draw, size: int, step: int, switches: Switches, rng: np.random.Generator) -> list[Group]:
    """The groups that a step trains on.

    Args:
        draw: `draw(n)` plays n more groups.
        size: How many are wanted.
        step: The step's number, from 1. No filter applies during `filter_warmup`.
        switches: Its `filter` chooses the rule.
        rng: For the rule's random choices.

    Raises:
        OptionError: A filter of your own gave no list.
    """
    name = switches.filter if step > switches.filter_warmup else "none"
    groups = chosen("filter", name, FILTERS)(draw, size, switches, rng)
    if not isinstance(groups, list):
        raise OptionError(f"filter={name} must return a list of groups, not {groups!r:.40}.")
    return groups


def _outcomes(group: Group, switches: Switches) -> list[float]:
    """Without penalties and shaping, which would make nearly every group informative."""
    if switches.filter_on == "success":
        return [float(episode.success or 0) for episode in group]
    return [round(sum(episode.rewards("outcome")), 9) for episode in group]  # equal sums in another order tie
