"""Policy losses, which give each token's loss, and aggregations, which give its weight. Both are [row, token] matrices.

Weights are worked out on a whole mini-batch. Its parts then only add up, so the gradient is the same
for any micro-batch size and any number of ranks.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from arlenvs_train.algorithms.switches import Switches, chosen

_LOG_LIMIT = 20  # keeps an exponential finite


class Tokens(NamedTuple):
    """What a loss function receives: [row, token] matrices of the sampled tokens alone, padded on the right.

    Attributes:
        mask: True for a token, and false for padding.
        advantage: Each token's advantage.
        old_log_prob: Its log-probability before this step's first update.
        log_prob: Its log-probability now. This one carries the gradient.
    """

    mask: Tensor
    advantage: Tensor
    old_log_prob: Tensor
    log_prob: Tensor

    @property
    def log_ratio(self) -> Tensor:
        """`log_prob` minus `old_log_prob`, and 0 for padding."""
        return torch.where(self.mask, self.log_prob - self.old_log_prob, 0)

    @property
    def ratio(self) -> Tensor:
        """The importance ratio of each token, kept within a range that cannot overflow."""
        return self.log_ratio.clamp(-_LOG_LIMIT, _LOG_LIMIT).exp()

    @property
    def sequence_ratio(self) -> Tensor:
        """The row's geometric mean of ratios, whose gradient goes to each token alone."""
        mean = self.row_mean(self.log_ratio).detach()
        return (mean + (self.log_prob - self.log_prob.detach())).clamp(max=10).exp()

    def row_mean(self, values: Tensor) -> Tensor:
        """The mean of `values` over each row's tokens, as a [row, 1] matrix."""
        return torch.where(self.mask, values, 0).sum(1, keepdim=True) / self.mask.sum(1, keepdim=True).clamp(min=1)


def ppo_clip(tokens: Tokens, switches: Switches) -> Tensor:
    loss = _clipped(tokens.ratio, tokens.advantage, switches)
    if switches.dual_clip is None:
        return loss
    return torch.where(tokens.advantage < 0, torch.minimum(loss, -switches.dual_clip * tokens.advantage), loss)


def gspo(tokens: Tokens, switches: Switches) -> Tensor:
    return _clipped(tokens.sequence_ratio, tokens.advantage, switches)


def cispo(tokens: Tokens, switches: Switches) -> Tensor:
    """Clips the weight of the gradient, and so drops no token."""
    weight = tokens.ratio.clamp(1 - switches.eps_low, 1 + switches.eps_high).detach()
    return -weight * tokens.advantage * tokens.log_prob


def sapo(tokens: Tokens, switches: Switches) -> Tensor:
    """A smooth gate in place of the clip."""
    tau = torch.full_like(tokens.advantage, switches.tau_neg).masked_fill(tokens.advantage > 0, switches.tau_pos)
    return -tokens.advantage * 4 / tau * torch.sigmoid(tau * (tokens.ratio - 1))


def likelihood(tokens: Tokens, switches: Switches) -> Tensor:
    """Cross-entropy, in which the advantage is each token's weight."""
    return -tokens.advantage * tokens.log_prob


LOSSES: dict[str, Callable[[Tokens, Switches], Tensor]] = {
    loss.__name__: loss for loss in (ppo_clip, gspo, cispo, sapo, likelihood)
}


def standard_scores(values: Tensor, mask: Tensor) -> Tensor:
    """Over the tokens in the mask. They are all 0 where those are equal, or fewer than two."""
    sample = values[mask].double()
    deviation = sample.std() if len(sample) > 1 and sample.min() < sample.max() else torch.inf
    return torch.where(mask, (values - sample.mean()) / deviation, 0)


def with_gradient_past_clip(losses: Tensor, tokens: Tokens, chosen_tokens: Tensor, switches: Switches) -> Tensor:
    """AEPO's clip: the same losses, but a chosen token above the upper bound has the gradient of one on it."""
    is_above = (tokens.advantage > 0) & (tokens.ratio > 1 + switches.eps_high)
    return torch.where(chosen_tokens & is_above, losses * (tokens.log_prob - tokens.log_prob.detach()).exp(), losses)


def sequence_mask(tokens: Tokens, delta: float | None) -> Tensor:
    """The mask without the rows of negative advantage that the policy has already left by more than `delta`."""
    if delta is None:
        return tokens.mask
    return tokens.mask & ~((tokens.row_mean(tokens.advantage) < 0) & (-tokens.row_mean(tokens.log_ratio) > delta))


def kl(log_prob: Tensor, ref_log_prob: Tensor) -> Tensor:
    """Schulman's k3 estimate."""
    log_ratio = (ref_log_prob - log_prob).clamp(-_LOG_LIMIT, _LOG_LIMIT)
    return (log_ratio.exp() - log_ratio - 1).clamp(-10, 10)


def _clipped(ratio: Tensor, advantage: Tensor, switches: Switches) -> Tensor:
    return torch.maximum(-advantage * ratio, -advantage * ratio.clamp(1 - switches.eps_low, 1 + switches.eps_high))


def token_mean(mask: Tensor) -> Tensor:
    return mask / (mask.sum() + 1e-8)


def seq_mean_token_mean(mask: Tensor) -> Tensor:
    lengths = mask.sum(1, keepdim=True)
    return mask / lengths.clamp(min=1) / (lengths > 0).sum().clamp(min=1)


def seq_mean_token_sum(mask: Tensor) -> Tensor:
    return mask / len(mask)


AGGREGATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    way.__name__.replace("_", "-"): way for way in (token_mean, seq_mean_token_mean, seq_mean_token_sum)
}


def weights(mask: Tensor, aggregation: str) -> Tensor:
    """The weight of each token in the loss.

    Args:
        mask: A [row, token] matrix that is true for each token to be trained.
        aggregation: A name such as `token-mean`, or `module:function`.
    """
    return chosen("aggregation", aggregation, AGGREGATIONS)(mask.double()) * mask  # type: ignore[no-any-return]


def part_of(matrix: Tensor, rows: list[int], like: Tensor) -> Tensor:
    """These rows of a mini-batch's matrix, with the width, the device and the precision of `like`."""
    part = matrix[rows, : like.shape[1]].to(like.device)
    return part.to(like.dtype) if part.is_floating_point() else part


def weighted(values: Tensor, token_weights: Tensor) -> Tensor:
    """Their sum, in which a token of no weight counts for nothing even if its value is not finite."""
    return torch.where(token_weights != 0, values * token_weights, 0).sum()
