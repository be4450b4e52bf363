"""The questions of Tools, and how answers to them are judged."""

import csv
import json

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arlenvs

from support import calls, wins, write_jsonl


def tools(data, task=0, **options):
    env = gym.make("arlenvs/Tools-v0", data=data, **options).unwrapped
    env.reset(options={"task": task})
    return env


def reward(env, reply):
    return env.fork().step(reply)[1]


@pytest.mark.parametrize(
    ("check", "gold", "right", "wrong"),
    [
        (
            "exact",
            "New York",
            ["new  york.", "**New York**", "So.\nThe answer is New York.", "<answer>New York</answer>"],
            ["New York or Oslo", "Not New York", "York", "The answer is Oslo.\nNew York is wrong."],
        ),
        (
            "exact",
            "Paris",
            [
                "The answer is **Paris**.",
                "So the answer is Paris",
                "'Paris'",
                "\u201cParis\u201d",
                "\\boxed{\\text{Paris}}",
            ],
            ["'Paris' or 'Rome'", "The answer is not Paris."],
        ),
        ("exact", 9.0, ["9", "9.0"], ["9.01", "90"]),
        ("exact", ["a", "b"], ['["a","b"]'], ['["b", "a"]', "a"]),
        ("exact", "-9", ["-9", "\\boxed{-9}"], ["9", "-9.5", "-90"]),
        (
            "math",
            "9",
            ["9.0", "18/2", "That makes 9 euros.", "It is 9.", "First 10.\n\\boxed{9}", "So.\nThe answer is 9."],
            ["8 or 9", "It is not 9.", "9 million", "It is pi over 9.", "-9", "It is 10 dollars or 9 euros."],
        ),
        ("gaia", "1234", ["$1,234", "**FINAL ANSWER: 1234**", "I looked.\nFINAL ANSWER: 1234.0"], ["1234 km", "12.34"]),
        ("gaia", "St. Paul", ["stpaul", "St Paul."], ["Saint Paul"]),
        ("gaia", "a, 2; C.", ["A;2.0, c."], ["a, 2", "a, 2, c", "2, a, c."]),
    ],
)
def test_a_check_reads_one_answer(check, gold, right, wrong):
    env = tools([{"question": "Well?", "answer": gold}], check=check)
    assert {reply: reward(env, reply) for reply in right + wrong} == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


CITIES = ["Paris", "London", "Rome", "Berlin"]


@pytest.mark.parametrize(
    "row",
    [
        {"choices": CITIES, "answer": "A"},
        {"choices": tuple(CITIES), "answer": "Paris"},
        {"choices": np.array(CITIES), "answer": 0},
        dict(zip("ABCD", CITIES, strict=True), answer="Paris"),
        dict(zip("ABCD", CITIES, strict=True), answer=0),
        {"question": "Which? (A) Paris (B) London (C) Rome (D) Berlin", "choices": CITIES, "answer": 0},
    ],
)
def test_a_choice_counts_only_if_it_leaves_no_doubt(row):
    env = tools([{"question": "Which?"} | row])
    right = [
        *("a", "Paris", "A - Paris", "A (Paris)", "\\boxed{\\textbf{A}}", "The answer is **A**.", 'The answer is "A"'),
        *("Therefore the answer is (A).", "A\n\nBecause it lies on the Seine.", "**A.** Paris is the capital."),
    ]
    wrong = [
        *(
            "A. Paris\nB. London\nC. Rome\nD. Berlin",
            "A\nB",
            "A. No wait, B",
            "A) is wrong, it is B.",
            "(a) or (b)",
            "0",
        ),
        *("A. Actually it is London", "A. London or Rome", "A.I. cannot answer this", "A. Paris is wrong", "A city"),
    ]
    assert {reply: reward(env, reply) for reply in right + wrong} == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)
    assert env.info["instruction"].count("(B) London") == 1


@pytest.mark.parametrize(
    ("row", "asked"),
    [
        ({"instruction": "Translate.", "input": "cat"}, "Translate.\n\ncat"),
        (
            {"prompt": [{"role": "system", "content": "In French."}, {"role": "user", "content": "Cat?"}]},
            "In French.\n\nCat?",
        ),
        ({"question": "Sum", "choices": float("nan")}, "Sum"),
    ],
)
def test_no_part_of_a_question_is_lost_or_made_up(row, asked):
    assert tools([row | {"answer": "a"}]).info["instruction"] == asked


