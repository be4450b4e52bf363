import json
import warnings

import pytest

import arlenvs

from support import cli, read_jsonl, say, write_jsonl


@pytest.fixture
def level(tmp_path):
    (tmp_path / "level.txt").write_text("; 0\n######\n#@$ .#\n#    #\n######\n")
    return {"data": tmp_path / "level.txt", "options": {"max_turns": 3}}


def test_valid_drops_commands_that_the_environment_rejected(level, tmp_path):
    run = arlenvs.collect("sokoban", say("jump", "right"), **level)
    for flag, kept in (("--valid-format", [0, 1, 2]), ("--valid", [1, 2])):
        cli("export", run.path, "--success", flag, "--out", tmp_path / "sft.jsonl", "--overwrite")
        assert [row["turn"] for row in read_jsonl(tmp_path / "sft.jsonl")] == kept


def test_pairs_take_a_least_margin_and_count_and_an_invalid_choice_is_told(level, tmp_path):
    scripts = [("jump", "right"), ("right", "right"), ("right", "down"), ("down",), ("down",)]
    runs = [arlenvs.collect("sokoban", say(*script), **level) for script in scripts]

    def first_pair(**filters):
        arlenvs.export(runs, tmp_path / "p.jsonl", "preference", overwrite=True, **filters)
        rows = [row for row in read_jsonl(tmp_path / "p.jsonl") if row["turn"] == 0]
        return [(row["chosen_outcome"], row["rejected_outcome"]) for row in rows]

    with pytest.warns(UserWarning, match="In 1 pairs, the chosen reply is one that the environment rejected"):
        assert first_pair() == [(1, 0)]
    with warnings.catch_warnings(action="error"):
        assert first_pair(valid=True) == first_pair(min_count=2) == first_pair(valid=True, min_margin=0.5) == [(0.5, 0)]
        assert first_pair(valid=True, min_margin=0.6) == []
    with pytest.raises(arlenvs.DataError, match="differ in score over 3 tries each"):
        first_pair(min_count=3)
    with pytest.raises(arlenvs.OptionError, match="go with --format preference"):
        arlenvs.export(runs, tmp_path / "s.jsonl", min_count=2)


def test_a_run_that_eval_made_may_be_test_data(tmp_path):
    data = write_jsonl(tmp_path / "aime.jsonl", [{"problem": "1 + 1?", "answer": "2"}])

    def is_warned(run, *flags):
        return (
            "may be test data" in cli("export", run.path, "--out", tmp_path / "s.jsonl", "--overwrite", *flags).stderr
        )

    evaluated, collected = (play("math", "random", data=data) for play in (arlenvs.evaluate, arlenvs.collect))
    assert [is_warned(evaluated), is_warned(evaluated, "--allow-test"), is_warned(collected)] == [True, False, False]
    assert is_warned(arlenvs.collect("math", "random", data=data, samples=2, out=evaluated.path))
    stored = json.loads((collected.path / "run.json").read_text())
    del stored["environments"]["arlenvs/Math-v0"]["was_evaluated"]  # as the first release wrote it
    (collected.path / "run.json").write_text(json.dumps(stored))
    assert is_warned(collected)


def test_a_strict_replay_fails_for_an_incomplete_run(tmp_path):
    arlenvs.evaluate("sokoban", "expert", data="builtin", tasks=2, out=tmp_path)
    cli("replay", tmp_path, "--strict")
    write_jsonl(tmp_path / "episodes.jsonl", read_jsonl(tmp_path / "episodes.jsonl")[:1])
    assert "incomplete" in cli("replay", tmp_path).stdout
    cli("replay", tmp_path, "--strict", code=1)


@pytest.mark.parametrize("actions", ["tags", "tools"])
@pytest.mark.parametrize("env", ["math", "search", "webshop"])
def test_chance_gives_well_formed_commands(env, actions):
    run = arlenvs.evaluate(env, "random", data="builtin", tasks=10, chat={"actions": actions})
    turns = run.frame("turns")
    assert (turns.format_valid.all(), turns.valid.all(), turns.command.str.contains("your query").any()) == (1, 1, 0)
    assert turns.command.nunique() > 5
