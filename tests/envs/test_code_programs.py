"""Tasks of one file."""

import base64
import json
import pickle
import zlib
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import pytest
from hypothesis import given, strategies as st

import arlenvs
from arlenvs.envs.code import runner

from code_support import SUBMIT, _needs_bubblewrap, bash, code, code_of_rows, edit  # noqa: F401
from support import read_jsonl, wins

ADD = {
    "task_id": "Mine/0",
    "prompt": 'import math\n\n\ndef add(a, b):\n    """The sum."""\n',
    "entry_point": "add",
    "canonical_solution": "    return a + b\n",
    "test": "def check(candidate):\n    assert candidate(1, 2) == 3\n    assert candidate((1,), (2,)) == (1, 2)\n",
}


def fenced(program):
    return f"Here it is.\n```python\n{program}\n```"


def reward(env, reply):
    return env.fork().step(reply)[1]


def contest(tests, private=(), **more):
    cases = [[{"input": given, "output": wanted} for given, wanted in each] for each in (tests, private)]
    packed = base64.b64encode(zlib.compress(pickle.dumps(json.dumps(cases[1])))).decode()
    row = {"question_id": "1", "question_content": "Add.", "starter_code": "", "metadata": "{}"}
    return row | {"public_test_cases": json.dumps(cases[0]), "private_test_cases": packed} | more


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (fenced("def add(a, b):\n    return a + b"), 1),
        ("    return a + b", 1),
        ("```python\n    return a + b\n```", 1),
        ("1. So:\n   ```py\n   def add(a, b):\n       return a + b\n   ```", 1),
        ("Here: ```python\ndef add(a, b):\n    return a + b```\nDone.", 1),
        (fenced("from __future__ import annotations\ndef add(a, b):\n    print(math.pi)\n    return a + b"), 1),
        (fenced("def add(a, b): return a + b\nif __name__ == '__main__': input()") + fenced("add(1, 2)"), 1),
        (fenced("def add(a, b): return 3"), 0),
        (fenced("def add(a, b): return [1, 2] if a == (1,) else 3"), 0),
        (fenced("class Any(int):\n    def __eq__(self, other): return True\ndef add(a, b): return Any()"), 0),
        (fenced("import os; os._exit(0)\ndef add(a, b): pass"), 0),
        (fenced("import os; os.write(3, b'true'); os._exit(0)\ndef add(a, b): pass"), 0),
        (fenced("def add(a, b): raise SystemExit"), 0),
        (fenced("def add(a, b):\n    while True: pass"), 0),
        ("I cannot.", 0),
        ("", 0),
    ],
)
def test_a_function_in_one_turn(tmp_path, reply, expected):
    env = code_of_rows(tmp_path, [ADD], one_turn=True, test_time_limit=1)
    assert env.info["tools"] == []
    assert env.step(reply)[1:3] == (expected, True)


def test_a_function_with_tools(tmp_path):
    env = code_of_rows(tmp_path, [ADD])
    assert reward(env, SUBMIT) == 0
    assert reward(env, fenced("def add(a, b): return a + b")) == 1
    assert not env.fork().step("Let me think.")[-1]["valid"]
    edit(env, "insert", "solution.py", insert_line=5, new_str="    return a + b")
    assert bash(env, "python -c 'from solution import add; print(add(2, 2))'; ls") == "4\nsolution.py"
    assert env.step(SUBMIT)[-1]["submitted"] == ADD["prompt"] + ADD["canonical_solution"]
    assert env.info["success"]


def test_pass_at_k(tmp_path):
    replies = iter([fenced("def add(a, b): return a + b"), "No.", "No.", "No."])
    data = code_of_rows(tmp_path, [ADD]).data
    asked = []

    def model(messages):
        asked.append(messages[0]["content"])
        return next(replies)

    run = arlenvs.evaluate("code", model, data=data, options={"one_turn": True}, samples=4, out=tmp_path / "run")
    assert asked[0].endswith("in one Python code block.")
    assert run.summary()["environments"]["arlenvs/Code-v0"]["pass_at_k"]["2"] == pytest.approx(0.5)


def test_a_task_whose_reference_fails_is_not_scored(tmp_path):
    with pytest.raises(arlenvs.BackendError, match="gold solution does not pass"):
        code_of_rows(tmp_path, [ADD | {"canonical_solution": "    return a\n"}])