def test_only_gaias_columns_make_a_folder_gaias(tmp_path):
    write_jsonl(tmp_path / "metadata.jsonl", [{"question": "Which set?", "answer": "Mine"}])
    write_jsonl(tmp_path / "test.jsonl", [{"question": "What?", "answer": "That"}])
    assert tools(tmp_path, split="test").info["instruction"] == "What?"


def test_only_a_column_of_answers_lists_alternatives():
    assert reward(tools([{"question": "Who?", "answers": ["Ada", "Bo"]}]), "Bo") == 1
    env = tools([{"question": "Sort them.", "answer": [1, 2]}])
    assert [reward(env, reply) for reply in ("1", "[1, 2]")] == [0, 1]


def test_a_check_of_ones_own_gets_the_answer_and_the_row():
    async def near(answer, row, tolerance=10):
        return 1 - abs(float(answer) - row["about"]) / tolerance

    env = tools([{"question": "How far?", "about": 20}], check=near)
    *_, info = env.fork().step("25")
    assert (info["score"], info["success"], reward(env, "20")) == (0.5, False, 1)
    for reply, message in (("far", "near raised ValueError"), ("99", "must give a number from 0 to 1")):
        with pytest.raises(arlenvs.OptionError, match=message):
            reward(env, reply)


@pytest.mark.parametrize(
    "content",
    [
        b"question,answer\nIs it caf\xc3\xa9?,yes\n",
        b"\xef\xbb\xbfQuestion;ANSWER\r\n\r\nIs it caf\xc3\xa9?;yes\r\n;\r\n",
        "My quiz\nPrompt\tFinal Answer\nIs it caf\xe9?\tyes\n".encode("utf-16"),
    ],
)
def test_a_table_is_read_as_people_save_it(tmp_path, content):
    (tmp_path / "q.csv").write_bytes(content)
    env = tools(tmp_path / "q.csv")
    assert (len(env.tasks), env.info["instruction"], reward(env, "Yes")) == (1, "Is it caf\xe9?", 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": []}, "no rows"),
        ({"data": ["What?"]}, "Row 1 is 'What"),
        ({"data": [{"frage": "Was?", "answer": 1}]}, "question_column"),
        ({"data": [{"question": "What?"}]}, "answer_column"),
        ({"data": {"question": ["What?"]}}, "list of rows"),
        ({"data": [{"question": "Which?", "choices": ["a", "b"], "answer": "E"}]}, "none of the choices"),
        ({"data": [{"question": "What?", "answer": 1}], "check": "fuzzy"}, "exact"),
        ({"data": [{"question": "What?", "answer": 1}], "check": len}, r"function of \(reply, row\)"),
        ({"data": "builtin", "check": "exact"}, "their own check"),
        ({"data": "builtin", "difficulty": 1}, "reasoning-gym:NAME"),
        ({"data": None, "tools": "python"}, "Your tools need questions"),
        ({"data": ""}, "it is empty"),
        ({"data": [{"question": "Where?", "answer": "Paris"}], "check": "choice"}, "none of the choices"),
        ({"data": [{"question": "What?", "answer": 1}], "check": max}, "A check is a function"),
        ({"data": "official"}, "no official data"),
        ({"data": "reasoning-gym:countdwn"}, "'countdown'"),
        ({"data": "reasoning-gym:countdown", "generator": {"size_of": 1}}, "size_of"),
    ],
)
def test_bad_data_is_named(options, message):
    with pytest.raises((arlenvs.OptionError, arlenvs.DataError), match=message):
        tools(**options)


