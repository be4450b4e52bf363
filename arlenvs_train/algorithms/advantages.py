"""Advantages, in float64. Each estimator gives a number for every row, or for every token."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arlenvs import OptionError
from arlenvs_train.algorithms.switches import Switches, chosen

Array = NDArray[np.float64]

_EPSILON = 1e-6


class Rows(NamedTuple):
    """A value for each row. The rows of a trajectory are in time order."""

    group: Sequence[Hashable]
    trajectory: Sequence[Hashable]
    reward: Array  # joins the episode's return
    own_reward: Array  # stays on its row, as the invalid-reply penalty does
    anchor: Sequence[str]  # the observation before acting
    mask: NDArray[np.bool_]  # [row, token]
    entropy: Array  # the row's mean, under the old policy

    def score(self) -> Array:
        """The episode's return, and the row's own reward."""
        return _within(self.trajectory, self.reward, np.sum) + self.own_reward

    def step_return(self, gamma: float) -> Array:
        returns, ahead = np.zeros(len(self.reward)), defaultdict[Hashable, float](float)
        for row in reversed(range(len(returns))):
            returns[row] = ahead[self.trajectory[row]] = self.reward[row] + gamma * ahead[self.trajectory[row]]
        return returns + self.own_reward


def grpo(rows: Rows, switches: Switches) -> Array:
    score, result = rows.score(), np.zeros(len(rows.reward))
    for members in _members(rows.group):
        sample = score[members]
        if switches.statistics == "trajectory":
            sample = np.array([sample[at].mean() for at in _members(rows.trajectory[row] for row in members)])
        mean, std = _moments(sample) if len(sample) > 1 else (0.0, 1.0)
        result[members] = _centred(score[members], mean, std if switches.divide_by_std else None)
    return result


def dr_grpo(rows: Rows, switches: Switches) -> Array:
    return grpo(rows, switches.model_copy(update={"divide_by_std": False}))


def rloo(rows: Rows, switches: Switches) -> Array:
    units = rows.trajectory if switches.statistics == "trajectory" else range(len(rows.group))
    sizes = _within(rows.group, np.array(units), lambda members: len(set(members)))
    return dr_grpo(rows, switches) * sizes / np.maximum(sizes - 1, 1)


def reinforce_pp(rows: Rows, switches: Switches) -> Array:
    tokens_left = rows.mask.sum(1, keepdims=True) - rows.mask.cumsum(1)
    return _whitened(switches.gamma**tokens_left * rows.score()[:, None], rows.mask)


def reinforce_pp_baseline(rows: Rows, switches: Switches) -> Array:
    return _whitened(dr_grpo(rows, switches)[:, None] * rows.mask, rows.mask)


def gigpo(rows: Rows, switches: Switches) -> Array:
    """GRPO, plus a second comparison among the turns of a group that saw the same observation."""
    returns, by_step = rows.step_return(switches.gamma), np.zeros(len(rows.reward))
    for members in _members(_clusters(rows, switches.similarity_threshold)):
        if len(members) > 1:
            mean, std = _moments(returns[members])
            by_step[members] = _centred(returns[members], mean, std if switches.divide_by_std else None)
    return grpo(rows, switches) + switches.step_weight * by_step


def empg(rows: Rows, switches: Switches) -> Array:
    """Confident turns weigh more, and a turn earns a bonus if the next is confident."""
    doubt = (rows.entropy - rows.entropy.min()) / (np.ptp(rows.entropy) + 1e-8)
    scale, bonus = np.exp(-switches.empg_k * doubt), np.zeros(len(doubt))
    for members in _members(rows.trajectory):
        bonus[members[:-1]] = switches.empg_zeta * np.exp(-switches.empg_k_next * doubt[members[1:]])
    shaped: Array = scale / (scale.mean() + 1e-8) * grpo(rows, switches) + bonus
    return shaped - float(shaped.mean())


ESTIMATORS: dict[str, Callable[[Rows, Switches], Array]] = {
    way.__name__: way for way in (grpo, dr_grpo, rloo, reinforce_pp, reinforce_pp_baseline, gigpo, empg)
}
BY_TURN = ("gigpo", "empg")  # these need a row for each turn


def advantages(rows: Rows, switches: Switches, rng: np.random.Generator | None = None) -> Array:
    """The [row, token] matrix of the chosen estimator."""
    values = np.asarray(chosen("advantage", switches.advantage, ESTIMATORS)(rows, switches), np.float64)
    if values.shape not in (rows.mask.shape, rows.reward.shape):
        raise OptionError(f"advantage={switches.advantage} gave the shape {values.shape}, not {rows.reward.shape}.")
    if switches.shuffle_advantages:
        values = np.random.default_rng(rng).permutation(values)
    return np.where(rows.mask, values.reshape(len(values), -1), 0)


def _members(keys: Iterable[Hashable]) -> list[list[int]]:
    found = defaultdict(list)
    for row, key in enumerate(keys):
        found[key].append(row)
    return list(found.values())


def _within(keys: Iterable[Hashable], values: Array, reduce: Callable[[Array], float]) -> Array:
    result = np.zeros(len(values))
    for members in _members(keys):
        result[members] = reduce(values[members])
    return result


def _moments(sample: Array) -> tuple[float, float]:
    return sample.mean(), sample.std(ddof=1)


def _centred(values: Array, mean: float, std: float | None) -> Array:
    """Ties give exactly 0. They can differ from their mean by rounding, which a tiny deviation would magnify."""
    gaps = np.where(np.abs(values - mean) <= 1e-12 * abs(mean), 0, values - mean)
    return gaps if std is None else gaps / (std + _EPSILON)


def _whitened(values: Array, mask: NDArray[np.bool_]) -> Array:
    if mask.sum() < 2:
        return np.zeros_like(values)
    return _centred(values, values[mask].mean(), None) / np.sqrt(values[mask].var(ddof=1) + 1e-8)  # type: ignore[no-any-return]


def _clusters(rows: Rows, threshold: float | None) -> Iterable[Hashable]:
    """Each row joins the first cluster of its group whose first anchor is like its own."""
    firsts: defaultdict[Hashable, list[str]] = defaultdict(list)
    for group, anchor in zip(rows.group, rows.anchor, strict=True):
        if threshold is not None:
            alike = (first for first in firsts[group] if _is_alike(anchor, first, threshold))
            anchor = next(alike, anchor)
            if anchor not in firsts[group]:
                firsts[group].append(anchor)
        yield group, anchor


def _is_alike(new: str, first: str, threshold: float) -> bool:
    if new == first:
        return True
    matcher = SequenceMatcher(None, new, first)
    return matcher.quick_ratio() >= threshold and matcher.ratio() >= threshold
