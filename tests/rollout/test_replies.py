"""Replies as models really write them, and the classic protocol, which reads them as the first release did."""

import json

import pytest
from hypothesis import given, strategies as st

import arlenvs
from arlenvs import Reply, ToolCall

from support import ROOT


def chat_of(env, protocol=None, **chat):
    played = arlenvs.task_pool(env, options={"data": "builtin"}, protocol=protocol, chat=chat).chat
    played.reset(options={"task": 0})
    return played


@pytest.fixture
def math(tmp_path):
    """Plays one reply to a problem whose answer is 42."""
    (tmp_path / "p.csv").write_text("problem,answer\nSix times seven?,42\n")

    def play(reply, protocol=None, options=None, **chat):
        given = {"data": tmp_path / "p.csv", **(options or {})}
        played = arlenvs.task_pool("math", options=given, protocol=protocol, chat=chat).chat
        played.reset(options={"task": 0})
        return played.step(reply)[-1]

    return play


@pytest.mark.parametrize(
    "reply",
    [
        r"\fbox{42}",
        r"\framebox{42}",
        r"$\boxed {42}$",
        r"So $\boxed 42$.",
        "\boxed{42}",
        r"It is \boxed{42}, in \boxed{} as asked.",
        "```\n\\boxed{42}\n```",
        "```\n42\n```\nSo \\boxed{42}",
        "```latex\n\\boxed{42}\n```",
        '```python title="a.py"\nfinal_answer(42)\n```',
        "``` Python3\r\nfinal_answer(42)\r\n```",
        "```{python}\nfinal_answer(42)```",
        "~~~py\nfinal_answer(42)\n~~~",
        "````python\nfence = '''\n```\n'''\nfinal_answer(42)\n````",
        "I will use a ```python block, as told.\n```python\nfinal_answer(42)\n```",
        'I expect \\boxed{41}.\n```python\nx = 42\nprint(f"\\\\boxed{{{x}}}")\n```',
    ],
)
def test_boxes_and_fences_in_any_spelling(math, reply):
    info = math(reply)
    assert (info["success"], info["format_valid"]) == (True, True)


@pytest.mark.parametrize(
    "reply",
    [
        "I will put it in \\boxed{}.\n```python\nprint(6 * 7)\n```",
        "It goes in \\boxed{x}.\n```python\nprint(6 * 7)\n```",
        "```python\n# then \\boxed{42}\nprint(6 * 7)\n```",
        '```python\nprint(6 * 7)\nprint(f"\\\\boxed{{{undefined}}}")\n```',
        '```python\nprint(6 * 7, "\\\\boxed{}")\n```',
    ],
)
def test_with_code_only_a_printed_box_is_an_answer(math, reply):
    info = math(reply)
    assert ("42" in info["observation"], "stop_reason" in info) == (True, False)
    assert math(reply, "classic")["stop_reason"] == "done"


def test_a_box_in_code_that_does_not_run_is_no_answer(math):
    code = '```python\nprint("\\boxed{42}")\n'
    assert math(f"{code}```", options={"interpreter": False})["stop_reason"] == "void"
    assert math(Reply(code, finish_reason="length"))["stop_reason"] == "void"


@pytest.mark.parametrize(
    "reply",
    [
        "```python\nfinal_answer(42)",
        r"So it is $\boxed{\frac{84}{2}$.",
        "6 * 7 = 42\n\nThe answer is 42.",
        "**Final answer:** $42$",
        "Final Answer: The farmer has 42 sheep in all.",
        "#### 42",
        "The answer is 42. Skyler has 42 white hats.",
        "So, she has 42.",
        "So, the company receives $42 for two weeks.",
    ],
)
def test_an_answer_that_lacks_only_its_form_is_played_unless_it_was_cut_short(math, reply):
    info = math(Reply(reply, finish_reason="stop"))
    assert (info["success"], info["format_valid"]) == (True, False)
    assert not math(Reply(reply, finish_reason="length"))["success"]
    assert not math(reply, "classic")["success"]


@pytest.mark.parametrize(
    "reply",
    [
        "It may be 42.",
        r"\boxed 42 + x",
        r"\boxed 42!",
        "The answer is not 42.",
        "The answer is 41 or 42.",
        "The answer is 42. Skyler has 41 white hats.",
        "The answer is 42 apples and 3 pears.",
    ],
)
def test_a_number_in_passing_is_no_answer(math, reply):
    assert not math(reply)["success"]


