import json
import re

import gymnasium as gym
import pytest

import arlenvs
from arlenvs.sandbox import open_sandbox

from support import ROOT, read_jsonl, wins

ENV = "arlenvs/Math-v0"


def math_env(**options):
    return gym.make(ENV, **{"data": "builtin", **options})


def started(**options):
    """The gold is 25."""
    env = math_env(data=ROOT / "data/problems.csv", **options)
    env.reset(options={"task": 0})
    return env


def block(code):
    return f"```python\n{code}\n```"


def table(folder, *rows, name="problems.jsonl"):
    (folder / name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return folder / name


@pytest.mark.parametrize(
    ("command", "shown", "stop_reason", "reward"),
    [
        (block("print(7 * 12)"), "\nCode execution result: 84\n\n", None, 0),
        ("```\nprint(1)\n```\n```py\nprint(2)\n``` \\boxed{25}", "result: 1\n", None, 0),
        (block("final_answer(25); print('on')"), "\\boxed{25}\non", "done", 1),
        (block("import warnings; warnings.warn('hm'); final_answer(25)"), "result: \\boxed{25}", "done", 1),
        (block("print('x' * 2**20); final_answer(25)"), "x\n[... output cut ...]\nx", "done", 1),
        ("\\boxed{4}\n" + block("final_answer(25)"), "\\boxed{25}", "done", 1),
        ("\\boxed{25}\n" + block("print(9)"), "result: 9", None, 0),
        (block("print(3); 1/0"), "result: 3\nZeroDivisionError: division by zero\n", None, 0),
        (block("print(3); raise SystemExit"), "result: 3\n", None, 0),
        (block("print(object())"), "at 0x...>", None, 0),
        (block("while True: pass"), "TimeoutError", None, 0),
        (block("bytearray(1 << 30)"), "MemoryError: the code needed over 256 MB", None, 0),
        ("\\boxed{4} no, \\boxed{\\frac{50}{2}}", "", "done", 1),
        ("\\boxed{25} no, \\boxed{4}", "", "done", 0),
        ("\\boxed{25} no, \\boxed{4", "", "done", 0),
        ("\\boxed{}", "", "done", 0),
        ("```text\nx\n```\nNow\n  ```Python \n  print(1)\n  ```", "result: 1\n", None, 0),
        (block("raise ValueError('a\\nb')"), "result: ValueError: a\nb\n", None, 0),
        ("It is 25.", "neither", "void", 0),
        ("```python\nfinal_answer(25)", "neither", "void", 0),
    ],
)
def test_one_turn(command, shown, stop_reason, reward):
    observation, earned, terminated, _, info = started(time_limit=0.5, memory_mb=256).step(command)
    assert (info.get("stop_reason"), earned, terminated) == (stop_reason, reward, bool(stop_reason))
    assert (shown in observation, len(observation) < 600, info["valid"]) == (True, True, stop_reason != "void")


def test_five_turns_and_their_metrics():
    env = started(time_limit=0.2)
    steps = [env.step(block(code)) for code in ("x = 1", "x", "while 1: pass", "1", "2")]
    assert "NameError" in steps[1][0]
    assert steps[-1][3:4] == (True,)
    assert steps[-1][-1]["metrics"] == {"calls": 5, "clean_call_share": 0.6, "timeouts": 1, "grader_timeouts": 0}


def test_a_stateful_interpreter_keeps_variables_through_forks_and_snapshots():
    env = started(stateful=True)
    drawn = (
        "import random, numpy; x = random.random(), numpy.random.rand(), numpy.random.default_rng().random(), hash('a')"
    )
    first = env.step(block(f"{drawn}; print(x); exit()"))[0]
    env.step(block("x = None; 1/0"))
    restored = started(stateful=True)
    restored.restore(json.loads(json.dumps(env.snapshot())))
    env.fork().step(block("x = 0"))
    assert env.step(block("print(x)"))[0] == restored.step(block("print(x)"))[0] == first


def test_plain_math_runs_no_code_and_does_not_offer_to():
    chat = arlenvs.Chat(started(interpreter=False, max_turns=1))
    assert "Python" not in chat.reset(options={"task": 0})[0][0]["content"]
    *_, info = chat.step(block("final_answer(4)") + " \\boxed{25}")
    assert (info["success"], info["submitted"], info["metrics"]["calls"]) == (True, "25", 0)


def test_chat_appends_and_drops_reasoning_and_invented_results():
    chat = arlenvs.Chat(started())
    chat.reset(options={"task": 0})
    reply = f"<think>\\boxed{{4}}? {block('0')}</think>So:\n{block('print(25)')}"
    messages, *_ = chat.step(f"{reply}\nCode execution result: 7 \\boxed{{7}}")
    reminder = "Once you know the answer, end with the line: The answer is \\boxed{...}"
    assert [message["content"] for message in messages[1:]] == [reply, f"\nCode execution result: 25\n\n{reminder}"]


@pytest.mark.parametrize(
    ("chat", "options"), [({"actions": "tools"}, {}), ({"history": 1}, {}), ({}, {"max_turns": 1})]
)
def test_the_expert_in_other_settings(chat, options):
    run = arlenvs.evaluate("math", "expert", data="builtin", tasks=3, chat=chat, options=options)
    assert all(episode.success and all(turn.format_valid for turn in episode.turns) for episode in run.episodes())


@pytest.mark.parametrize("tasks", [42, pytest.param(None, marks=pytest.mark.slow)])
def test_the_expert_wins_the_test_split_by_running_its_programs(tasks):
    summary = arlenvs.evaluate("math", "expert", data="builtin", tasks=tasks).summary()["environments"][ENV]
    assert (summary["success"]["mean"], summary["metrics"]["calls"], summary["metrics"]["clean_call_share"]) == (
        1,
        1,
        1,
    )
    assert (len(summary["tags"]["family"]), len(summary["tags"]["level"])) == (14, 3)


def test_builtin_splits_share_no_problem():
    def problems(split, count):
        env = math_env(split=split)
        return {env.reset(options={"task": task})[0] for task in range(count)}

    train, validation, test = problems("train", 4000), problems("validation", 420), problems("test", 420)
    assert train & test == train & validation == validation & test == set()
    assert len(test) >= 410


def test_there_is_no_expert_on_other_data():
    with pytest.raises(ValueError, match="no expert"):
        arlenvs.evaluate("math", "expert", data=ROOT / "data/problems.csv")


def test_majority_voting(tmp_path):
    answers = {
        "a": iter(["1", "1 ", "2", "3"]),
        "b": iter(["1", "2", "2", "3"]),
        "c": iter(["1", "1", "2", "2"]),
        "d": iter(["", "", "", ""]),
    }

    async def policy(messages):
        return f"\\boxed{{{next(answers[messages[0]['content'].splitlines()[2]])}}}"

    data = table(tmp_path, *({"problem": name, "answer": 1} for name in answers))
    summary = arlenvs.evaluate("math", policy, data=data, samples=4).summary()["environments"][ENV]
    assert (summary["maj_at_k"], summary["pass_at_k"]["4"]) == ({"4": (1 + 0 + 0.5 + 0) / 4}, 0.75)


@pytest.mark.parametrize(
    ("row", "gold"),
    [
        ({"Problem": "P", "Answer": "042"}, "042"),
        ({"question": "P", "answer": "2 + 2 = 4\n#### 1,004"}, "1,004"),
        ({"problem": "P", "solution": "Not \\boxed{1} but $\\boxed{\\frac{1}{2}}$."}, "\\frac{1}{2}"),
        ({"problem": "P", "answer": 9007199254740993}, "9007199254740993"),
        ({"problem": "P", "Final Answer": 0.25}, "0.25"),
        ({"problem": "P", "answer": 0}, "0"),
        (
            {
                "prompt": [{"role": "system", "content": "S"}, {"role": "user", "content": "P"}],
                "reward_model": {"ground_truth": "7"},
            },
            "7",
        ),
        ({"prompt": "<|im_start|>user\nP<|im_end|>\n<|im_start|>assistant", "label": ["7"]}, "7"),
        ({"prompt": "End with Answer: x\n\nP\n\nRemember Answer:", "target": "7"}, "7"),
    ],
)
def test_the_usual_forms_of_table(tmp_path, row, gold):
    env = math_env(data=table(tmp_path, row))
    assert (env.reset()[0], env.solve()) == ("P", [f"\\boxed{{{gold}}}"])


def test_repeats_and_empty_golds_are_counted_and_file_names_give_splits(tmp_path):
    rows = [{"problem": f"P{n}", "answer": n} for n in range(3)]
    table(tmp_path, *rows * 100, {"problem": "Q", "answer": " "}, {"problem": "R"}, name="train-00000.jsonl")
    table(tmp_path, {"problem": "T", "answer": 1}, name="my_test.jsonl")
    env = math_env(data=tmp_path)
    assert (len(env.tasks), env.skipped()) == (3, {"repeated row": 297, "empty gold": 2})
    assert [len(math_env(data=tmp_path, split=split).tasks) for split in ("test", "all")] == [1, 4]


def test_a_mix_in_verls_format_gives_the_rows_that_can_be_graded(tmp_path):
    import pyarrow
    import pyarrow.parquet

    def row(source, problem, truth, subject=None):
        if subject:
            problem = (
                f"Analyze and solve the following {subject} problem step by step. \n\n{problem}\n\n"
                "The tool could be used for more precise sums.\n\n**Note: You should first analyze the problem.**\n"
                "Remember once you make sure the current answer is your final answer, write \\boxed{'it'}."
            )
        prompt = [{"role": "user", "content": problem}]
        return {"data_source": source, "prompt": prompt, "reward_model": {"ground_truth": truth, "style": "rule"}}

    rows = [
        row("math_dapo", "Let x be 4.\n\nSquare it.", "16", "math"),
        row("mega-science", "How far, in m?", r"2.5 \times 10^{3}", "physics"),
        row("mega-science", "Why does ice float?", "It is less dense.", "chemistry"),
        row("train-math-olympiads", "Halve 1 with any tool.", json.dumps([r"\frac{1}{2}"])),
        row("train-math-olympiads", "Which interval?", "[1, 2]"),
        row("train-math-olympiads", "Which set?", "{1, 2}"),
        row("train-math-olympiads", "Which roots?", '["2", "3"]'),
        row("train-code-taco-easy", "Print a wall.", json.dumps({"inputs": ["4"], "outputs": ["#### 4"]})),
        row("train-code-leetcode-Hard", "Sort.", json.dumps({"entry_point": "sort", "test_code": "assert True"})),
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "mix.parquet")
    env = math_env(data=tmp_path / "mix.parquet")
    assert [tuple(task.data) for task in env.tasks] == [
        ("Let x be 4.\n\nSquare it.", "16"),
        ("How far, in m?", r"2.5 \times 10^{3}"),
        ("Halve 1 with any tool.", r"\frac{1}{2}"),
        ("Which interval?", "[1, 2]"),
        ("Which set?", "{1, 2}"),
    ]
    assert env.skipped() == {"tests in place of a gold": 2, "several golds": 1, "gold in words": 1}


def test_unusual_columns_are_listed_and_can_be_named(tmp_path):
    data = table(tmp_path, {"problem": "P", "Loesung": 1})
    with pytest.raises(arlenvs.DataError, match=r"problem, loesung.*answer_column"):
        math_env(data=data)
    assert len(math_env(data=data, answer_column="Loesung").tasks) == 1


def test_every_real_gold_wins(reference):
    sizes = {
        "gsm8k_test.jsonl.xz": 1319,
        "math500.jsonl.xz": 500,
        "aime24.jsonl": 30,
        "aime25.jsonl": 30,
        "verl_format_sample_50.parquet": 50,
    }
    for name, size in sizes.items():
        env = math_env(data=reference / "math" / name)
        assert len(env.tasks) == size
        for task in env.tasks:
            env.reset(options={"task": task})
            assert wins(env, env.solve())


@pytest.mark.slow
def test_recorded_programs_print_what_they_printed(reference):
    for row in read_jsonl(reference / "math/gsm8k_code_transcripts_300.jsonl.xz"):
        result = open_sandbox().run(re.search(r"```python\n(.*?)\n```", row["transcript"], re.DOTALL)[1])
        if recorded := re.search(r"```output\n(.*?)```", row["transcript"], re.DOTALL):
            assert result.stdout.strip() == recorded[1].strip()
        else:
            assert "SyntaxError" in result.stderr
