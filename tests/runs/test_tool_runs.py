"""Environments that are made of tools, through runs, exports, servers and the command line."""

import json
import os
import shutil

import pytest

import arlenvs

from support import FIRST_ENVS, ROOT, calls, cli, collect, completion, read_jsonl, say, serving


@pytest.fixture
def own(tmp_path):
    """A user's folder, with their tools and their questions."""
    shutil.copy(ROOT / "tests/own_tools.py", tmp_path / "my.py")
    (tmp_path / "questions.csv").write_text("question,answer\nWhat are 10 dollars in euros?,9.0\n")
    return tmp_path


def converting(request):
    """A model that makes three calls in one reply, and then gives the first result."""
    messages = request["body"]["messages"]
    if len(messages) > 1:
        return completion(messages[2]["content"])
    made = [("convert", '{"amount": 10}'), ("convert", "{}"), ("python", '{"code": "print(1)"}')]
    written = [{"type": "function", "function": {"name": name, "arguments": given}} for name, given in made]
    return completion(None, "tool_calls", tool_calls=written)


@pytest.mark.parametrize("more", [[], pytest.param(["--workers", 2], marks=pytest.mark.slow)])
def test_a_users_file_works_from_the_command_line(own, server, more):
    server.answer = converting
    model = ("--model", "m", "--base-url", server.url, "--samples", 2, "--out", "run")
    done = cli("eval", "tools", "-o", "tools=my:convert,python", "--data", "questions.csv", *model, *more, cwd=own)
    summary = arlenvs.Run(own / "run").summary()["environments"]["arlenvs/Tools-v0"]
    assert summary["success"]["mean"] == 1
    assert summary["metrics"] == {"calls": 3, "failed_calls": 1, "calls/convert": 2, "calls/python": 1}
    assert "calls/convert" in done.stdout
    assert [tool["function"]["name"] for tool in server.requests[0]["body"]["tools"]] == ["convert", "python"]


def test_a_run_folder_imports_nothing_and_takes_its_tools_again(own):
    options = ("-o", "tools=my:convert")
    (own / "policy.py").write_text("def play(messages):\n    return '9.0'")
    run = ("eval", "tools", "--data", "questions.csv", "--policy", "policy:play", "--out", "run")
    cli(*run, *options, cwd=own)
    with (own / "my.py").open("a") as file:
        file.write("\nopen('imported', 'w').close()\n")
    assert "my:convert" in cli("replay", "run", code=2, cwd=own).stderr
    assert "my:convert" in cli(*run, code=2, cwd=own).stderr
    assert not (own / "imported").exists()
    cli("replay", "run", *options, cwd=own)
    (own / "my.py").write_text((own / "my.py").read_text().replace("In dollars.", "In cents."))
    assert "tool_schemas" in cli(*run, *options, code=2, cwd=own).stderr


def test_a_record_holds_no_answer_of_rows_that_were_given(tmp_path):
    arlenvs.evaluate("tools", lambda messages: "No.", data=[{"question": "What?", "answer": "sesame"}], out=tmp_path)
    assert not any("sesame" in file.read_text() for file in tmp_path.glob("*.json*"))


def test_all_takes_in_the_new_environments_but_not_into_an_old_run(tmp_path, only_ours):
    def played(names, folder, tasks):
        run = arlenvs.evaluate(names, "expert", data="builtin", tasks=tasks, out=tmp_path / folder)
        return [episode.env for episode in run.episodes() if episode.success]

    class PlayedBefore(arlenvs.Env):  # it has no expert, so `all` would fail with it
        load_tasks = staticmethod(lambda split: [arlenvs.Task("only")])
        start = staticmethod(lambda task: arlenvs.Start(0, "here", "go"))
        transition = staticmethod(lambda state, command: arlenvs.Step(0, "here", done=True))

    arlenvs.evaluate(PlayedBefore, lambda messages: "<action>go</action>")
    assert {"arlenvs/Tools-v0", "arlenvs/BFCL-v0"} < set(played("all", "new", 1))
    first = played(FIRST_ENVS, "old", 1)
    assert sorted(played("all", "old", 2)) == sorted(first * 2)