@pytest.mark.parametrize(
    "code", ["    x = 42\n    final_answer(x)", "\n\tfinal_answer(42)", "```py\nfinal_answer(42)\n```"]
)
def test_the_code_of_a_tool_call_may_be_indented_or_fenced(math, code):
    call = ToolCall("c", "python", json.dumps({"code": code}))
    assert math(Reply(tool_calls=(call,)), actions="tools")["success"]


def test_maths_prompt_asks_for_reasoning():
    (message,) = chat_of("math").snapshot()["messages"]
    assert ("step by step" in message["content"], "only that" in message["content"]) == (True, False)


@pytest.mark.parametrize(
    ("reply", "command", "is_well_formed"),
    [
        ("My answer goes between <answer> and </answer>. <answer>Lima</answer>", "answer[Lima]", True),
        ("I can use <search> and </search> or <answer>...</answer>.\n<search>Peru</search>", "search[Peru]", True),
        ("As in `<answer>Paris</answer>`: <answer>Lima</answer>", "answer[Lima]", True),
        ("<answer>your answer here</answer><answer>Lima</answer>", "answer[Lima]", True),
        ("<answer>Lima</answer> or <answer>Cusco</answer>", "answer[Lima]", True),
        ("<answer>and</answer>", "answer[and]", True),
        ("<answer>John Quincy Adams", "answer[John Quincy Adams]", False),
        ("<answer>Lima</answer", "answer[Lima]", False),
        ('<answer>"Hey Jude"', 'answer["Hey Jude"]', False),
        ("The answer is in <answer> Block Island", "answer[Block Island]", False),
        ("For example, <answer> Beijing </answer>. <answer>Lima", "answer[Lima]", False),
        ("Put it in <answer> followed by </answer>. <answer>Lima</answer>", "answer[Lima]", True),
        ("<answer>Lima</", "answer[Lima]", False),
        ("<answer>Lima<answer>", "answer[Lima]", False),
        ("<search>Peru</answer>", "search[Peru]", False),
        ("<search>Peru\n<information>invented", "search[Peru]", False),
        ("It goes between <answer> and </answer>: <answer>Lima", "answer[Lima]", False),
        ("It goes between <answer> and </answer>.", "", False),
        ("I should use the <answer> tag.", "", False),
        ("<think>So <answer>Lima", "", False),
    ],
)
def test_echoed_and_unclosed_tags(reply, command, is_well_formed):
    info = chat_of("search").step(Reply(reply, finish_reason="stop"))[-1]
    assert (info["command"], info["format_valid"]) == (command, is_well_formed)


def test_an_unclosed_tag_is_not_played_if_it_was_cut_short_or_the_protocol_is_anothers():
    assert chat_of("sokoban").step("<action>Up")[-1]["command"] == "up"
    assert chat_of("sokoban").step(Reply("<action>up", finish_reason="length"))[-1]["command"] == ""
    assert chat_of("sokoban", "classic").step("<action>up")[-1]["command"] == ""
    assert chat_of("search", "arlarena", template=ROOT / "data/prompt.txt").step("<answer>Lima")[-1]["command"] == ""


@pytest.mark.parametrize("history", [0, 2, "all"])
@pytest.mark.parametrize("env", ["sokoban", "alfworld", "webshop", "search"])
def test_the_next_message_says_what_was_wrong_with_the_form(env, history):
    chat = chat_of(env, history=history)
    assert "Your last reply had no command" in chat.step("I wonder.")[0][-1]["content"]
    assert "Your last reply" not in chat.step(chat.prompt.write_command("search[x]"))[0][-1]["content"]
    assert "Your last reply" not in chat_of(env, "classic", history=history).step("I wonder.")[0][-1]["content"]


@pytest.mark.parametrize(
    ("reply", "options", "said"),
    [
        (Reply("I think that", finish_reason="length"), {}, "cut off"),
        ("<think><action>up</action></think>", {}, "inside <think>"),
        ("<action>wait", {}, "did not close"),
        ("<action>wait</action>", {"think": "required"}, "no reasoning"),
        ("Up.", {"actions": "tools"}, "no tool call. You can call move(direction)"),
        (Reply(tool_calls=(ToolCall("c", "jump", "{}"),)), {"actions": "tools"}, "no valid tool call"),
    ],
)
def test_each_fault_of_form_has_its_own_words(reply, options, said):
    assert said in chat_of("sokoban", **options).step(reply)[0][-1]["content"]


