"""What the reference vectors leave open of GAE and AEPO, and the advantages of RLAnything and AutoTool."""

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from arlenvs import Episode, Reply, Turn
from arlenvs.core.calls import call, calls_command
from arlenvs_train.algorithms import PRESETS, Objective, Rows, Switches, Tokens, advantages
from arlenvs_train.algorithms.advantages import value_targets
from arlenvs_train.batch import batch_of


def rows_of(trajectory, reward, mask=None, own_reward=None, group=None):
    count = len(trajectory)
    mask = np.ones((count, 1), bool) if mask is None else np.array(mask, bool)
    own = np.zeros(count) if own_reward is None else np.array(own_reward, float)
    return Rows(group or [0] * count, trajectory, np.array(reward, float), own, [""] * count, mask, np.zeros(count))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=1, max_size=9), st.integers(0, 99))
def test_gae_across_turns_is_the_discounted_sum_of_an_episodes_surprises(shape, seed):
    rng, gamma, lam = np.random.default_rng(seed), 0.9, 0.7
    trajectory, lengths = zip(*shape, strict=True)
    rows = rows_of(trajectory, rng.normal(size=len(shape)), np.arange(3) < np.array(lengths)[:, None])
    values = rng.normal(size=rows.mask.shape)
    found = value_targets(rows, values, Switches(gamma=gamma, critic={"lam": lam, "across_turns": True}))
    for episode in set(trajectory):
        own = np.array(trajectory) == episode
        rewards = []
        for length, reward in zip(np.array(lengths)[own], rows.reward[own], strict=True):
            rewards += [0.0] * length
            rewards[-1:] = [last + reward for last in rewards[-1:]]  # a masked turn's goes to the token before it
        chain = values[own][rows.mask[own]]
        surprises = np.array(rewards) + gamma * np.append(chain[1:], 0)[: len(chain)] - chain
        expected = [surprises[at:] @ (gamma * lam) ** np.arange(len(chain) - at) for at in range(len(chain))]
        np.testing.assert_allclose(found[own][rows.mask[own]], expected + chain, atol=1e-9)


@pytest.mark.parametrize(("across_turns", "expected"), [(False, [11, 10.5, 11]), (True, [11, 9.5, 10])])
def test_a_turns_penalty_stays_on_its_row(across_turns, expected):
    rows = rows_of([0, 0, 0], [1, 0, 10], own_reward=[0, -0.5, 0])
    switches = Switches(gamma=1, critic={"across_turns": across_turns})
    np.testing.assert_allclose(value_targets(rows, np.array([[3.0], [4.0], [5.0]]), switches)[:, 0], expected)


@pytest.mark.parametrize(("variant", "kept"), [("authors", [1, 1]), ("arlarena", [1, 0])])
def test_above_the_clip_aepos_authors_keep_every_gradient(variant, kept):
    log_prob = torch.zeros(1, 2, dtype=torch.float64, requires_grad=True)
    mask, entropy = torch.ones(1, 2).bool(), torch.tensor([[0.0, 1.0]])
    tokens = Tokens(mask, torch.ones(1, 2), log_prob.detach() - 1, log_prob.detach())
    switches = Switches(aepo={"variant": variant}, kl_coef=0, entropy_coef=0)
    objective = Objective.of(tokens, log_prob.detach(), switches, 1, entropy=entropy)
    objective.terms([0], log_prob, entropy)["total"].backward()
    scaled = 1 + 0.2 * np.array([-1, 1]) / np.sqrt(2)
    np.testing.assert_allclose(log_prob.grad[0], -1.2 * scaled * kept / 2, atol=1e-6)


def test_aepo_gives_one_token_its_plain_advantage():
    one = torch.ones(1, 1)
    objective = Objective.of(Tokens(one.bool(), one, -one, -one), -one, Switches(aepo=True), 1, entropy=one)
    assert objective.tokens.advantage.item() == 1


def test_trajectories_that_tie_leave_their_turns_penalties_as_they_are():
    rows = rows_of([0, 0, 1, 1], [0, 1, 0, 1], own_reward=[-0.1, 0, 0, -0.1])
    np.testing.assert_allclose(advantages(rows, Switches(statistics="trajectory"))[:, 0], [-0.05, 0.05, 0.05, -0.05])


def test_rlanything_compares_turns_with_the_same_number():
    rows = rows_of([0, 0, 0, 1, 1], [0, 0, 1, 0, -1], own_reward=[-1, 1, 0, 1, -1])
    found = advantages(rows, Switches(advantage="same_turn"))[:, 0]
    np.testing.assert_allclose(found, [0, 0.5**0.5, 0, 0, -(0.5**0.5)], atol=1e-5)


def test_autotool_weighs_an_episode_by_its_chance_to_rank_first_and_trains_only_calls():
    def episode(reward):
        reply = Reply(prompt_ids=(0,), token_ids=(1,), logprobs=(0.0,))
        chooses = Turn("", [], reply, calls_command([call("f")]), True, True, 0.0, "test")
        answers = Turn("", [], reply, "It is 4.", True, True, reward, "test")
        return Episode("test", "task", 0, bool(reward), reward, "done", [chooses, answers])

    switches = Switches(**PRESETS["autotool"] | {"autotool": {"beta": 0.5}})
    batch = batch_of([list(map(episode, (1.0, 0.0, 0.0))), list(map(episode, (1.0, 1.0)))], switches)
    chances = np.exp([2, 0, 0]) / np.exp([2, 0, 0]).sum()
    expected = np.stack([[*(3 * chances), 0, 0], np.zeros(5)], 1)
    np.testing.assert_allclose(advantages(batch.rows, switches).reshape(5, 2), expected)
