"""Advantages, in float64. Each estimator gives a number for every row, or for every token."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arlenvs import OptionError
from arlenvs_train.algorithms.switches import Switches, chosen
from arlenvs_train.algorithms.values import Array, gae
from arlenvs_train.sections import AutoTool, Critic

_EPSILON = 1e-6
_TIE = 1e-12


class Rows(NamedTuple):
    """What an advantage function receives. Each field has a value for each row.

    A row is one turn where history is a window, and a whole trajectory where it appends.

    Attributes:
        group: The rows that play the same task in this step have the same value.
        trajectory: The rows of one episode have the same value, and are in time order.
        reward: The row's part of the episode's return.
        own_reward: A reward that stays on its row, as the penalty for an invalid reply does.
        anchor: The observation before acting, by which GiGPO finds equal states.
        mask: A [row, token] matrix that is true for each token to be trained.
        entropy: The mean entropy of the row's tokens, under the policy before the step.
    """

    group: Sequence[Hashable]
    trajectory: Sequence[Hashable]
    reward: Array
    own_reward: Array
    anchor: Sequence[str]
    mask: NDArray[np.bool_]
    entropy: Array

    def score(self) -> Array:
        """The episode's return, and the row's own reward."""
        return _within(self.trajectory, self.reward, np.sum) + self.own_reward

    def step_return(self, gamma: float) -> Array:
        """For each row, the rewards from it to its trajectory's end, discounted by `gamma`, plus its own reward."""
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
        # Trajectories may tie while their turns differ by a penalty, which a deviation of 0 would blow up.
        result[members] = _centred(score[members], mean, std if switches.divide_by_std and std > _TIE else None)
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


def same_turn(rows: Rows, switches: Switches) -> Array:
    """RLAnything's: a turn is compared with the turns that have the same number in its group."""
    numbers = _within(rows.trajectory, np.zeros(len(rows.reward)), lambda members: np.arange(len(members)))
    score, result = rows.score(), np.zeros(len(rows.reward))
    for members in _members(zip(rows.group, numbers, strict=True)):
        if len(members) > 1:
            mean, std = _moments(score[members])
            result[members] = _centred(score[members], mean, std if switches.divide_by_std else None)
    return result


def plackett_luce(rows: Rows, switches: Switches) -> Array:
    """AutoTool's weights: an episode's chance to be ranked first in its group, where an average one has 1.

    A group whose episodes tie has the old policy as its target, and so gets 0.
    """
    returns = _within(rows.trajectory, rows.reward + rows.own_reward, np.sum) / (switches.autotool or AutoTool()).beta
    result = np.zeros(len(returns))
    for members in _members(rows.group):
        odds = np.exp(returns[members] - returns[members].max())
        of_each = [odds[own[0]] for own in _members(rows.trajectory[row] for row in members)]
        result[members] = 0 if np.allclose(odds, 1) else odds / np.mean(of_each)
    return result


def value_targets(rows: Rows, values: Array, switches: Switches) -> Array:
    """What a critic that gave these `values` is to learn, as [row, token]."""
    critic = switches.critic or Critic()
    if critic.across_turns:
        rewards, chains = rows.reward, rows.trajectory
    else:
        rewards, chains = rows.score() - rows.own_reward, range(len(values))
    discounts = {"gamma": switches.gamma, "lam": critic.lam}
    shared = gae(rewards, values, rows.mask, chains=chains, **discounts)
    own = gae(rows.own_reward, np.zeros(values.shape), rows.mask, chains=range(len(values)), **discounts)
    return np.where(rows.mask, values + shared + own, 0)


def _by_critic(rows: Rows, switches: Switches) -> Array:
    raise OptionError("advantage=gae needs a critic's values.")


ESTIMATORS: dict[str, Callable[[Rows, Switches], Array]] = {
    way.__name__: way
    for way in (grpo, dr_grpo, rloo, reinforce_pp, reinforce_pp_baseline, gigpo, empg, same_turn, plackett_luce)
} | {"gae": _by_critic}
BY_TURN = ("gigpo", "empg", "same_turn", "plackett_luce")  # these need a row for each turn
WITHOUT_GROUPS = ("gae", "reinforce_pp")  # these can learn from one episode of each task


def advantages(
    rows: Rows, switches: Switches, rng: np.random.Generator | None = None, *, critic_values: Array | None = None
) -> Array:
    """The advantage of each token.

    Args:
        rows: A step's rows.
        switches: Its `advantage` chooses the estimator.
        rng: It is used only by `shuffle_advantages`.
        critic_values: A [row, token] matrix, which `gae` needs.

    Returns:
        A [row, token] matrix, with 0 for padding.

    Raises:
        OptionError: An estimator of your own gave another shape.
    """
    if switches.advantage == "gae" and critic_values is not None:
        values = _whitened(value_targets(rows, critic_values, switches) - critic_values, rows.mask)
    else:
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


def _within(keys: Iterable[Hashable], values: Array, reduce: Callable[[Array], ArrayLike]) -> Array:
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
