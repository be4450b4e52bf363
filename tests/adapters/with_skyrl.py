"""The real skyrl-gym, driven as SkyRL's generator drives it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import skyrl_gym

import arlenvs
from arlenvs.adapters.skyrl import register

from support import ENVS, expert_replies, read_jsonl


def first_row(name, folder, **options):
    arlenvs.write_tasks(name, folder / "rows.jsonl", format="skyrl", options=options, overwrite=True)
    return read_jsonl(folder / "rows.jsonl")[0]


def begun(row, **extras):
    env = skyrl_gym.make(row["env_class"], env_config={}, extras={"extra_info": row["extra_info"], **extras})
    return env, env.init(row["prompt"])[0]


@pytest.mark.parametrize("name", ENVS)
def test_a_group_wins_on_threads(name, tmp_path, capsys):
    register(rewards=["outcome", "invalid"])
    row, (prompt, replies) = first_row(name, tmp_path, data="builtin"), expert_replies(name, history="all")

    def play(_):
        env, messages = begun(row)
        assert messages[name == "bfcl" :] == [{"role": "user", "content": prompt}]  # it has a system message
        steps = [env.step(reply.text) for reply in replies]
        assert [[message["role"] for message in step["observations"]] for step in steps[:-1]] == [["user"]] * (
            len(steps) - 1
        )
        assert (steps[-1]["done"], steps[-1]["observations"], env.step("late")["reward"]) == (True, [], 0)
        return sum(step["reward"] for step in steps), env.get_metrics()["success"]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(play, range(4))) == [(10, 1)] * 4
    said = capsys.readouterr().err
    assert (said.count("Protocol: default"), said.count("Rewards: outcome + invalid.")) == (1, 1)


def test_your_own_environment_and_the_trainers_turn_limit(tmp_path, guess):
    assert "me/Guess-v0" in register([guess], rewards="invalid")
    env, _ = begun(first_row(guess, tmp_path), max_turns=2)
    steps = [env.step(reply) for reply in ("no tags", "<action>50</action>")]
    assert [(step["reward"], step["done"]) for step in steps] == [(-0.1, False), (0, True)]


def test_an_episode_that_skyrl_breaks_off_has_paid_its_penalties_and_warns(tmp_path):
    register(rewards=["outcome,failure=-1", "invalid"])
    env, _ = begun(first_row("sokoban", tmp_path, data="builtin"))
    assert sum(env.step("no tags")["reward"] for _ in range(3)) == pytest.approx(-0.3)
    with pytest.warns(UserWarning, match="max_input_length"):
        env.close()


def test_refusals_and_faults(tmp_path, server):
    register(chat={"history": 2})
    row = first_row("sokoban", tmp_path, data="builtin", split="test", size=7)
    with pytest.raises(arlenvs.OptionError, match="one token sequence"):
        begun(row)
    register(options={"sokoban.size": 8, "search.retriever": server.url})
    with pytest.raises(arlenvs.DataError, match="other data or options"):
        begun(row)
    with pytest.raises(arlenvs.DataError, match="Name your own"):
        begun(row | {"extra_info": row["extra_info"] | {"env": "os:system"}})
    server.script((404, b"gone"))
    with pytest.raises(arlenvs.BackendError):
        begun(first_row("search", tmp_path, data="builtin"))[0].step("<search>x</search>")