def test_gpqa_is_shuffled_once_and_read_by_letter_or_text(tmp_path):
    columns = ["Pre-Revision Question", "Question", "Correct Answer", *(f"Incorrect Answer {n}" for n in (1, 2, 3))]
    rows = [["Draft", f"Which is germ {n}?", "E. coli\n", "Oak", "Cod", "Elk", "Biology"] for n in range(40)]
    with (tmp_path / "gpqa_diamond.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[*columns, "High-level domain"], *rows])
    letters = []
    for task in range(len(rows)):
        env = tools(tmp_path / "gpqa_diamond.csv", task)
        (letter,) = env.solve()
        letters.append(letter)
        other = "B" if letter == "A" else "A"
        assert f"{letter}) E. coli" in env.info["instruction"].replace(". E", ") E")
        right = [f"({letter})", f"Answer: {letter.lower()}", f"{letter}) E. coli", "E. coli", f"\\boxed{{{letter}}}"]
        wrong = [other, f"{letter} or {other}", f"({letter}) ({other})", f"{letter}) Oak", f"{other}) E. coli", "Oak"]
        assert [reward(env, reply) for reply in right + wrong] == [1] * len(right) + [0] * len(wrong)
    assert (set(letters), env.task.tags) == (set("ABCD"), {"high_level_domain": "Biology"})


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_gaias_folder_brings_its_attachments_and_its_scorer(tmp_path, suffix):
    def write(split, *rows):
        folder = tmp_path / "2023" / split
        folder.mkdir(parents=True)
        rows = [
            dict(zip(["task_id", "Question", "Level", "Final answer", "file_name"], row, strict=True)) for row in rows
        ]
        file = folder / f"metadata.{suffix}"
        pq.write_table(pa.Table.from_pylist(rows), file) if suffix == "parquet" else write_jsonl(file, rows)
        return folder

    folder = write("validation", ("a1", "Add them.", "1", "1200", "n.csv"), ("b2", "Who?", "2", "Ada", ""))
    write("test", ("0-0-0-0-0", "An example.", "1", "?", ""), ("c3", "Hidden?", "3", "?", ""))
    with pytest.raises(arlenvs.DataError, match=r"attachment 'n\.csv' is not a file"):
        tools(tmp_path)
    (folder / "n.csv").write_text("1000,200")
    env = tools(tmp_path, "a1", tools="python", split="validation")
    assert [(task.id, task.tags) for task in env.tasks] == [("a1", {"level": "1"}), ("b2", {"level": "2"})]
    reading = calls(("read_attachment", {}), ("python", {"code": "print(open('n.csv').read())"}))
    assert json.loads(env.step(reading)[0]) == ["1000,200", "1000,200\n"]
    assert ("n.csv is attached" in env.info["instruction"], reward(env, "FINAL ANSWER: $1,200")) == (True, 1)
    env.reset(options={"task": "b2"})
    assert "1000" not in env.step(reading)[0]


def test_a_math_set_keeps_its_golds(reference):
    env = tools(reference / "math/gsm8k_test.jsonl.xz", check="math")
    assert (len(env.tasks), reward(env, "She makes $18."), reward(env, "16")) == (1319, 1, 0)


def test_a_generator_has_its_own_checker_and_difficulty(tmp_path):
    easy, hard = (tools("reasoning-gym:countdown", difficulty=level) for level in (0, 3))
    assert len(easy.info["instruction"]) < len(hard.info["instruction"])
    (answer,) = easy.solve()
    assert [reward(easy, reply) for reply in (f"<answer>({answer})</answer>", f"{answer} + 1")] == [1, 0.05]
    assert reward(easy, f"__import__('pathlib').Path({str(tmp_path / 'ran')!r}).touch()") < 0.1
    assert not list(tmp_path.iterdir())
    env = tools("reasoning-gym:basic_arithmetic")
    assert [reward(env, form.format(*env.solve())) for form in ("The answer is {}.", "\\boxed{{{}}}", "**{}**")] == [
        1
    ] * 3
    env = tools("reasoning-gym:chain_sum", generator={"min_terms": 9, "max_terms": 9})
    assert sum(map(env.info["instruction"].count, (" + ", " - "))) == 8


@pytest.mark.slow
def test_every_generator_is_won_by_its_own_answer_and_not_by_nonsense():
    from reasoning_gym.factory import DATASETS

    outcomes = {}
    for name in sorted(DATASETS.keys() - {"composite"}):
        env = tools(f"reasoning-gym:{name}", split="test")
        assert reward(env, "I have no idea.") < 1, name
        plan = env.solve()
        outcomes[name] = plan and wins(env, plan)
    assert len(outcomes) >= 100
    without_a_gold = ["boxnet", "graph_color", "propositional_logic", "rubiks_cube", "rush_hour"]
    assert [name for name, is_won in outcomes.items() if not is_won] == without_a_gold
