import asyncio
import json
import math
from dataclasses import replace

import gymnasium as gym
import pytest

import arlenvs
from arlenvs import Reply, Usage, rewards

from support import cli, collect, play, read_jsonl, say, sokoban


def scored(episode, *specs):
    return asyncio.run(rewards.apply(rewards.parse(specs), episode))


def values(episode, spec):
    (reward,) = rewards.parse(spec)
    return asyncio.run(reward(episode))


def with_lengths(*lengths):
    replies = iter(Reply("<action>up</action>", usage=Usage(5, length)) for length in lengths)
    return play(sokoban(max_turns=len(lengths)), lambda messages: next(replies))


def turns_taken(episode):
    return len(episode.turns)


@pytest.fixture(scope="module")
def won():
    return play(sokoban(), "expert")


@pytest.fixture(scope="module")
def lost():
    return play(sokoban(max_turns=3), say("up", "dance", ""))


def test_the_outcome_replaces_the_environments_reward(won, lost):
    assert won.total == won.reward != 10
    after = scored(won, "outcome")
    assert (after.total, after.reward, after.success, after.score) == (10, won.reward, True, 1)
    assert [scored(lost, spec).total for spec in ("outcome", "outcome,failure=-1")] == [0, -1]
    assert not won.turns[-1].parts


def test_the_invalid_penalty_stays_on_its_turn(lost):
    after = scored(lost, "outcome", "invalid")
    assert (after.rewards("turn"), after.total) == ([0, -0.1, -0.1], 0)
    assert values(lost, "invalid,format_only=true") == [0, 0, -0.1]
    assert scored(lost, "outcome", "invalid,role=return").total == pytest.approx(-0.2)


def test_weights_make_a_sum_whose_parts_are_kept(won):
    after = scored(won, "outcome,weight=0.5", {"kind": turns_taken, "weight": -0.25})
    assert after.turns[-1].parts == {"outcome": 5, "turns_taken": -len(won.turns) / 4}
    assert after.total == 5 - len(won.turns) / 4


def test_length_and_overlong():
    episode = with_lengths(80, 90, 150)
    assert values(episode, "length,penalty=0.01,free=85") == pytest.approx([0, -0.05, -0.65])
    assert values(episode, "overlong,limit=100") == [0, -0.5, -1]
    assert values(episode, "overlong,limit=340,buffer=80,per=episode") == [0, 0, -0.75]
    assert [reward.role for reward in rewards.parse(["overlong,limit=9", "overlong,limit=9,per=episode,name=b"])] == [
        "turn",
        "return",
    ]


def test_tool_calls_are_capped_and_the_answer_is_not_one():
    env = gym.make("arlenvs/Search-v0", data="builtin")
    episode = play(env, say("search[a]", "search[]", "search[b]", "answer[c]"))
    assert values(episode, "tool_calls") == [0.1, 0, 0.1, 0]
    assert values(episode, "tool_calls,cap=1") == [0.1, 0, 0, 0]
    assert values(replace(episode, success=True), "tool_calls,only_on_failure=true") == [0] * 4


def test_a_function_may_be_async_and_give_each_turn(lost):
    async def each(episode):
        return range(len(episode.turns))

    assert values(lost, each) == [0, 1, 2]


@pytest.mark.parametrize("result", [math.nan, [1], "many", {}])
def test_a_function_that_gives_no_numbers_is_named(lost, result):
    with pytest.raises(ValueError, match="finite number, or one for each of the 3 turns"):
        values(lost, lambda episode: result)


def test_a_missing_part_is_not_zero(lost):
    with pytest.raises(arlenvs.DataError, match="not been scored"):
        _ = scored(lost, lambda episode: None).total


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        ("outcom", "Did you mean 'outcome'"),
        ("outcome,sucess=1", "Did you mean 'success'"),
        ("invalid,penalty=lots", "penalty='lots'"),
        ("overlong", "limit"),
        ("overlong,limit=5,buffer=6", "more than limit"),
        (["outcome", "full_clb"], "Two rewards are called 'outcome'"),
        ("no_such_module:f", "no module"),
    ],
)
def test_a_bad_reward_is_named(specs, message):
    with pytest.raises(ValueError, match=message):
        rewards.parse(specs)


def test_a_finished_run_is_scored_again(tmp_path):
    folder = tmp_path / "run"
    before = collect("sokoban", "expert", folder, rewards="outcome").summary()["environments"]["arlenvs/Sokoban-v0"]
    episodes = (folder / "episodes.jsonl").read_bytes()
    (tmp_path / "mine.py").write_text("def bonus(episode):\n    return 1\n")
    done = cli("score", folder, "--reward", "full_clb,success=5", "--reward", "mine:bonus", "--json", cwd=tmp_path)
    after = json.loads(done.stdout)["environments"]["arlenvs/Sokoban-v0"]
    means = {name: part["mean"] for name, part in after["rewards"].items()}
    assert means == pytest.approx({"outcome": 5, "lyapunov": 1, "barrier": 0, "bonus": 1})
    assert (after["success"], after["score"]) == (before["success"], before["score"])
    assert (folder / "episodes.jsonl").read_bytes() == episodes

    (tmp_path / "mine.py").write_text("def bonus(episode):\n    return 2.0\n")
    lines = len(read_jsonl(folder / "rewards.jsonl"))
    done = cli(
        "score", folder, "--reward", "mine:bonus", "--reward", "outcome,success=5", "--drop", "lyapunov", cwd=tmp_path
    )
    assert "reward: bonus" in done.stdout
    assert len(read_jsonl(folder / "rewards.jsonl")) == lines + 3
    assert [episode.total for episode in arlenvs.Run(folder).episodes()] == [7] * 3


def test_extending_a_run_without_its_rewards_leaves_them_missing(tmp_path):
    collect("sokoban", "expert", tmp_path, rewards="outcome")
    summary = collect("sokoban", "expert", tmp_path, tasks=5).summary()
    part = summary["environments"]["arlenvs/Sokoban-v0"]["rewards"]["outcome"]
    assert (part["mean"], part["scored"], part["missing"]) == (10, 3, 2)
    assert "missing for 2" in summary["warnings"][0]


def test_a_shaping_mode_replaces_the_one_before(tmp_path):
    collect("sokoban", "expert", tmp_path, rewards=["full_clb", "invalid"])
    assert set(arlenvs.score(tmp_path, "naive_dense").manifest.rewards) == {"outcome", "progress", "invalid"}


def test_a_function_that_raises_is_named_with_its_episode(lost):
    with pytest.raises(ValueError, match=r"ZeroDivisionError.* on builtin/train/0.*test_rules.py"):
        values(lost, lambda episode: 1 / 0)
