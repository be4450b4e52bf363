"""What a learner minimises on one mini-batch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from arlenvs import OptionError
from arlenvs_train.algorithms.losses import (
    LOSSES,
    Tokens,
    kl,
    part_of,
    sequence_mask,
    standard_scores,
    weighted,
    weights,
    with_gradient_past_clip,
)
from arlenvs_train.algorithms.switches import Switches, chosen


@dataclass(frozen=True)
class Objective:
    """policy + kl_coef * KL - entropy_coef * entropy."""

    switches: Switches
    tokens: Tokens
    ref_log_prob: Tensor
    policy_weights: Tensor
    term_weights: Tensor  # of KL and entropy, which the sequence mask leaves alone
    past_clip: Tensor | None = None  # the tokens that keep a gradient above the clip

    @classmethod
    def of(
        cls,
        tokens: Tokens,
        ref_log_prob: Tensor,
        switches: Switches,
        max_tokens: int,
        sampled_log_prob: Tensor | None = None,
        entropy: Tensor | None = None,
    ) -> Self:
        """Prepare the loss of a whole mini-batch, so that `terms` can add it up in parts of any size.

        Args:
            tokens: The mini-batch. Its `log_prob` is needed only for the sequence mask.
            ref_log_prob: Each token's log-probability under the reference model.
            switches: The algorithm.
            max_tokens: The longest reply allowed, by which `divide_by_max_tokens` divides.
            sampled_log_prob: Each token's log-probability when it was sampled, for `importance_cap`.
            entropy: Each token's entropy, for AEPO.

        Raises:
            OptionError: The method is AEPO, and `entropy` is missing.
        """
        past_clip = None
        if switches.aepo:
            if entropy is None:
                raise OptionError("aepo needs the entropy of each token.")
            doubt = standard_scores(entropy, tokens.mask)
            tokens = tokens._replace(advantage=tokens.advantage * (1 + switches.aepo.entropy_weight * doubt))
            past_clip = tokens.mask if switches.aepo.variant == "authors" else doubt <= 0
        kept = sequence_mask(tokens, switches.seq_mask_delta)
        counted = tokens.mask if switches.masked_rows_count else kept
        policy = weights(counted, switches.aggregation) * kept / (max_tokens if switches.divide_by_max_tokens else 1)
        if switches.importance_cap and sampled_log_prob is not None:
            policy = policy * (tokens.old_log_prob - sampled_log_prob).exp().clamp(max=switches.importance_cap)
        return cls(switches, tokens, ref_log_prob, policy, weights(tokens.mask, switches.aggregation), past_clip)

    def _rearranged(self, move: Callable[[Tensor], Tensor]) -> Self:
        """With each token in another place, and with its own advantage and weights."""
        moved = {name: move(matrix) for name, matrix in vars(self).items() if isinstance(matrix, Tensor)}
        return replace(self, tokens=Tokens(*map(move, self.tokens)), **moved)  # type: ignore[arg-type]

    def terms(self, rows: list[int], log_prob: Tensor, entropy: Tensor) -> dict[str, Tensor]:
        """What some rows add to each term of the loss.

        Args:
            rows: Their numbers in the mini-batch.
            log_prob: Their tokens' log-probabilities now, with the gradient.
            entropy: Their tokens' entropies.

        Returns:
            `policy`, `kl`, `entropy`, and `total`, which is the one to minimise.

        Raises:
            OptionError: A loss of your own gives the wrong shape.
        """
        mask, advantage, old_log_prob = (part_of(matrix, rows, log_prob) for matrix in self.tokens[:3])
        tokens = Tokens(mask, advantage, old_log_prob, log_prob)
        losses = chosen("loss", self.switches.loss, LOSSES)(tokens, self.switches)
        if getattr(losses, "shape", None) != mask.shape:
            raise OptionError(f"loss={self.switches.loss} must give a [row, token] tensor, not {losses!r:.40}.")
        if self.past_clip is not None:
            losses = with_gradient_past_clip(losses, tokens, part_of(self.past_clip, rows, log_prob), self.switches)
        term_weights = part_of(self.term_weights, rows, log_prob)
        policy = weighted(losses, part_of(self.policy_weights, rows, log_prob))
        divergence = weighted(kl(log_prob, part_of(self.ref_log_prob, rows, log_prob)), term_weights)
        bonus = weighted(entropy, term_weights)
        total = policy + self.switches.kl_coef * divergence - self.switches.entropy_coef * bonus
        return {"total": total, "policy": policy, "kl": divergence, "entropy": bonus}


@dataclass(frozen=True)
class Likelihood:
    """Behaviour cloning."""

    weights: Tensor

    def terms(self, rows: list[int], log_prob: Tensor, entropy: Tensor) -> dict[str, Tensor]:
        """The share of `rows` in the loss, under the key `total`. `log_prob` is theirs, and `entropy` is not used."""
        return {"total": weighted(-log_prob, part_of(self.weights, rows, log_prob))}
