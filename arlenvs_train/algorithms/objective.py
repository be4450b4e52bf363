"""What a learner minimises on one mini-batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from arlenvs import OptionError
from arlenvs_train.algorithms.losses import LOSSES, Tokens, kl, sequence_mask, weights
from arlenvs_train.algorithms.switches import Switches, chosen


@dataclass(frozen=True)
class Objective:
    """policy + kl_coef * KL - entropy_coef * entropy."""

    switches: Switches
    tokens: Tokens
    ref_log_prob: Tensor
    policy_weights: Tensor
    term_weights: Tensor  # of KL and entropy, which the sequence mask leaves alone

    @classmethod
    def of(
        cls,
        tokens: Tokens,
        ref_log_prob: Tensor,
        switches: Switches,
        max_tokens: int,
        sampled_log_prob: Tensor | None = None,
    ) -> Self:
        """`tokens.log_prob` serves only the sequence mask, which must be known before any part is summed."""
        kept = sequence_mask(tokens, switches.seq_mask_delta)
        counted = tokens.mask if switches.masked_rows_count else kept
        policy = weights(counted, switches.aggregation) * kept / (max_tokens if switches.divide_by_max_tokens else 1)
        if switches.importance_cap and sampled_log_prob is not None:
            policy = policy * (tokens.old_log_prob - sampled_log_prob).exp().clamp(max=switches.importance_cap)
        return cls(switches, tokens, ref_log_prob, policy, weights(tokens.mask, switches.aggregation))

    def _rearranged(self, move: Callable[[Tensor], Tensor]) -> Self:
        """With each token in another place, and with its own advantage and weights."""
        others = map(move, (self.ref_log_prob, self.policy_weights, self.term_weights))
        return type(self)(self.switches, Tokens(*map(move, self.tokens)), *others)

    def terms(self, rows: list[int], log_prob: Tensor, entropy: Tensor) -> dict[str, Tensor]:
        """The share of `rows` in each term. `total` is the one to minimise."""
        mask, advantage, old_log_prob = (_part(matrix, rows, log_prob) for matrix in self.tokens[:3])
        losses = chosen("loss", self.switches.loss, LOSSES)(
            Tokens(mask, advantage, old_log_prob, log_prob), self.switches
        )
        if getattr(losses, "shape", None) != mask.shape:
            raise OptionError(f"loss={self.switches.loss} must give a [row, token] tensor, not {losses!r:.40}.")
        term_weights = _part(self.term_weights, rows, log_prob)
        policy = _weighted(losses, _part(self.policy_weights, rows, log_prob))
        divergence = _weighted(kl(log_prob, _part(self.ref_log_prob, rows, log_prob)), term_weights)
        bonus = _weighted(entropy, term_weights)
        total = policy + self.switches.kl_coef * divergence - self.switches.entropy_coef * bonus
        return {"total": total, "policy": policy, "kl": divergence, "entropy": bonus}


@dataclass(frozen=True)
class Likelihood:
    """Behaviour cloning."""

    weights: Tensor

    def terms(self, rows: list[int], log_prob: Tensor, entropy: Tensor) -> dict[str, Tensor]:
        return {"total": _weighted(-log_prob, _part(self.weights, rows, log_prob))}


def _part(matrix: Tensor, rows: list[int], like: Tensor) -> Tensor:
    part = matrix[rows, : like.shape[1]].to(like.device)
    return part.to(like.dtype) if part.is_floating_point() else part


def _weighted(values: Tensor, token_weights: Tensor) -> Tensor:
    return torch.where(token_weights != 0, values * token_weights, 0).sum()
