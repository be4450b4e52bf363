"""What a critic is taught: GAE's targets, and the clipped loss against them."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from arlenvs_train.algorithms.losses import part_of, weighted

Array = NDArray[np.float64]


def gae(
    rewards: Array, values: Array, mask: NDArray[np.bool_], *, chains: Sequence[Hashable], gamma: float, lam: float
) -> Array:
    """Each token's advantage before whitening. Masked tokens are passed over, and discount nothing.

    Args:
        rewards: One for each row, which its last token earns. Where all are masked, the token before them does.
        values: The critic's, as [row, token].
        mask: The tokens that count.
        chains: Rows with the same name here are one sequence, in their order.
        gamma: The discount for each token.
        lam: GAE's lambda.
    """
    numbers = {name: number for number, name in enumerate(dict.fromkeys(chains))}
    chain_of = np.array([numbers[name] for name in chains])
    unearned, next_value, next_advantage = np.zeros((3, len(numbers)))  # of each chain, walking backwards
    advantages = np.zeros(values.shape)
    for wave in _from_the_end(chains):
        unearned[chain_of[wave]] += rewards[wave]
        for token in np.flatnonzero(mask[wave].any(0))[::-1]:
            rows = wave[mask[wave, token]]
            own = chain_of[rows]
            surprise = unearned[own] + gamma * next_value[own] - values[rows, token]
            advantages[rows, token] = next_advantage[own] = surprise + gamma * lam * next_advantage[own]
            next_value[own] = values[rows, token]
            unearned[own] = 0
    return advantages


def _from_the_end(chains: Sequence[Hashable]) -> Iterator[NDArray[np.intp]]:
    """The last row of every chain, then the one before it, and so on."""
    seen = Counter[Hashable]()
    depths = np.zeros(len(chains), int)
    for row in reversed(range(len(chains))):
        depths[row] = seen[chains[row]]
        seen[chains[row]] += 1
    return (np.flatnonzero(depths == depth) for depth in range(depths.max() + 1))


@dataclass(frozen=True)
class ValueLoss:
    """Half the squared error, or that of the prediction clipped to around the old value, if that is larger."""

    old_values: Tensor
    targets: Tensor
    weights: Tensor
    clip: float

    def errors(self, rows: list[int], values: Tensor) -> tuple[Tensor, Tensor]:
        """The squared errors of these rows' `values`, as they are and clipped."""
        old, targets = part_of(self.old_values, rows, values), part_of(self.targets, rows, values)
        return (values - targets) ** 2, (values.clamp(old - self.clip, old + self.clip) - targets) ** 2

    def terms(self, rows: list[int], values: Tensor, unused: Tensor) -> dict[str, Tensor]:
        """The share of `rows` in the loss."""
        plain, clipped = self.errors(rows, values)
        return {
            "total": weighted(torch.where(clipped > plain, clipped, plain) / 2, part_of(self.weights, rows, values))
        }
