import json

import pytest

import arlenvs

from support import ROOT, cli, completion


def test_list():
    assert "arlenvs/Sokoban-v0" in cli("list").stdout
    listed = {env["name"]: env for env in json.loads(cli("list", "--json").stdout)}
    assert listed["sokoban"]["options"]["size"]["default"] == 6


def test_play_with_a_hint_and_an_undo():
    done = cli("play", "Sokoban", "--data", ROOT / "data/levels.xsb", "--task", 0, input="jump\n/undo\n/hint\nright\n")
    assert "(not understood)" in done.stdout
    assert "right: From here" in done.stdout
    assert "You won: score 1 after 1 turns" in done.stdout
    assert "No win" in cli("play", "sokoban", input="").stdout


def test_eval_and_report(tmp_path):
    common = ("eval", "sokoban", "--split", "validation", "--tasks", 20)
    assert "not the benchmark" in cli(*common, "--policy", "expert", "--out", tmp_path / "a").stdout
    done = cli(*common, "--policy", "random", "--samples", 4, "-c", "history=4", "--out", tmp_path / "b", "--json")
    assert json.loads(done.stdout) == json.loads(cli("report", tmp_path / "b", "--json").stdout)
    text = cli("report", tmp_path / "a", tmp_path / "b").stdout
    assert all(
        part in text for part in ("100.0% [83.9%, 100.0%]", "pass@4", "history=4 (protocol: 2)", "20 shared tasks")
    )
    (difference,) = json.loads(cli("report", tmp_path / "a", tmp_path / "b", "--json").stdout)["differences"]
    assert difference["environments"]["arlenvs/Sokoban-v0"]["success"]["high"] < 0


def test_flags_reach_the_endpoint_and_an_error_exits_1(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-mine")
    server.script(completion(), (500, b"\x1b[2J[bold]broken"))
    flags = ("--temperature", 0.5, "--max-tokens", 9, "--stop", "a", "--stop", "b", "--extra-body", '{"min_p": 0.1}')
    done = cli(
        "eval",
        "sokoban",
        "--tasks",
        2,
        "-o",
        "max_turns=1",
        "--model",
        "m",
        "--base-url",
        server.url,
        "--retries",
        0,
        "--api-key-env",
        "MY_KEY",
        *flags,
        cwd=tmp_path,
        code=1,
    )
    body = server.requests[0]["body"]
    assert body == {
        "model": "m",
        "messages": body["messages"],
        "temperature": 0.5,
        "max_tokens": 9,
        "stop": ["a", "b"],
        "min_p": 0.1,
    }
    assert server.requests[0]["headers"]["authorization"] == "Bearer sk-mine"
    assert "\\x1b[2J[bold]broken" in done.stderr
    assert f"--out runs/{next((tmp_path / 'runs').iterdir()).name}" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval sokobon --policy expert", "Did you mean 'sokoban'"),
        ("eval nowhere:Env --policy expert", "no module 'nowhere'"),
        ("eval CartPole-v1 --policy expert", "not an arlenvs.Env"),
        ("eval sokoban", "--model"),
        ("eval sokoban --policy best", "expert, random"),
        ("eval sokoban --policy expert --split dev", "train, validation, test"),
        ("eval sokoban --policy expert -o colour=red", "size, boxes"),
        ("eval sokoban --policy expert -o size", "KEY=VALUE"),
        ("eval sokoban --policy expert -c think=always", "'optional' or 'required'"),
        ("eval sokoban --policy expert --protocol paper", "arlarena"),
        ("eval sokoban --policy expert --tasks 0", "at least 1"),
        ("eval sokoban --policy expert --temperature 1", "goes with --model"),
        ("eval sokoban --model m", "--base-url"),
        ("eval sokoban --model m --base-url localhost:1", "not an address"),
        ("eval sokoban --model m --extra-body [", "not valid JSON"),
        ("report .", "no run.json"),
        ("data get boxoban", "boxoban-hard"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(tmp_path, arguments, message):
    done = cli(*arguments.split(), cwd=tmp_path, code=2)
    assert message in done.stderr
    assert (done.stdout, list(tmp_path.iterdir())) == ("", [])


def test_a_resumed_run_says_that_its_episodes_are_not_new(tmp_path):
    def said(tasks):
        return cli("eval", "sokoban", "--policy", "random", "--tasks", tasks, "--out", tmp_path).stderr

    assert "already" not in said(2)
    assert "Nothing was played" in said(2)
    assert "Some of these episodes" in said(3)


def test_the_table_keeps_the_part_of_a_long_path_that_differs(tmp_path):
    folders = [tmp_path / method / "seed-0/test/after/greedy" for method in ("grpo", "gigpo")]
    for folder in folders:
        arlenvs.evaluate("sokoban", "random", tasks=2, out=folder)
    table = cli("report", *folders).stdout.partition("Success in percent")[0]
    assert ("grpo" in table, "gigpo" in table) == (True, True)
