import json

import gymnasium as gym
import pytest

import arlenvs
from arlenvs import Chat, Reply

ENV = "arlenvs/ALFWorld-v0"
# The shape of ARLArena's prompt file, in our own words.
PROMPTS = """
ALFWORLD_TEMPLATE_NO_HIS = "{current_observation} [{admissible_actions}]"
ALFWORLD_TEMPLATE = "{task_description}|{step_count}|{history_length}|{action_history}|{current_step}"
"""


def started(env_options=None, **options):
    chat = Chat(gym.make(ENV, data="builtin", **env_options or {}), **options)
    return chat, *chat.reset(options={"task": 0})


@pytest.fixture
def arlarena(tmp_path):
    (tmp_path / "alfworld.py").write_text(PROMPTS)
    return {"protocol": "arlarena", "template": tmp_path / "alfworld.py"}


@pytest.fixture
def react(tmp_path):
    names = ("put", "clean", "heat", "cool", "examine", "puttwo")
    (tmp_path / "react.json").write_text(
        json.dumps({f"react_{name}_{n}": f"{name} {n}\n" for name in names for n in range(3)})
    )
    return {"protocol": "react", "template": tmp_path / "react.json"}


def test_the_task_stays_in_the_prompt_without_history():
    chat, _, info = started(history=0)
    (message,), *_ = chat.step("<action>inventory</action>")
    assert info["instruction"] in message["content"]
    assert info["actions"][0] in message["content"]


@pytest.mark.parametrize(("dialect", "placing"), [("current", "move OBJECT to"), ("legacy", "put OBJECT in/on")])
def test_hidden_commands_are_replaced_by_their_forms(dialect, placing):
    chat, *_ = started({"dialect": dialect}, show_actions=False)
    (message,), *_, info = chat.step(f"<action>{chat.unwrapped.solve()[0]}</action>")
    assert placing in message["content"]
    assert [a for a in info["actions"] if a.startswith(("take", "open")) and a in message["content"]] == []


def test_arlarena_fills_its_templates(arlarena):
    chat, (message,), info = started(**arlarena)
    quoted = "\n ".join(f"'{action}'" for action in info["actions"] if action != "help")
    assert message["content"] == f"{info['observation']} [{quoted}]"
    history = f"[Observation 1: '{info['observation']}', Action 1: 'look']"
    assert chat.step("<action>LOOK</action>")[0][0]["content"] == f"{info['instruction']}|1|1|{history}|2"
    chat, *_ = started(**arlarena, history=0)
    assert info["instruction"] not in chat.step("<action>look</action>")[0][0]["content"]


@pytest.mark.parametrize(
    ("reply", "command", "format_valid"),
    [
        (" <THINK>a</THINK>\n<action> Look </action> ", "look", True),
        (Reply("<action>look</action>", reasoning="a"), "look", True),
        ("<action>look</action>", "look", False),
        ("So: <think>a</think><action>look</action>", "look", False),
        ("<think>a</think> and <action>look</action>", "look", False),
        ("<think>好</think><action>look</action>", "look", False),
        ("<think>a</think>< action >look</ action >", "look", False),
        ("<think><action>help</action></think><action>look</action>", "help", False),
        ("A" * 40 + "look", "A" * 26 + "look", False),
    ],
)
def test_arlarena_reads_replies_by_its_own_rules(arlarena, reply, command, format_valid):
    info = started(**arlarena)[0].step(reply)[-1]
    assert (info["command"], info["format_valid"]) == (command, format_valid)


def test_react_is_one_growing_raw_prompt(react, server):
    env = gym.make(ENV, data="builtin", split="test", dialect="legacy", task_types="heat")
    options = {"dialect": "legacy", "task_types": "heat", "max_turns": 3}
    server.answer = lambda request: (200, {"choices": [{"text": next(lines), "finish_reason": "stop"}]})
    lines = iter([" think: first I look. ", "  go to fridge 1", "look"])
    run = arlenvs.evaluate(
        "alfworld",
        arlenvs.Endpoint("m", server.url),
        protocol="react",
        data="builtin",
        tasks=1,
        options=options,
        chat={"template": react["template"]},
    )
    (episode,) = run.episodes()
    _, room, task = env.reset(**episode.reset)[0].split("\n\n")
    body = server.requests[-1]["body"]
    _, rest = body.pop("prompt").split("\n", 1)
    assert (
        rest == f"heat 1\nheat 0\n\nNow a new task.\n{room}\n{task}\n"
        "> think: first I look.\nOK.\n> go to fridge 1\nThe fridge 1 is closed.\n>"
    )
    assert body == {"model": "m", "temperature": 0, "max_tokens": 100, "stop": ["\n"]}
    assert [turn.valid for turn in episode.turns] == [True] * 3


def test_react_picks_the_published_examples_of_each_task_type(reference):
    examples = reference / "alfworld/alfworld_3prompts.json"
    games, published = reference / "alfworld/games-current.tar.xz", json.loads(examples.read_text())
    run = arlenvs.evaluate("alfworld", "expert", protocol="react", data=games, chat={"template": examples})
    summary = run.summary()["environments"][ENV]
    assert (summary["finished"], summary["success"]["mean"], list(summary["departures"])) == (134, 1, ["data"])
    names = {
        "pick_and": "put",
        "pick_cle": "clean",
        "pick_hea": "heat",
        "pick_coo": "cool",
        "look_at_": "examine",
        "pick_two": "puttwo",
    }
    for episode in run.episodes():
        name = names[episode.tags["task_type"][:8]]
        assert published[f"react_{name}_1"] + published[f"react_{name}_0"] in episode.prompt(0)[0]["content"]


def test_a_file_that_is_not_reacts_is_named(react):
    react["template"].write_text("{}")
    with pytest.raises(arlenvs.DataError, match=r"react\.json is not"):
        started(**react)
