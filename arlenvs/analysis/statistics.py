"""Estimates with 95% intervals. The samples of one task are not independent, so all are clustered."""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Keys = NDArray[np.int64]

_Z = 1.959964
# Student's t for 1 to 4 degrees of freedom. Beyond them a series is good to 0.005.
_SMALL_T = (12.706, 4.303, 3.182, 2.776)


class Estimate(TypedDict):
    mean: float
    low: float
    high: float


def bounded_mean(values: Floats, clusters: Keys) -> Estimate:
    """The mean of values from 0 to 1.

    The interval is Wilson's, at the sample size that would give the clustered variance. So it stays
    inside 0 to 1, and keeps a width when every episode wins or loses.
    """
    mean, variance, count = _clustered(values, clusters)
    spread = max(mean * (1 - mean), 0.0)
    size = float(count)
    if variance > 1e-15 and spread > 0:
        size = spread / variance
        if np.isin(values, (0, 1)).all():  # wins and losses never say more than their number
            size = min(size, len(values))
    weight = _Z**2 / size
    centre = (mean + weight / 2) / (1 + weight)
    half = math.sqrt(weight * spread + weight**2 / 4) / (1 + weight)
    return {"mean": mean, "low": min(max(centre - half, 0.0), mean), "high": max(min(centre + half, 1.0), mean)}


def mean_difference(differences: Floats, clusters: Keys) -> Estimate:
    """The mean of paired differences from -1 to 1, with Student's interval."""
    mean, variance, count = _clustered(differences, clusters)
    # Equal differences have no variance, yet a share of tasks as large as Wilson's bound could differ.
    half = _student(count - 1) * math.sqrt(variance) if variance > 1e-15 else _Z**2 / (count + _Z**2)
    return {"mean": mean, "low": max(mean - half, -1.0), "high": min(mean + half, 1.0)}


def mean_interval(values: Sequence[float]) -> dict[str, float | None]:
    """A mean with Student's 95% interval.

    Args:
        values: Independent numbers, such as the results of several seeds.

    Returns:
        `mean`, `low` and `high`. With one value, the last two are None.
    """
    mean = float(np.mean(values))
    if len(values) < 2:
        return {"mean": mean, "low": None, "high": None}
    half = _student(len(values) - 1) * float(np.std(values, ddof=1)) / math.sqrt(len(values))
    return {"mean": mean, "low": mean - half, "high": mean + half}


def pass_at_k(successes: Floats, tasks: Keys, k: int) -> float | None:
    """The unbiased chance that one of k samples wins, over the tasks that have k samples."""
    _, task_of, tried = np.unique(tasks, return_inverse=True, return_counts=True)
    lost = (tried - np.bincount(task_of, successes))[tried >= k]
    tried = tried[tried >= k]
    if not len(tried):
        return None
    all_lose = np.ones(len(tried))
    for drawn in range(k):
        all_lose *= np.maximum(lost - drawn, 0) / (tried - drawn)
    return float(1 - all_lose.mean())


def majority(successes: Floats, tasks: Keys, answers: Keys) -> float:
    """The share of tasks whose commonest answer is right. A tie is shared, and the answer 0 casts no vote."""
    voted = answers != 0
    groups, group_of, votes = np.unique(
        np.stack([tasks, answers])[:, voted], axis=1, return_inverse=True, return_counts=True
    )
    right = np.bincount(group_of.ravel(), successes[voted]) / votes
    task_of = np.unique(groups[0], return_inverse=True)[1]
    most = np.zeros(task_of.max() + 1, votes.dtype)
    np.maximum.at(most, task_of, votes)
    leads = votes == most[task_of]
    return float((np.bincount(task_of, right * leads) / np.bincount(task_of, leads)).sum() / len(np.unique(tasks)))


def _clustered(values: Floats, clusters: Keys) -> tuple[float, float, int]:
    """The mean, its cluster-robust variance, and the number of clusters."""
    mean = float(values.mean())
    order = np.argsort(clusters)
    starts = np.flatnonzero(np.diff(clusters[order], prepend=-1))
    totals = np.add.reduceat(values[order] - mean, starts)
    count = len(totals)
    variance = float(totals @ totals) / len(values) ** 2 * count / (count - 1) if count > 1 else 0.0
    return mean, variance, count


def _student(freedom: int) -> float:
    if freedom <= len(_SMALL_T):
        return _SMALL_T[freedom - 1]
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return _Z + sum(term / freedom**power for power, term in enumerate(terms, 1))
