import asyncio
import copy
import json
import subprocess
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded

import arlenvs

from support import ROOT, sokoban, wins


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_importing_loads_nothing_heavy():
    loaded = python("import sys, arlenvs; print(*sys.modules)").stdout.split()
    assert not {"pydantic", "httpx", "rich", "PIL", "yaml", "torch"} & set(loaded)


def test_every_public_name_loads():
    assert all(getattr(arlenvs, name) is not None for name in arlenvs.__all__)


def test_make_needs_no_import_and_warns_once_about_builtin_data():
    make = "print(type(gym.make('arlenvs:arlenvs/Sokoban-v0')).__name__)"
    done = python(f"import warnings, gymnasium as gym; warnings.simplefilter('always'); {make}; {make}")
    assert done.stdout.split() == ["SokobanEnv"] * 2
    assert done.stderr.count("not the benchmark") == 1


def test_a_task_is_chosen_by_index_id_or_seed():
    env = sokoban(split="test")
    first = env.reset(options={"task": 3})
    assert first[1]["task_id"] == env.tasks[3].id == "builtin/test/3"
    assert first == env.reset(options={"task": "builtin/test/3"}) == env.reset(options={"task": np.int64(3)})
    assert env.reset(seed=5) == env.reset(seed=5) != env.reset(seed=6)


@pytest.mark.parametrize("task", [500, -1, "builtin/train/0", "builtin/test/03", 1.5])
def test_a_task_outside_the_split_is_refused(task):
    with pytest.raises(ValueError, match="from 0 to 499"):
        sokoban(split="test").reset(options={"task": task})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sise": 7}, "Did you mean 'size'.*boxes"),
        ({"split": "dev"}, "train, validation, test, all"),
        ({"max_turns": 0}, "max_turns=0"),
        ({"size": "big"}, "size='big'"),
    ],
)
def test_a_bad_option_is_named_with_the_choices(options, message):
    with pytest.raises(ValueError, match=message):
        sokoban(**options)


def test_all_joins_the_splits():
    tasks = sokoban(split="all").tasks
    assert (len(tasks), tasks[0].id, tasks[-1].id) == (101_000, "builtin/train/0", "builtin/test/499")
    assert [task.id for task in tasks[99_999:100_001]] == ["builtin/train/99999", "builtin/validation/0"]


def test_running_out_of_turns_truncates_and_then_needs_a_reset():
    env = sokoban(max_turns=2)
    with pytest.raises(ResetNeeded):
        env.step("up")
    env.reset(seed=0)
    assert "stop_reason" not in env.step("?")[-1]
    *_, terminated, truncated, info = env.step("?")
    assert (terminated, truncated, info["stop_reason"], info["metrics"]) == (False, True, "max_turns", {})
    with pytest.raises(ResetNeeded):
        env.step("up")


def test_a_win_on_the_last_turn_is_not_a_truncation():
    env = sokoban(data=ROOT / "data/levels.xsb", max_turns=1)
    env.reset(options={"task": 0})
    assert env.step("right")[2:4] == (True, False)


def test_forks_draw_their_next_tasks_independently():
    env, alone = sokoban(), sokoban()
    env.reset(seed=1)
    alone.reset(seed=1)
    expected = [alone.reset(), alone.reset()]
    for twin in (env.fork(), copy.deepcopy(env), env):
        assert [twin.reset(), twin.reset()] == expected


def test_a_snapshot_restores_in_another_split_and_keeps_the_turn():
    env = sokoban(split="test")
    env.reset(seed=0)
    observation, *_, info = env.step("?")
    other = sokoban()
    assert other.restore(json.loads(json.dumps(env.snapshot()))) == (observation, info)
    assert wins(other, other.solve())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": "arlenvs/Sokoban-v9"}, "Sokoban-v9"),
        ({"fingerprint": "0"}, "fingerprint"),
        ({"options": {"size": 7}}, "size is 7"),
        ({"format": 99}, "Upgrade"),
        ({"format": None}, "no format version"),
        ({"state": "x"}, "state is damaged"),
        ({"task_id": "gone"}, "gone"),
        ({"turn": -1}, "turn"),
    ],
)
def test_a_snapshot_that_does_not_fit_is_refused_and_changes_nothing(change, message):
    source, env = sokoban(), sokoban()
    source.reset(seed=1)
    env.reset(seed=2)
    before = env.snapshot()
    with pytest.raises(arlenvs.DataError, match=message):
        env.restore(source.snapshot() | change)
    assert env.snapshot() == before


def test_async_twins_run_blocking_environments_side_by_side():
    meeting = threading.Barrier(40, timeout=60)

    class Waits(arlenvs.Env):
        def load_tasks(self, split):
            return [arlenvs.Task("only")]

        def start(self, task):
            return arlenvs.Start(0, "", "")

        def transition(self, state, command):
            return arlenvs.Step(state, str(meeting.wait()))

    async def one():
        env = Waits()
        await env.areset()
        return int((await env.astep(""))[0])

    async def all_of_them():
        return await asyncio.gather(*(one() for _ in range(40)))

    assert sorted(asyncio.run(all_of_them())) == list(range(40))


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("wrappers", [[], [arlenvs.Chat]])
def test_make_vec(mode, wrappers):
    envs = gym.make_vec("arlenvs/Sokoban-v0", 2, mode, wrappers=wrappers, data="builtin", max_turns=1)
    single = arlenvs.Chat(sokoban(max_turns=1)) if wrappers else sokoban(max_turns=1)
    try:
        observations, _ = envs.reset(seed=3)
        assert observations == (single.reset(seed=3)[0], single.reset(seed=4)[0])
        observations, rewards, _, truncated, infos = envs.step(["?", "?"])
        assert observations[1] == single.step("?")[0]
        assert (list(rewards), list(truncated), list(infos["turn"])) == ([-0.1] * 2, [True] * 2, [1, 1])
        assert list(envs.step(["?", "?"])[-1]["turn"]) == [0, 0]
    finally:
        envs.close()


def test_gymnasium_wrappers_work_below_and_above_chat():
    doubled = gym.wrappers.TransformReward(gym.wrappers.TimeLimit(sokoban(), 2), lambda reward: 2 * reward)
    chat = arlenvs.Chat(doubled)
    outer = gym.wrappers.RecordEpisodeStatistics(chat)
    outer.reset(seed=0)
    outer.step("")
    twin = chat.fork()
    assert outer.step("")[-1]["episode"]["r"] == pytest.approx(-0.4)
    assert asyncio.run(twin.astep(""))[1:4] == (-0.2, False, True)