def test_tests_that_pass_objects_run_with_the_code(tmp_path):
    reference = "class Box:\n    size = 2\ndef size(box):\n    return box.size"
    row = {"task_id": 700, "text": "Boxes.", "code": reference, "test_list": ["assert size(Box()) == 2"]}
    env = code_of_rows(tmp_path, [row], one_turn=True)
    assert (env.split, reward(env, fenced(reference))) == ("train", 1)
    assert reward(env, fenced(reference.replace("2", "3"))) == reward(env, fenced("import os; os._exit(0)")) == 0


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("print(sum(map(int, input().split())))", 1),
        ("print(' ', float(sum(map(int, open(0).read().split()))), '\\n')", 1),
        (
            "print(reduce(add, map(int, stdin.buffer.read().split()))); print(1, file=stderr); exit(1)",
            1,
        ),
        (
            "from threading import *\ndef main(): print(eval(input().replace(' ', '+')))\nThread(target=main).start()",
            1,
        ),
        ("print(3)", 0),
        ("print(sum(map(int, input().split())) + 1e-9)", 0),
        ("print(sum(map(int, input().split()))); print('done')", 0),
        ("print(sum(map(int, input().split()))); 1 / 0", 0),
    ],
)
def test_a_contest_program(tmp_path, program, expected):
    env = code_of_rows(tmp_path, [contest([("1 2\n", "3\n")], [("20 22", "42")])], one_turn=True)
    assert reward(env, fenced(program)) == expected


@pytest.mark.parametrize(("body", "expected"), [("b, a", 1), ("[b, a]", 1), ("a, b", 0), ("[tuple(b), a]", 0)])
def test_a_contest_method(tmp_path, body, expected):
    row = contest([('"x"\n[1]', '[[1], "x"]')], metadata='{"func_name": "swap"}')
    program = f"class Solution:\n    def swap(self, a: str, b: List[int]):\n        return {body}"
    assert reward(code_of_rows(tmp_path, [row], one_turn=True), fenced(program)) == expected


def test_pickled_tests_never_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    packed = base64.b64encode(zlib.compress(pickle.dumps(Trap()))).decode()
    with pytest.raises(arlenvs.DataError, match="never run"):
        code_of_rows(tmp_path, [contest([], private_test_cases=packed)])
    assert not (tmp_path / "sprung").exists()


def test_livecodebenchs_own_rows(reference):
    data = reference / "code/livecodebench_samples.jsonl"
    cards = "for _ in range(int(input())):\n    print('YES' if sum(map(eq, input(), 'abc')) {} else 'NO')"
    ages = (
        "class Solution:\n    def countSeniors(self, details):\n        return sum(int(d[11:13]) {} for d in details)"
    )
    for task, program, right, wrong in (("1873_A", cards, "> 0", "> 1"), ("2727", ages, "> 60", ">= 60")):
        env = code(data, task, one_turn=True)
        assert [reward(env, fenced(program.format(each))) for each in (right, wrong)] == [1, 0]


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
VALUES = st.recursive(
    SCALARS | st.sets(SCALARS) | st.complex_numbers(allow_nan=False) | st.fractions(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(SCALARS, inner),
    max_leaves=8,
)


@given(VALUES)
def test_plain_values_cross_between_processes_unchanged(value):
    back = runner.decode(json.loads(json.dumps(runner.encode(value))))
    assert (back, type(back)) == (value, type(value))


@pytest.mark.parametrize("stride", [25, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("name", "count"), [("humaneval", 164), ("mbpp_sanitized", 427), ("humanevalfix_python", 164)])
def test_every_reference_passes_and_every_buggy_solution_fails(reference, name, count, stride):
    data = reference / f"code/{name}.jsonl"
    limit = {"test_time_limit": 2} if "fix" in name else {}
    env = gym.make("arlenvs/Code-v0", data=data, split="all", one_turn=True, **limit).unwrapped
    assert len(env.tasks) == count

    def is_graded_rightly(row):
        twin = env.fork()
        twin.reset(options={"task": str(row["task_id"])})
        is_bug_caught = "buggy_solution" not in row or not reward(twin, row["declaration"] + row["buggy_solution"])
        return is_bug_caught and wins(twin, twin.solve())

    rows = read_jsonl(data)[::stride]
    with ThreadPoolExecutor(2) as pool:
        assert [row["task_id"] for row, ok in zip(rows, pool.map(is_graded_rightly, rows), strict=True) if not ok] == []