PIECES = [
    "<answer>",
    "</answer>",
    "<search>",
    "<think>",
    "</think>",
    "```",
    "python",
    "\n",
    "\\boxed{",
    "}",
    " in ",
    "4",
]


@given(st.sampled_from(["math", "search"]), st.lists(st.sampled_from([*PIECES, "answer is ", "~~~", "<"]), max_size=12))
def test_any_reply_is_read(env, pieces):
    prompt = chat_of(env).prompt
    reply = Reply("".join(pieces))
    command, is_well_formed = parsed = prompt.parse(reply)
    assert command or not is_well_formed
    assert is_well_formed or prompt.format_error(reply, parsed).startswith("Your last reply")


@pytest.mark.parametrize("env", ["math", "search"])
def test_a_huge_reply_of_any_one_piece_is_read_to_its_end(env):
    prompt = chat_of(env).prompt
    for piece in [*PIECES, "```\n", "```python\n", "\\boxed{}", "<answer> and </answer>"]:
        assert not prompt.parse(Reply(piece * 20_000 + "<think>")).command.endswith("<think>")


def first_release(value):
    """Stored settings without what has been added since."""
    added = ("reading", "wording", "reader", "grader", "earlier_graders")
    if isinstance(value, dict):
        return {key: first_release(item) for key, item in value.items() if key not in added}
    return value


def old_run(folder, env, policy, **more):
    """A run as the first release left it."""
    arlenvs.evaluate(env, policy, out=folder, protocol="classic", **more)
    manifest = first_release(json.loads((folder / "run.json").read_text())) | {"protocol": "default"}
    (folder / "run.json").write_text(json.dumps(manifest))


def boxes_oddly(messages):
    return r"\fbox{1}"


def test_an_old_run_goes_on_branches_and_replays_as_it_began(tmp_path):
    old_run(tmp_path, "math", boxes_oddly, data="builtin", tasks=1)
    for tasks in (2, 3):
        run = arlenvs.evaluate("math", boxes_oddly, data="builtin", tasks=tasks, out=tmp_path)
    branches = arlenvs.branch(run, boxes_oddly, k=1)
    for episode in (*run.episodes(), *branches.episodes()):
        assert (episode.stop_reason, "only that" in episode.prompt(0)[0]["content"]) == ("void", True)
    assert arlenvs.replay(run)["confirmed"]
    (env,) = run.summary()["environments"].values()
    assert (env["graders"], env["departures"]["wording"]["run"]) == ({"1": 1, "2": 2}, "classic")
    assert any("mixes versions of the grader" in warning for warning in run.summary()["warnings"])
    assert branches.summary()["environments"]["arlenvs/Math-v0"]["graders"] == {"2": 3}
    with pytest.raises(arlenvs.DataError, match="wording was unset and is now 'current'"):
        arlenvs.evaluate("math", boxes_oddly, data="builtin", tasks=3, out=tmp_path, chat={"wording": "current"})


def test_an_old_run_whose_file_was_misread_opens_and_is_not_resumed(tmp_path):
    file = tmp_path / "svamp.json"
    file.write_text(json.dumps([{"Body": "A crate holds 31 plums.", "Question": "How many?", "Answer": 31}]))
    old_run(tmp_path / "run", "math", boxes_oddly, data=file, options={"problem_column": "question"})
    with pytest.raises(arlenvs.DataError, match="misread"):
        arlenvs.evaluate("math", boxes_oddly, data=file, out=tmp_path / "run")
    assert arlenvs.Run(tmp_path / "run").summary()["complete"]


def test_an_old_snapshot_goes_on_as_it_began_until_the_next_reset():
    old = first_release(chat_of("math", "classic").snapshot())
    old["env"]["state"] = old["env"]["state"][:5]
    chat = chat_of("math")
    chat.restore(old)
    again = chat_of("math")
    again.restore(chat.snapshot())
    assert [played.step(r"\fbox{1}")[-1]["stop_reason"] for played in (chat, again)] == ["void", "void"]
    assert "step by step" in chat.reset()[0][0]["content"]
    assert chat.step(r"\fbox{1}")[-1]["stop_reason"] == "done"
