"""Playing a group of episodes as a tree, which forks where the model grows less sure. ARPO and AEPO sample so."""

import asyncio
import math
import random
from collections.abc import Callable
from contextlib import ExitStack
from itertools import product
from statistics import fmean
from typing import NamedTuple

from arlenvs._support.hashing import stable_hash
from arlenvs.core.types import Episode
from arlenvs.errors import ContextOverflowError
from arlenvs.policies.base import Player, Policy
from arlenvs.rollout.rollout import Rollout

_PROBE_SLOPE = 0.5


class Tree(NamedTuple):
    """How a group grows. Its rollouts advance in rounds of one turn, and may fork after each."""

    size: int  # episodes in the end
    roots: int  # of them that begin at the prompt
    beam: int = 2  # a rollout becomes at most this many in one round
    probability: float = 0.5  # of a fork, where the entropy is what it was in the rollout's first reply
    entropy_weight: float = 0.2  # what a rise in entropy adds to that
    penalty: float = 0.0  # for each round in a row in which the tree has grown
    probe: bool = False  # whether a first episode sets the number of roots


class _Leaf:
    """A rollout that is played one turn at a time. The policy counts it as in play until it ends."""

    def __init__(self, rollout: Rollout, policy: Policy) -> None:
        self.rollout = rollout
        self.entropies: list[float] = []  # of the replies that it drew itself
        self.episode: Episode | None = None
        self._policy = policy
        self._player: Player | None = None
        self._held = ExitStack()
        self._held.callback(rollout.close)
        self._held.enter_context(policy.in_play())

    async def advance(self) -> None:
        rollout = self.rollout
        try:
            if self._player is None:
                await rollout.begin()
                self._player = self._policy.start(rollout.chat, rollout.seed)
            reply = await rollout.ask(self._player, self._policy.name)
            self.entropies.append(reply.opening_entropy or 0.0)
            self.episode = rollout.episode(rollout.stop_reason) if rollout.stop_reason else None
        except ContextOverflowError as error:
            self.episode = rollout.episode("context", str(error))
        except BaseException:
            self.close()  # or a sampler that batches would wait for it
            raise
        if self.episode:
            self.close()

    def close(self) -> None:
        self._held.close()


async def play_tree(tree: Tree, root: Callable[[int], Rollout], policy: Policy, *, first_sample: int) -> list[Episode]:
    """The episodes of one group. A fork's record begins with the turns that it shares, which were sampled once.

    Args:
        tree: How it grows.
        root: Gives a new rollout of the task, as the sample with this number.
        policy: Its replies should have their `opening_entropy`.
        first_sample: The samples are numbered from this one on.

    Raises:
        BackendError: A backend broke in any of them.
    """
    leaves: list[_Leaf] = []

    def plant(count: int) -> None:
        for _ in range(count):
            leaves.append(_Leaf(root(first_sample + len(leaves)), policy))

    try:
        plant(1 if tree.probe else tree.roots)
        seed = leaves[0].rollout.seed
        if tree.probe:
            while not leaves[0].episode:
                await leaves[0].advance()
            plant(_roots_after(leaves[0].entropies, tree.size) - 1)
        rng = random.Random(stable_hash("tree", seed))
        rounds_grown = 0
        while len(leaves) < tree.size or not all(leaf.episode for leaf in leaves):
            await _advance([leaf for leaf in leaves if not leaf.episode])
            before = len(leaves)
            live = [leaf for leaf in leaves if not leaf.episode]
            for leaf, _ in product(live, range(tree.beam - 1)):
                if len(leaves) < tree.size and _forks(tree, leaf.entropies, rounds_grown, rng):
                    leaves.append(_Leaf(leaf.rollout.fork(seed=seed, sample=first_sample + len(leaves)), policy))
            if not live and len(leaves) < tree.size:
                plant(1)
            rounds_grown = rounds_grown + 1 if len(leaves) > before else 0
    finally:
        for leaf in leaves:
            leaf.close()
    return [leaf.episode for leaf in leaves if leaf.episode]


async def _advance(leaves: list[_Leaf]) -> None:
    """All end their turn before a fault is raised, so that none is closed in the middle of a step."""
    for outcome in await asyncio.gather(*(leaf.advance() for leaf in leaves), return_exceptions=True):
        if outcome is not None:
            raise outcome


def _forks(tree: Tree, entropies: list[float], rounds_grown: int, rng: random.Random) -> bool:
    urge = rng.random() + tree.entropy_weight * (entropies[-1] - entropies[0])
    return urge * max(1 - tree.penalty * rounds_grown, 0) >= 1 - tree.probability


def _roots_after(entropies: list[float], size: int) -> int:
    """The more of the doubt lies in the first reply, the more episodes begin afresh."""
    lead = entropies[0] - fmean(entropies) if entropies else 0.0
    return min(size, math.floor(size / (1 + math.exp(-_PROBE_SLOPE * lead))) + 1)
