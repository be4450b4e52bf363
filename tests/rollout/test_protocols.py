import hashlib

import pytest

import arlenvs
from arlenvs import Chat, Reply

from support import ROOT, sokoban

# The shape of ARLArena's prompt files, in our own words.
PROMPTS = '''
raise SystemExit("a prompt file is never executed")
SOKOBAN_TEMPLATE_NO_HIS = """First:
{current_observation}"""
SOKOBAN_TEMPLATE = """{step_count} made, {history_length} shown: {action_history}
Step {current_step}:
{current_observation}"""
SOKOBAN_VISUAL_TEMPLATE = "Look: <image> and move."
'''


@pytest.fixture
def prompts(tmp_path):
    (tmp_path / "sokoban.py").write_text(PROMPTS)
    return tmp_path / "sokoban.py"


def test_arlarena_fills_its_templates(prompts):
    chat = Chat(sokoban(), protocol="arlarena", template=prompts)
    (message,), info = chat.reset(options={"level_seed": 0})
    assert message["content"] == f"First:\n{info['observation']}"
    second = chat.step("<action>up</action>")[-1]["observation"]
    third = chat.step("<action>left</action>")[-1]["observation"]
    assert chat.step("pass")[0][0]["content"] == (
        f"3 made, 2 shown: [Observation 2: '{second}', Action 2: 'Left']\n"
        f"[Observation 3: '{third}', Action 3: 'Still']\nStep 4:\n{third}"
    )


def test_arlarena_with_pictures_uses_the_visual_template(prompts):
    chat = Chat(sokoban(), protocol="arlarena", template=prompts, images=True)
    chat.reset(seed=0)
    assert [part.get("text") for part in chat.step("")[0][0]["content"]] == ["Look: ", None, " and move."]


@pytest.mark.parametrize(
    ("reply", "command", "valid"),
    [
        ("<think>a</think><action>Go LEFT now</action>", "left", True),
        ("<think>a</think><action>right, then up</action>", "up", True),
        ("<think><action>down</action></think><action>up</action>", "down", True),
        ("<THINK>a</THINK><ACTION>up</ACTION>", "up", False),
        (Reply("<action>up</action>", reasoning="a"), "up", True),
        ("<think>a</think><action>still</action>", "still", True),
        ("<think>a</think><action>jump</action>", "", False),
    ],
)
def test_arlarena_reads_replies_by_its_own_rules(prompts, reply, command, valid):
    chat = Chat(sokoban(), protocol="arlarena", template=prompts)
    chat.reset(seed=0)
    info = chat.step(reply)[-1]
    assert (info["command"], info["format_valid"]) == (command, valid)


def test_a_protocol_sets_the_run_and_the_report_names_each_departure(prompts, server):
    policy = arlenvs.Endpoint("m", server.url, temperature=0)
    run = arlenvs.evaluate("sokoban", policy, protocol="arlarena", tasks=1, chat={"template": prompts, "history": 4})
    summary = run.summary()
    assert summary["protocol"] == "arlarena"
    assert summary["environments"]["arlenvs/Sokoban-v0"]["departures"] == {
        "history": {"protocol": 2, "run": 4},
        "template": {"protocol": "sokoban.py", "run": str(prompts)},
        "temperature": {"protocol": 0.7, "run": 0},
    }
    assert len(server.requests) == 15
    assert (
        server.requests[0]["body"].items() >= {"temperature": 0, "top_p": 0.95, "top_k": 20, "max_tokens": 512}.items()
    )


def test_a_users_protocol_finds_its_files_beside_it():
    run = arlenvs.evaluate("sokoban", "expert", protocol=ROOT / "data/protocol.yaml")
    env = run.summary()["environments"]["arlenvs/Sokoban-v0"]
    assert (run.summary()["protocol"], env["finished"], env["departures"]) == ("short-and-greedy", 3, {})
    assert next(run.episodes()).prompt(0)[0]["content"].startswith("Sokoban. Push")


def test_a_prompt_file_is_downloaded_once(tmp_path, server):
    server.script((200, PROMPTS.encode()))
    digest = hashlib.sha256(PROMPTS.encode()).hexdigest()
    (tmp_path / "p.yaml").write_text(f"prompt_file: {{url: '{server.url}/sokoban.py', sha256: '{digest}'}}")
    for _ in range(2):
        assert Chat(sokoban(), protocol=tmp_path / "p.yaml").reset()[0][0]["content"].startswith("First:")
    assert len(server.requests) == 1


def test_an_unreachable_prompt_file_says_how_to_supply_it(offline):
    with pytest.raises(arlenvs.DataError, match=r"(?s)prompts/sokoban\.py.*as .*home.*template=PATH"):
        Chat(sokoban(), protocol="arlarena")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("chta: {}", "Did you mean 'chat'"),
        ("chat: {history: 2\nname: x", "line 2"),
        ("chat: {history: 2}\nchat: {think: required}", "line 2.*chat stands twice"),
        ("- a list", "not a protocol"),
        ("format: 2", "format"),
        ("sampling: {temprature: 1}", "Did you mean 'temperature'"),
        ("environments: {other: {}}", "no part for arlenvs/Sokoban-v0"),
        ("prompt: json:loads", "not a subclass"),
    ],
)
def test_a_bad_protocol_is_named(tmp_path, text, message):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises((arlenvs.DataError, ValueError), match=message):
        Chat(sokoban(), protocol=tmp_path / "p.yaml")
