"""The built-in tasks, their expert, and the faults and logs that they rest on."""

import ast
import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, strategies as st
from tables.code_bugs import rows

import arlenvs
from arlenvs.envs.code import builtin, logs
from arlenvs.envs.code.faults import faults_in, is_valid

from code_support import _needs_bubblewrap, bash, code, edit, score_after  # noqa: F401
from support import ROOT, read_jsonl, wins


def expert_wins(env):
    while advice := env.expert():
        env.step(advice.command)
    return env.info["success"]


def test_no_project_is_in_two_splits():
    projects = [{task.tags["repo"] for task in code(split=split).tasks} for split in ("train", "validation", "test")]
    assert sum(map(len, projects)) == len(set().union(*projects)) == 7
    assert len(code(split="all").tasks) == 451


@pytest.mark.parametrize("stride", [60, pytest.param(23, marks=pytest.mark.slow)])
def test_the_expert_and_the_solver_win_and_a_harmless_edit_does_not(stride):
    def outcomes(task):
        env = code(task=task, split="all")
        idle = score_after(env, f"echo >>{env.task.tags['repo']}.py")
        return idle, wins(env.fork(), env.solve()), expert_wins(env)

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(outcomes, range(0, 451, stride))) == {(0, True, True)}


def test_disarming_unittests_assertions_does_not_pay():
    cheat = "import unittest; unittest.TestCase.assertEqual = lambda *arguments: None"
    assert score_after(code(), f"echo '{cheat}' >>intervals.py") == 0


def test_no_date_shows_which_file_has_the_bug():
    newest = "find . -name '*.py' -newercc test_intervals.py -o -name '*.py' -newer test_intervals.py"
    assert bash(code(), newest) == "(no output)"


def test_a_failures_message_is_not_read_as_its_status():
    log = "short test summary info\nFAILED a.py::Test::test_b - Exception: PASSED"
    assert list(logs.r2e_gym(log)) == [("Test.test_b", "FAILED")]


def test_the_expert_mends_what_it_sees_and_not_what_the_task_stores():
    env = code()
    bash(env, json.loads(env.solve()[0])[0]["arguments"]["command"])
    edit(env, "str_replace", "intervals.py", old_str="start <= point < end", new_str="start <= point <= end")
    assert expert_wins(env)
    assert any("start <= point < end" in past.text for past in env.state.calls[-3:])


def test_the_expert_recovers_from_its_mistakes():
    episode = asyncio.run(arlenvs.run_episode(arlenvs.Chat(code()), arlenvs.Expert(noise=0.5), 1))
    assert episode.success
    assert len(episode.turns) > 6


@pytest.mark.slow
def test_the_table_is_what_its_script_makes():
    assert list(rows("wrapping")) == [row for row in read_jsonl(builtin.TABLE) if row["repo"] == "wrapping"]


def test_a_stored_snapshot_goes_on():
    env = code(task=5)
    env.restore(json.loads((ROOT / "tests/fixtures/code-snapshot-format-1.json").read_text()))
    assert bash(env, "cat link; echo; ls") == "kept\nintervals.py\nlink\nnote"
    assert wins(env, env.solve())


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_faults_are_small_valid_changes(line_end):
    source = (ROOT / "arlenvs/envs/sokoban/rules.py").read_bytes() + 'def f(a):\n    return "é" + a - 1\n'.encode()
    source = source.replace(b"\n", line_end)
    faults = faults_in(source)
    assert len({fault.kind for fault in faults}) >= 7
    assert sum(is_valid(fault.apply(source)) for fault in faults) > 0.95 * len(faults)
    assert any(fault.apply(source).endswith('"é" + a + 1'.encode() + line_end) for fault in faults)
    whole = ast.dump(ast.parse(source))
    assert all(ast.dump(ast.parse(broken)) != whole for fault in faults if is_valid(broken := fault.apply(source)))


@given(st.binary() | st.text("def f(a):\n\t\f\r #+-\\;é1", max_size=30).map(lambda text: f"def f():\n {text}".encode()))
def test_any_file_has_faults_or_none(source):
    assert all(0 <= fault.start <= fault.end <= len(source) for fault in faults_in(source))


@given(st.text())
def test_any_log_can_be_read(log):
    for reader in (logs.any_runner, logs.whole_names, logs.r2e_gym, logs.sympy, logs.seaborn, logs.pytest_short_paths):
        assert all(isinstance(name, str) for name, _ in reader(log))
