"""Groups that are played as trees, with a policy whose entropy is scripted."""

import asyncio
from collections import Counter
from statistics import fmean

import gymnasium as gym
import pytest
from hypothesis import given, strategies as st

import arlenvs
from arlenvs.rollout.executor import Assignment, LocalExecutor
from arlenvs.rollout.spec import EnvSpec, Job
from arlenvs.rollout.tree import Tree

events = Counter()


class Corridor(arlenvs.Env):
    blocks = False
    load_tasks = staticmethod(lambda split: [arlenvs.Task("only")])
    start = staticmethod(lambda task: arlenvs.Start(0, "0", "Walk."))

    def transition(self, state, command):
        events["steps"] += 1
        if events["steps"] == events["failing step"]:
            raise arlenvs.BackendError("The floor gave way.")
        return arlenvs.Step(state + 1, str(state + 1))


class Scripted(arlenvs.Policy):
    def __init__(self, entropy_at):
        self._entropy_at = entropy_at

    def start(self, chat, seed):
        async def play(messages):
            entropy = self._entropy_at(chat.unwrapped.info["turn"])
            return arlenvs.Reply(f"<action>{seed}</action>", opening_entropy=entropy)

        return play

    def in_play(self):
        return self

    def __enter__(self):
        events["in play"] += 1

    def __exit__(self, *error):
        events["in play"] -= 1


@pytest.fixture(scope="module", autouse=True)
def _unregistered():
    yield
    gym.registry.pop("Corridor", None)


def grow(tree, entropy_at=lambda turn: 0, *, turns=4, trees=1, failing_step=0, retries=0):
    events.clear()
    events["failing step"] = failing_step
    spec = EnvSpec.of(Corridor, options={"max_turns": turns})

    async def play():
        async with LocalExecutor(Assignment([spec], Scripted(entropy_at), retries=retries)) as executor:
            jobs = (Job(spec, "only", number * tree.size, tree=tree) for number in range(trees))
            return await asyncio.gather(*map(executor.run, jobs))

    results = asyncio.run(play())
    assert events["in play"] == 0
    return results


def fork_turns(result):
    return [leaf.branch["turn"] for leaf in result.leaves if leaf.branch]


@given(st.integers(2, 12), st.integers(1, 12), st.integers(2, 4), st.floats(0, 1), st.booleans(), st.integers(1, 4))
def test_a_tree_has_its_size_and_plays_each_shared_turn_once(size, roots, beam, probability, probe, turns):
    (result,) = grow(Tree(size, min(roots, size), beam, probability, probe=probe), turns=turns)
    assert [(leaf.sample, len(leaf.turns)) for leaf in result.leaves] == [(sample, turns) for sample in range(size)]
    assert events["steps"] == size * turns - sum(fork_turns(result))
    assert len({leaf.turns[-1].command for leaf in result.leaves}) == size  # each has a seed of its own


def test_it_forks_where_entropy_rises():
    tree = Tree(8, 2, probability=0, entropy_weight=1)
    assert fork_turns(*grow(tree, lambda turn: turn == 2)) == [3] * 4  # two roots, and two that make up the shortfall
    assert fork_turns(*grow(tree, lambda turn: -turn)) == []


@pytest.mark.parametrize(("rise", "penalty", "chance"), [(0, 0, 0.5), (1, 0, 0.7), (-1, 0, 0.3), (0, 0.25, 1 / 3)])
def test_the_chance_of_a_fork(rise, penalty, chance):
    """In the second round, for a root of a tree that grew in the first."""
    results = grow(Tree(32, 8, penalty=penalty), lambda turn: rise * turn, turns=3, trees=50)
    forked = [
        any(leaf.branch == {"sample": root.sample, "turn": 2} for leaf in result.leaves)
        for result in results
        for root in result.leaves[:8]
    ]
    assert fmean(forked) == pytest.approx(chance, abs=0.07)


@pytest.mark.parametrize(("later_entropy", "roots"), [(0, 9), (4, 3), (-4, 14)])
def test_a_probe_sets_the_number_of_roots(later_entropy, roots):
    tree = Tree(16, 8, beam=16, probability=1, entropy_weight=0, probe=True)
    (result,) = grow(tree, lambda turn: later_entropy * bool(turn))
    assert len(fork_turns(result)) == 16 - roots


def test_a_fault_in_one_leaf_has_the_whole_tree_played_again_or_fails_it():
    (whole,), (again,) = grow(Tree(6, 2)), grow(Tree(6, 2), failing_step=5, retries=1)
    assert (fork_turns(again), len(again.failures)) == (fork_turns(whole), 1)
    (failed,) = grow(Tree(6, 2), failing_step=5)
    assert (failed.episode, failed.leaves, failed.failures[0].error) == (None, (), "The floor gave way.")
