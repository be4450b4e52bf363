"""Dividing rows among micro-batches and ranks, and attention over rows that stand end to end with no padding."""

import heapq
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from arlenvs.rollout.tokens import TokenRow

PACKED = "arlenvs_packed"


def micro_batches(rows: Sequence[TokenRow], limit: int) -> Iterator[list[int]]:
    """Rows of like length together, up to `limit` tokens with their padding. A longer row goes alone."""
    numbers = sorted(range(len(rows)), key=lambda number: (-len(rows[number].ids), rows[number].ids))
    while numbers:
        size = max(limit // len(rows[numbers[0]].ids), 1)
        yield numbers[:size]
        numbers = numbers[size:]


def rounds_of(rows: Sequence[TokenRow], limit: int, ranks: int, *, packs: bool) -> list[list[list[int]]]:
    """For each round, a micro-batch for each rank, which may be empty. Ranks wait for each other in every round."""
    batches = _packed(rows, limit, ranks) if packs else _padded(rows, limit, ranks)
    batches += [[] for _ in range(-len(batches) % ranks)]
    return [batches[first : first + ranks] for first in range(0, len(batches), ranks)]


def _packed(rows: Sequence[TokenRow], limit: int, ranks: int) -> list[list[int]]:
    """Each row, from the longest down, joins the micro-batch that has the fewest tokens so far."""
    lengths = [len(row.ids) for row in rows]
    longest_first = sorted(range(len(rows)), key=lambda number: -lengths[number])
    count = -(-sum(min(length, limit) for length in lengths) // (limit * ranks)) * ranks
    while True:
        bins: list[tuple[int, list[int]]] = [(0, []) for _ in range(count)]
        for number in longest_first:
            tokens, members = bins[0]
            members.append(number)
            heapq.heapreplace(bins, (tokens + lengths[number], members))
        if all(tokens <= limit or len(members) == 1 for tokens, members in bins):
            return [members for _, members in sorted(bins, reverse=True)]
        count += ranks


def _padded(rows: Sequence[TokenRow], limit: int, ranks: int) -> list[list[int]]:
    """By the lowest limit that needs no more rounds than `limit` does."""

    def rounds(tokens: int) -> int:
        return -(-len(list(micro_batches(rows, tokens))) // ranks)

    fewest = rounds(limit)
    return list(micro_batches(rows, bisect_left(range(limit), True, key=lambda tokens: rounds(tokens) <= fewest)))


def _attend_within_rows(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, **more: Any
) -> tuple[Tensor, None]:
    """Plain causal attention for each row, which flash attention can serve. Equally long rows go in one call."""
    runs = [(length, len(list(same))) for length, same in groupby(more.pop("row_lengths"))]
    sizes = [length * count for length, count in runs]
    outputs = []
    for (length, count), *parts in zip(
        runs, *(torch.split(each[0], sizes, 1) for each in (query, key, value)), strict=True
    ):
        as_batch = (part.unflatten(1, (count, length)).transpose(0, 1) for part in parts)
        outputs.append(sdpa_attention_forward(module, *as_batch, None, **more)[0].flatten(0, 1))
    return torch.cat(outputs)[None], None


transformers.AttentionInterface.register(PACKED, _attend_within_rows)


def packed_hidden(model: Any, rows: Sequence[Sequence[int]]) -> Tensor:
    """The last hidden state of every token of the rows, one after another."""
    lengths = list(map(len, rows))
    ids = torch.tensor([[id_ for row in rows for id_ in row]], device=model.device)
    positions = torch.cat([torch.arange(length) for length in lengths])[None].to(model.device)
    output = model.base_model(input_ids=ids, position_ids=positions, use_cache=False, row_lengths=lengths)
    return output.last_hidden_state[0]  # type: ignore[no-any-return]


@torch.no_grad()
def switch_to_packing(model: Any) -> bool:
    """Change the model's attention, if packed rows then give what single ones do. Returns whether they do.

    They do not with a vision tower, a sliding window, or layers that carry a state from token to token.
    """
    config = model.config
    kinds = getattr(config, "layer_types", None)
    is_plain = set(kinds) == {"full_attention"} if kinds else not getattr(config, "sliding_window", None)
    if not (is_plain and config.get_text_config() is config and config._attn_implementation == "sdpa"):
        return False
    rows = ((1, 2, 3), (2, 1))
    single = [model.base_model(input_ids=torch.tensor([row], device=model.device)).last_hidden_state[0] for row in rows]
    model.set_attn_implementation(PACKED)
    try:
        agrees = torch.allclose(packed_hidden(model, rows), torch.cat(single), atol=1e-4, rtol=1e-3)
    except (TypeError, KeyError):  # its layers do not hand the lengths on
        agrees = False
    if not agrees:
        model.set_attn_implementation("sdpa")
    return agrees
