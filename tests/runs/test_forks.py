"""Replay, branches and noise."""

import json

import pytest

import arlenvs

from support import ENVS, ROOT, Erratic, cli, collect, read_jsonl, say, serving, write_jsonl


def alter(run, change):
    lines = read_jsonl(run.path / "episodes.jsonl")
    change(lines[0])
    write_jsonl(run.path / "episodes.jsonl", lines)


def kinds(run):
    return {kind for kind, count in arlenvs.replay(run)["differing"].items() if count}


@pytest.mark.parametrize("env", ENVS)
def test_replay_confirms_an_expert_run_and_finds_one_altered_reward(env, tmp_path):
    run = collect(env, "expert", tmp_path)
    result = arlenvs.replay(run)
    assert (result["confirmed"], result["episodes"]) == (True, 3)
    alter(run, lambda episode: episode["turns"][-1].update(reward=0.5))
    result = arlenvs.replay(run)
    assert (result["confirmed"], result["matching"], result["differing"]["reward"]) == (False, 2, 1)


def test_replay_from_the_command_line(tmp_path):
    run = collect("sokoban", "random", tmp_path, options={"size": 7, "boxes": 2}, protocol=None)
    assert "3 of 3 episodes" in cli("replay", tmp_path).stdout
    alter(run, lambda episode: episode.update(observation="\x1b[2J", success=not episode["success"]))
    shown = cli("replay", tmp_path, code=1).stdout
    assert "the observation differs" in shown
    assert "the outcome differs" in shown
    assert "\x1b" not in shown


def test_a_differing_tool_output_is_not_a_differing_reward(tmp_path):
    policy = say("```python\nimport time\nprint(time.time_ns())\n```", r"\boxed{1}")
    assert kinds(collect("math", policy, tmp_path, tasks=1)) == {"tool output"}


def test_replay_is_not_fooled_by_a_damaged_line_or_extra_turns(tmp_path):
    run = collect("sokoban", "expert", tmp_path)
    with (tmp_path / "episodes.jsonl").open("a") as file:
        file.write("{broken\n")
    assert not arlenvs.replay(run)["confirmed"]
    (tmp_path / "episodes.jsonl").write_text((tmp_path / "episodes.jsonl").read_text().removesuffix("{broken\n"))
    alter(run, lambda episode: episode["turns"].append(episode["turns"][-1]))
    assert "outcome" in kinds(run)


def test_replay_with_moved_or_changed_data(tmp_path):
    data = write_jsonl(tmp_path / "sums.jsonl", [{"q": "1+1?", "a": "2"}])
    columns = {"problem_column": "q", "answer_column": "a"}
    run = collect("math", say(r"\boxed{2}"), tmp_path / "run", data=data, options=columns)
    moved = data.rename(tmp_path / "moved")
    with pytest.raises(arlenvs.DataError, match="-o data=PATH"):
        arlenvs.replay(run)
    (tmp_path / "new").mkdir()
    moved = moved.rename(tmp_path / "new/sums.jsonl")
    assert arlenvs.replay(run, options={"data": moved})["confirmed"]
    write_jsonl(moved, [{"q": "1+1?", "a": "3"}])
    with pytest.raises(arlenvs.DataError, match="fingerprint"):
        arlenvs.replay(run, options={"data": moved})


def test_a_users_environment_is_imported_only_on_request(tmp_path):
    name, examples = "guess:Guess", ROOT / "examples"
    cli("collect", name, "--policy", "random", "--tasks", 2, "--out", tmp_path, cwd=examples)
    assert "--env module:Id" in cli("replay", tmp_path, cwd=examples, code=2).stderr
    cli("replay", tmp_path, "--env", name, cwd=examples)


@pytest.mark.parametrize("history", [2, "all"])
def test_branches_start_from_the_same_prompt_and_replay(tmp_path, history):
    source = collect("sokoban", "expert", tmp_path / "a", tasks=2, chat={"history": history}, options={"max_turns": 12})
    origins = {episode.task_id: episode for episode in source.episodes()}
    branches = arlenvs.branch(source, Erratic(), k=4, out=tmp_path / "b")
    scores = {}
    for episode in branches.episodes():
        turn = episode.branch["turn"]
        assert episode.prompt(turn) == origins[episode.task_id].prompt(turn)
        assert [t.player for t in episode.turns[: turn + 1]] == ["expert"] * turn + ["Erratic"]
        scores.setdefault((episode.task_id, turn), []).append(episode.score)
    values = read_jsonl(branches.path / "values.jsonl")
    assert len(values) == sum(len(episode.turns) for episode in origins.values())
    assert {(row["task_id"], row["turn"]): row["value"] for row in values} == {k: sum(v) / 4 for k, v in scores.items()}
    assert branches.summary()["complete"]
    assert arlenvs.replay(branches)["confirmed"]