def test_an_export_has_each_turns_tools_and_every_call(tmp_path):
    for name, options in (("bfcl", {"pool": True}), ("tools", {})):
        run = collect(name, "expert", tmp_path / name, options=options)
        cli("export", run.path, "--format", "sft", "--out", tmp_path / f"{name}.jsonl")
        turns = {(each.task_id, at): turn for each in run.episodes() for at, turn in enumerate(each.turns)}
        rows = read_jsonl(tmp_path / f"{name}.jsonl")
        assert len(rows) == len(turns)
        for row in rows:
            turn = turns[row["task_id"], row["turn"]]
            assert json.loads(row["tools"]) == turn.tools
            assert len(row["completion"][0].get("tool_calls") or ()) == len(turn.reply.tool_calls)
        varies = {json.dumps(turn.tools) if options else len(turn.reply.tool_calls) for turn in turns.values()}
        assert len(varies) > 2


def test_a_served_environment_has_its_changing_tools():
    def played(env, **options):
        (episode,) = arlenvs.evaluate(env, "expert", tasks=1, options=options).episodes()
        return [(turn.messages, turn.tools, turn.command, turn.reward) for turn in episode.turns]

    with serving("env", "bfcl", "--data", "builtin", "--split", "test", "-o", "pool=true", "--reveal") as url:
        assert played(url) == played("bfcl", data="builtin", pool=True)


def test_an_endpoint_is_offered_the_tools_of_each_turn(server):
    search = {"id": "a", "function": {"name": "search_tools", "arguments": '{"query": "sunrise"}'}}
    server.script(completion(None, "tool_calls", tool_calls=[search]), completion("No."))
    arlenvs.evaluate("bfcl", arlenvs.Endpoint("m", server.url), data="builtin", tasks=1, options={"pool": True})
    offered = [[tool["function"]["name"] for tool in request["body"]["tools"]] for request in server.requests]
    assert offered == [["search_tools"], ["search_tools", "weather_sunrise"]]


def test_the_bonus_for_calls_counts_each_call_of_a_reply():
    made = calls(*[("list_products", {"kind": "rug"})] * 3)
    run = arlenvs.evaluate("tools", say(made, made, "1"), data="builtin", tasks=1, rewards=["tool_calls"])
    (episode,) = run.episodes()
    assert [turn.parts["tool_calls"] for turn in episode.turns] == pytest.approx([0.3, 0.1, 0])


def test_the_readmes_tool_environment_is_ten_lines_and_passes_the_checks(tmp_path):
    example = (ROOT / "examples/money.py").read_text()
    assert (example in (ROOT / "README.md").read_text(), len(example.splitlines())) == (True, 10)
    (tmp_path / "money.py").write_text(example)
    results = json.loads(cli("check", "money:me/Money-v0", "--json", cwd=tmp_path).stdout)
    assert {result["status"] for result in results} == {"passed"}


def test_all_skips_code_where_its_programs_are_missing(tmp_path):
    done = cli(
        "eval",
        "all",
        "--policy",
        "expert",
        "--data",
        "builtin",
        "--tasks",
        1,
        "--json",
        cwd=tmp_path,
        env=os.environ | {"PATH": ""},
    )
    assert (len(json.loads(done.stdout)["environments"]), "apt-get install bubblewrap" in done.stderr) == (7, True)


def test_what_an_id_was_registered_with_is_no_departure(tmp_path):
    name = f"{ROOT}/examples/library.py:me/Library-v0"

    def departures(*flags):
        done = cli("eval", name, "--policy", "random", "--tasks", 1, "--json", *flags, cwd=tmp_path)
        return list(json.loads(done.stdout)["environments"]["me/Library-v0"]["departures"])

    assert (departures(), departures("-o", "check=exact")) == ([], ["check"])


def test_a_run_is_played_again_with_the_rows_and_tools_of_its_registration(tmp_path):
    name = f"{ROOT}/examples/library.py:me/Library-v0"
    for out, more in (("usual", ()), ("exact", ("-o", "check=exact"))):
        cli("eval", name, "--policy", f"{ROOT}/examples/readers.py:hasty", *more, "--out", tmp_path / out)
        assert json.loads(cli("replay", tmp_path / out, "--env", name, "--json").stdout)["matching"] == 30
    said = cli("diagnose", tmp_path / "usual", "--env", name).stdout
    assert ("no turn is judged" in said, "fatal" in said) == (True, False)


def test_rows_from_python_are_asked_for_again(tmp_path):
    rows = [{"question": "One?", "answer": "1"}]
    run = arlenvs.evaluate("tools", lambda messages: "1", data=rows, out=tmp_path)
    with pytest.raises(arlenvs.DataError, match="played rows from Python"):
        arlenvs.replay(run)
    assert arlenvs.replay(run, options={"data": rows})["confirmed"]
