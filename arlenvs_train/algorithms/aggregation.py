"""Aggregations, as the weight of each token in the loss.

Weights are worked out on a whole mini-batch. Its parts then only add up, so the gradient is the same
for any micro-batch size and any number of ranks.
"""

from collections.abc import Callable

from torch import Tensor

from arlenvs_train.algorithms.switches import chosen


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
    return chosen("aggregation", aggregation, AGGREGATIONS)(mask.double()) * mask  # type: ignore[no-any-return]
