"""Collecting, and lists of tasks."""

import json

import pytest

import arlenvs

from support import Erratic, cli, collect, read_jsonl, say, sokoban, write_jsonl


def played(run):
    return [episode.task_id for episode in run.episodes()]


def test_a_task_is_tried_until_it_is_won(tmp_path):
    for tries in (1, 3, 3):
        run = collect("sokoban", Erratic(), tmp_path, tasks=20, until_success=tries, options={"max_turns": 15})
    outcomes = {}
    for episode in run.episodes():
        assert "/train/" in episode.task_id
        outcomes.setdefault(episode.task_id, []).append(episode.success)
    assert {tuple(tried) for tried in outcomes.values()} == {(True,), (False, True), (False, False, True), (False,) * 3}
    (env,) = run.summary()["environments"].values()
    assert (env["planned"], env["pass_at_k"]) == (env["finished"], {})
    assert env["solved_tasks"] == sum(map(any, outcomes.values()))


def test_the_token_budget_counts_across_resumes(server, tmp_path):
    model = ("--model", "m", "--base-url", server.url, "--concurrency", 1)
    command = ("collect", "sokoban", "--data", "builtin", "-o", "max_turns=1", *model, "--out", tmp_path)
    for budget, episodes in ((30, 3), (30, 3), (60, 5)):  # each episode takes 13
        assert "budget is spent" in cli(*command, "--token-budget", budget).stderr
        assert len(server.requests) == episodes


def test_a_budget_needs_a_policy_that_counts(tmp_path):
    with pytest.raises(ValueError, match="no token counts"):
        collect("sokoban", "expert", tmp_path, token_budget=10, concurrency=1)


@pytest.mark.parametrize("extension", ["jsonl", "parquet", "csv"])
def test_tasks_are_chosen_by_pass_rate_and_read_back(tmp_path, extension):
    run = collect("sokoban", Erratic(), tmp_path / "run", tasks=12, samples=3, options={"max_turns": 15})
    rates = {}
    for episode in run.episodes():
        rates[episode.task_id] = rates.get(episode.task_id, 0) + episode.success / 3
    out = tmp_path / f"tasks.{extension}"
    cli("tasks", "sokoban", "--run", run.path, "--pass-rate", "0.1:0.9", "--sort", "hard", "--out", out)
    ids = [row["task_id"] for row in arlenvs.read_table(out)]
    assert set(ids) == {task for task, rate in rates.items() if 0.1 <= rate <= 0.9} != set(rates)
    assert [rates[task] for task in ids] == sorted(rates[task] for task in ids)
    again = arlenvs.evaluate("sokoban", "expert", task_file=out, concurrency=1, out=tmp_path / "again")
    assert played(again) == ids


def test_the_whole_list(tmp_path):
    cli("tasks", "sokoban", "--data", "builtin", "--split", "test", "--out", tmp_path / "a.jsonl")
    assert [row["task_id"] for row in read_jsonl(tmp_path / "a.jsonl")] == [t.id for t in sokoban(split="test").tasks]
    assert "--run" in cli("tasks", "sokoban", "--sort", "easy", "--out", tmp_path / "b.jsonl", code=2).stderr


def test_a_formula_stays_text_in_a_csv(tmp_path):
    data = write_jsonl(tmp_path / "=1+1.jsonl", [{"id": "=cmd()", "problem": "1+1?", "answer": "2"}])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        arlenvs.write_tasks("math", "tasks.csv", options={"data": data.name})
        (row,) = arlenvs.read_table("tasks.csv")
        assert not any(cell.startswith("=") for cell in map(str, row.values()))
        assert len(played(arlenvs.evaluate("math", say(r"\boxed{2}"), task_file="tasks.csv", out="run"))) == 1


@pytest.mark.parametrize(
    "text",
    [
        "task_id\n{1}\n{0}\n",
        "\ufeffMy tasks\n\nTask ID;Note\n{1};x\n;\n {0} ;y\n",
        "ENV\tTASK_ID\nSokoban\t{1}\nmath\tother\nsokoban\t{0}\nsokoban\t{1}\n",
    ],
)
def test_a_task_file_as_people_save_it(tmp_path, text):
    ids = [task.id for task in sokoban().tasks[:2]]
    (tmp_path / "tasks.csv").write_text(text.format(*ids), encoding="utf-8")
    run = collect("sokoban", "expert", tmp_path / "run", task_file=tmp_path / "tasks.csv", concurrency=1)
    assert played(run) == ids[::-1]


def test_a_bad_or_changed_task_file_is_named(tmp_path):
    file, ids = tmp_path / "tasks.jsonl", [task.id for task in sokoban().tasks[:2]]
    collect("sokoban", "expert", tmp_path / "run", task_file=write_jsonl(file, [{"task_id": ids[0]}]))
    for rows, message in [
        ([{"task_id": ids[1]}], "task file was"),
        ([{"task_id": ids[0]}, {"task_id": "nope"}], "line 2: .* no task 'nope'"),
        ([{"name": ids[0]}], "no task_id"),
    ]:
        with pytest.raises(arlenvs.DataError, match=message):
            collect("sokoban", "expert", tmp_path / "run", task_file=write_jsonl(file, rows))
    assert json.loads((tmp_path / "run/summary.json").read_text())["complete"]


def test_a_list_of_other_data_is_refused(tmp_path):
    data = write_jsonl(tmp_path / "sums.jsonl", [{"problem": "1+1?", "answer": "2"}])
    arlenvs.write_tasks("math", tmp_path / "tasks.csv", options={"data": data})
    write_jsonl(data, [{"problem": "12+2?", "answer": "14"}])
    with pytest.raises(arlenvs.DataError, match="listed from other data"):
        arlenvs.evaluate("math", say("2"), task_file=tmp_path / "tasks.csv")