def test_branches_give_step_values_and_pairs(tmp_path):
    source = collect("sokoban", "expert", tmp_path / "a", options={"max_turns": 12})
    command = ("branch", source.path, "--policy", "support:Erratic", "--out", tmp_path / "b", "--json")
    cli(*command, "-k", 2, cwd=ROOT / "tests")
    first = (tmp_path / "b/episodes.jsonl").read_bytes()
    summary = json.loads(cli(*command, "-k", 6, cwd=ROOT / "tests").stdout)
    assert (tmp_path / "b/episodes.jsonl").read_bytes().startswith(first)
    assert summary["finished"] == 3 * first.count(b"\n") == summary["planned"]
    assert "branched from" in cli(*command, "-k", 6, "--turn", 0, cwd=ROOT / "tests", code=2).stderr

    arlenvs.export([source, tmp_path / "b"], tmp_path / "steps.jsonl", "steps")
    steps = [row for row in read_jsonl(tmp_path / "steps.jsonl") if row["player"] == "expert"]
    values = {(row["task_id"], row["turn"]): row["value"] for row in read_jsonl(tmp_path / "b/values.jsonl")}
    assert len(steps) == len(values)
    for row in steps:
        assert row["value_before"] == values[row["task_id"], row["turn"]]
        assert row["value_after"] == values.get((row["task_id"], row["turn"] + 1), 1)
    arlenvs.export(tmp_path / "b", tmp_path / "pairs.jsonl", "preference")
    assert any(row["turn"] > 0 for row in read_jsonl(tmp_path / "pairs.jsonl"))


@pytest.mark.parametrize("env", ENVS)
def test_the_expert_recovers_from_noise_and_only_its_turns_are_learnt(env, tmp_path):
    run = collect(env, arlenvs.Expert(noise=0.5), tmp_path / "run", tasks=6)
    players = [turn.player for episode in run.episodes() for turn in episode.turns]
    assert set(players) == {"expert", "mistake"}
    assert all(episode.success for episode in run.episodes())
    assert arlenvs.export(run, tmp_path / "a.jsonl")["rows"] == players.count("expert")
    last = arlenvs.branch(run, "expert", k=1, turns=[-1], out=tmp_path / "last")
    assert [episode.success for episode in last.episodes()] == [True] * 6


def test_noise_is_a_setting_of_the_run(tmp_path):
    command = ("eval", "sokoban", "--data", "builtin", "--tasks", 2, "--out", tmp_path, "--policy")
    cli(*command, "expert", "--noise", 0.2)
    assert "noise was 0.2" in cli(*command, "expert", code=2).stderr
    assert "--policy expert" in cli(*command, "random", "--noise", 0.2, code=2).stderr


@pytest.mark.parametrize(
    "change",
    [
        {"task_id": "builtin/train/0"},
        {"info": {"metrics": {"f1": 0.123}}},
        {"reset": 3},
        {"sample": "x"},
        {"score": None},
    ],
    ids=str,
)
def test_replay_is_not_fooled_by_other_edits(tmp_path, change):
    run = collect("search", "expert", tmp_path)
    alter(run, lambda episode: episode.update(change))
    assert not arlenvs.replay(run)["confirmed"]


def test_replay_names_missing_and_repeated_episodes(tmp_path):
    collect("sokoban", "expert", tmp_path)
    first, *_ = read_jsonl(tmp_path / "episodes.jsonl")
    write_jsonl(tmp_path / "episodes.jsonl", [first] * 3)
    shown = cli("replay", tmp_path, code=1).stdout
    assert "3 were planned" in shown
    assert "line 3 is damaged or repeated" in shown


def test_a_run_through_a_server_is_checked_without_it(tmp_path):
    data = ROOT / "data/search"
    with serving("retriever", data) as url:
        run = collect(
            "search", say("search[ferry]", "answer[x]"), tmp_path / "run", data=data, options={"retriever": url}
        )
    assert arlenvs.replay(run, options={"retriever": data})["confirmed"]
    assert arlenvs.write_tasks("search", tmp_path / "a.csv", run=run) == 3
    assert arlenvs.write_tasks("search", tmp_path / "b.csv", options={"data": data / "questions.csv"}) >= 3
