"""From groups of episodes to the rows that the algorithms see.

Our own loop's row is one token sequence. An agent's row is its whole episode, or one turn of it, however many
sequences that takes. So an episode weighs the same whether its agent appends, compacts or has sub-agents.
"""

from collections.abc import Iterator, Sequence
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from arlenvs import Episode
from arlenvs.core.calls import calls_in
from arlenvs.rollout.tokens import TokenRow, token_rows
from arlenvs_train.algorithms import Group, Rows, Switches
from arlenvs_train.algorithms.advantages import BY_TURN
from arlenvs_train.learner.log_probs import sampled_mask


class Batch(NamedTuple):
    tokens: list[list[TokenRow]]  # the sequences of each row
    sampled_log_prob: Tensor  # [row, token], as the sampler gave them
    rows: Rows  # its entropy is 0 until the learner has scored the tokens


class Layout(NamedTuple):
    """Where the sampled tokens of some rows stand in a matrix of rows, and in the learner's matrix of sequences."""

    sequences: list[TokenRow]
    in_rows: Tensor
    in_sequences: Tensor

    @classmethod
    def of(cls, rows: Sequence[list[TokenRow]]) -> "Layout":
        sequences = [sequence for row in rows for sequence in row]
        in_sequences = sampled_mask(sequences)
        if len(sequences) == len(rows):
            return cls(sequences, in_sequences, in_sequences)
        lengths = torch.tensor([sum(sum(sequence.mask) for sequence in row) for row in rows])
        return cls(sequences, torch.arange(int(lengths.max())) < lengths[:, None], in_sequences)

    def by_row(self, matrix: Tensor) -> Tensor:
        """A [sequence, token] matrix as a [row, token] one."""
        return _moved(matrix, self.in_sequences, self.in_rows)

    def by_sequence(self, matrix: Tensor) -> Tensor:
        """The reverse of `by_row`."""
        return _moved(matrix, self.in_rows, self.in_sequences)


def _moved(matrix: Tensor, source: Tensor, target: Tensor) -> Tensor:
    return matrix if source is target else matrix.new_zeros(target.shape).masked_scatter(target, matrix[source])


class _Row(NamedTuple):
    sequences: list[TokenRow]
    turns: slice  # whose rewards it has
    is_cut_short: bool


def merges_turns(switches: Switches) -> bool:
    return switches.row_unit == "auto" and switches.advantage not in BY_TURN


def batch_of(groups: Sequence[Group], switches: Switches) -> Batch | None:
    """None if no episode has a reply. A masked row is not trained, but counts in its group's statistics."""
    worst: dict[str, NDArray[np.float64]] = {}
    for episode in (episode for members in groups for episode in members if episode.agent):
        worst[episode.env] = np.minimum(_returns(episode), worst.get(episode.env, np.inf))
    facts = []
    for number, (group, episode) in enumerate((g, episode) for g, members in enumerate(groups) for episode in members):
        joining = episode.rewards("outcome", "return")
        own = episode.rewards("turn")
        was_left = _was_left(episode)
        if was_left:
            joining = [*joining[:-1], sum(joining[-1:]) + min(worst[episode.env] - _returns(episode))]
        is_void = switches.mask_void and episode.stop_reason == "void"
        for row in (_agents_rows if episode.agent else _own_rows)(episode, merges_turns(switches)):
            is_cut = switches.mask_cut_short and (episode.stop_reason == "context" or row.is_cut_short)
            anchor = episode.turns[row.turns.start].observation if episode.turns else episode.observation
            rewards = sum(joining[row.turns]), sum(own[row.turns])
            is_beside = switches.autotool and not any(calls_in(turn.command) for turn in episode.turns[row.turns])
            is_trained = (was_left or not (is_void or is_cut)) and not is_beside
            facts.append((row.sequences, group, number, *rewards, anchor, is_trained))
    if not facts:
        return None
    tokens, group_of, trajectory, reward, own_reward, anchors, are_trained = zip(*facts, strict=True)
    sequences, sampled, _ = Layout.of(tokens)
    log_probs = torch.tensor([logprob for each in sequences for logprob in compress(each.logprobs, each.mask)])
    by_sampler = torch.zeros(sampled.shape).masked_scatter(sampled, log_probs)
    mask = sampled.numpy() & np.array(are_trained)[:, None]
    arrays = np.array(reward, np.float64), np.array(own_reward, np.float64)
    return Batch(list(tokens), by_sampler, Rows(group_of, trajectory, *arrays, anchors, mask, np.zeros(len(tokens))))


def _was_left(episode: Episode) -> bool:
    """Whether its agent stopped first. That must be no way out of a loss, so it is trained, as the batch's worst."""
    return bool(episode.agent) and episode.stop_reason == "void" and "stop_reason" not in episode.info


def _returns(episode: Episode) -> NDArray[np.float64]:
    """Without the rewards that stay on their turns, and with them."""
    return np.array([episode.total, episode.total + sum(episode.rewards("turn"))])


def _own_rows(episode: Episode, merge: bool) -> Iterator[_Row]:
    for sequence in token_rows(episode, merge=merge):
        turns = slice(sequence.turns.start, sequence.turns.stop)
        yield _Row([sequence], turns, any(turn.reply.cut_short for turn in episode.turns[turns]))


def _agents_rows(episode: Episode, merge: bool) -> Iterator[_Row]:
    """A turn that had no call of its own counts for the calls before it, and calls after the last turn for that one."""
    calls = episode.model_calls
    if merge and calls:
        yield _Row(token_rows(episode), slice(0, None), any(call.reply.cut_short for call in calls))
        return
    last = max(len(episode.turns) - 1, 0)
    pairs = zip(calls, token_rows(episode, merge=False), strict=True)
    by_turn = {turn: list(own) for turn, own in groupby(pairs, lambda pair: min(pair[0].turn, last))}
    starts = [0, *list(by_turn)[1:], None]
    for own, start, end in zip(by_turn.values(), starts, starts[1:], strict=False):
        yield _Row([sequence for _, sequence in own], slice(start, end), any(call.reply.cut_short for call, _ in own))
