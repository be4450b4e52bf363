import json

import gymnasium as gym
import pytest

import arlenvs

from support import cli, read_jsonl, write_jsonl

PAIR = [{"role": "user", "content": "Ready?"}, {"role": "assistant", "content": "<action>up</action>"}]


def chat(env="Sokoban", split="train", **options):
    return arlenvs.Chat(gym.make(f"arlenvs/{env}-v0", data="builtin", split=split), **options)


def roles(messages):
    return [message["role"] for message in messages]


@pytest.mark.parametrize("history", [0, 2, "all"])
def test_the_system_prompt_and_the_examples_open_every_prompt(tmp_path, history):
    (tmp_path / "system.txt").write_text("\ufeffBe brief.\n")
    studied = chat(
        system_file=tmp_path / "system.txt", examples=write_jsonl(tmp_path / "e.jsonl", PAIR), history=history
    )
    usual = chat(history=history)
    for act in (lambda each: each.reset(options={"task": 0}), lambda each: each.step("<action>up</action>")):
        assert act(studied)[0] == [{"role": "system", "content": "Be brief."}, *PAIR, *act(usual)[0]]


def test_a_system_prompt_joins_the_environments_own(tmp_path):
    examples = write_jsonl(tmp_path / "e.jsonl", [{"role": "system", "content": "Second."}, *PAIR])
    messages = chat("BFCL", protocol=None, actions="tags", system="First.", examples=examples).reset(seed=0)[0]
    assert roles(messages).count("system") == 1
    assert messages[0]["content"].startswith("First.\n\nSecond.")


@pytest.mark.parametrize("name", ["e.json", "e.csv", "conversation.jsonl", "export.jsonl"])
def test_examples_in_any_form_of_table(tmp_path, name):
    texts = {
        "e.json": json.dumps(PAIR, indent=1),
        "e.csv": "My examples\n\nRole;Content\nUser;Ready?\nassistant;<action>up</action>\n",
        "conversation.jsonl": json.dumps({"messages": PAIR}),
        "export.jsonl": json.dumps({"prompt": PAIR[:1], "completion": PAIR[1:], "env": "x"}),
    }
    (tmp_path / name).write_text(texts[name])
    assert chat(examples=tmp_path / name).reset(seed=0)[0][:2] == PAIR


@pytest.mark.parametrize("actions", ["tags", "tools"])
@pytest.mark.parametrize("env", ["Sokoban", "ALFWorld", "WebShop", "Math", "Search", "Tools", "BFCL"])
def test_a_runs_wins_are_shown_in_this_chats_form_and_never_for_their_own_task(tmp_path, env, actions):
    run = arlenvs.collect(env, "expert", data="builtin", tasks=3, out=tmp_path, chat={"system": "Not this one."})
    wins = list(run.episodes())
    studied = chat(env, examples=tmp_path, actions=actions)
    for own in wins:
        *shown, _ = studied.reset(options={"task": own.task_id})[0]
        replies = [message for message in shown if message["role"] == "assistant"]
        assert len(replies) == sum(len(other.turns) for other in wins if other is not own)
        assert "Not this one." not in json.dumps(shown)
        assert any("tool_calls" in reply for reply in replies) <= (actions == "tools")
        ids = [call["id"] for reply in replies for call in reply.get("tool_calls", ())]
        assert ids == list(dict.fromkeys(ids)) == [m["tool_call_id"] for m in shown if m["role"] == "tool"]


def test_the_same_task_under_another_id_is_no_example_either(tmp_path):
    rows = [{"question": f"What is {n} + {n}?", "answer": str(2 * n)} for n in (11, 22, 33)]

    def adder(messages):
        return f"\\boxed{{{2 * int(messages[0]['content'].split('What is ')[1][:2])}}}"

    arlenvs.evaluate("math", adder, data=write_jsonl(tmp_path / "a.jsonl", rows), out=tmp_path / "run")
    env = gym.make("arlenvs/Math-v0", data=write_jsonl(tmp_path / "b.jsonl", [rows[2], rows[0], rows[1]]))
    for task, answer in enumerate((66, 22, 44)):
        assert f"boxed{{{answer}}}" not in json.dumps(
            arlenvs.Chat(env, examples=tmp_path / "run").reset(options={"task": task})[0]
        )


def test_a_resumed_run_notices_another_prompt(tmp_path):
    def evaluate(**options):
        return arlenvs.evaluate("sokoban", "expert", data="builtin", tasks=1, out=tmp_path / "run", chat=options)

    (file := tmp_path / "system.txt").write_text("One.")
    assert evaluate(system_file=file).summary()["environments"]["arlenvs/Sokoban-v0"]["departures"].keys() == {
        "system_file"
    }
    evaluate(system="One.")
    file.write_text("Two.")
    for options in ({"system_file": file}, {}):
        with pytest.raises(arlenvs.DataError, match="chat prompt was"):
            evaluate(**options)


def test_bad_prompt_options_are_named_before_play(tmp_path):
    lost = arlenvs.evaluate("sokoban", lambda messages: "", data="builtin", tasks=2, out=tmp_path / "lost")
    for options, message in [
        ({"examples": tmp_path / "absent.jsonl"}, "no file or folder .*absent.jsonl"),
        ({"system_file": tmp_path / "absent.txt"}, "no file or folder .*absent.txt"),
        ({"examples": write_jsonl(tmp_path / "e.jsonl", [*PAIR, {"role": "me"}])}, "line 3: a message has"),
        ({"examples": write_jsonl(tmp_path / "f.jsonl", [{"role": "user", "content": ""}])}, "line 1: a message has"),
        ({"examples": tmp_path}, "not a run folder"),
        ({"examples": lost.path}, "has won 0 tasks"),
        ({"system": "a", "system_file": "b"}, "either system or system_file"),
    ]:
        with pytest.raises((arlenvs.DataError, arlenvs.OptionError), match=message):
            arlenvs.evaluate("sokoban", "expert", data="builtin", out=tmp_path / "run", chat=options)
    agent = arlenvs.Agent(lambda task: "up", lambda messages: "")
    with pytest.raises(arlenvs.OptionError, match="writes its own prompts"):
        arlenvs.evaluate("sokoban", agent, data="builtin", out=tmp_path / "run", chat={"system": "a"})
    assert not (tmp_path / "run").exists()


def test_data_for_each_environment(tmp_path):
    own = write_jsonl(tmp_path / "a=b.jsonl", [{"question": "1 + 1?", "answer": "2"}])
    common = ("--policy", "random", "--tasks", 1, "--json")
    done = cli("eval", "math", "sokoban", "--data", f"Math={own}", "--data", "builtin", *common, cwd=tmp_path)
    assert [env["data"] for env in json.loads(done.stdout)["environments"].values()] == [str(own), "builtin"]
    assert json.loads(cli("eval", "math", "--data", own.name, *common, cwd=tmp_path).stdout)["finished"] == 1
    assert "given twice" in cli("eval", "math", "--data", own, "--data", "builtin", *common, code=2).stderr
    assert "Did you mean 'math'" in cli("eval", "math", "--data", "mth=builtin", *common, code=2).stderr
    assert "more than once" in cli("check", "math", "--data", own, "--data", "builtin", code=2).stderr


OWN_CODE = """
import arlenvs
from beside import WORD

class Echo(arlenvs.Env):
    def load_tasks(self, split):
        return [arlenvs.Task("only")]

    def start(self, task):
        return arlenvs.Start(0, "Say it.", "Say it.")

    def transition(self, state, command):
        return arlenvs.Step(state, "", done=True, success=command == WORD)

class Short(arlenvs.Prompt):
    template = "In short: {task_description}"

def policy(messages):
    return f"<action>{WORD}</action>"

def reward(episode):
    return 7

def find(query, top_k):
    return [WORD]
"""


@pytest.mark.parametrize("name", ["own_code.py", "math.py", "my code-2.py"])
def test_a_file_serves_wherever_a_module_does(tmp_path, name):
    (folder := tmp_path / "elsewhere").mkdir()
    (folder / name).write_text(OWN_CODE)
    (folder / "beside.py").write_text("WORD = 'otter'")
    (folder / "protocol.yaml").write_text(f"prompt: ./{name}:Short")
    file = f"./elsewhere/{name}"
    flags = ("--policy", f"{file}:policy", "--reward", f"{file}:reward", "--protocol", "elsewhere/protocol.yaml")
    cli("eval", f"{file}:Echo", *flags, "--out", "run", cwd=tmp_path)
    (episode,) = arlenvs.Run(tmp_path / "run").episodes()
    assert (episode.success, episode.total, episode.prompt(0)[0]["content"][:9]) == (True, 7, "In short:")
    cli("check", f"{file}:Echo", cwd=tmp_path)
    options = ("--data", "builtin", "--tasks", 3, "-o", f"retriever={file}:find", "--out", "searched")
    cli("eval", "search", "--policy", "random", *options, cwd=tmp_path)
    assert "otter" in json.dumps(read_jsonl(tmp_path / "searched/episodes.jsonl"))
    assert "no file" in cli("eval", "./absent.py:Echo", "--policy", "random", code=2, cwd=tmp_path).stderr


def test_an_export_and_a_killed_run_never_show_the_task_in_play(tmp_path):
    run = arlenvs.collect("math", "expert", data="builtin", tasks=4, out=tmp_path / "run")
    arlenvs.export(run, tmp_path / "sft.jsonl")
    episodes = list(run.episodes())
    with (run.path / "episodes.jsonl").open("a") as log:
        log.write('{"env": "arlenvs/Ma')
    for examples in (tmp_path / "sft.jsonl", run.path):
        for episode in episodes:
            *shown, _ = chat("Math", examples=examples, shots=1).reset(options={"task": episode.task_id})[0]
            text = "".join(message["content"] for message in shown)
            holds = [other is episode for other in episodes if other.info["instruction"] in text]
            assert holds == [False]
