"""Each family's own chat template, with its reasoning and its calls."""

import asyncio
import json
from itertools import compress

import gymnasium as gym
import pytest
from hypothesis import given, settings, strategies as st

import arlenvs
from arlenvs.rollout.tokens import ChatTokenizer, TokenPolicy, token_rows

from scripted_models import CHATML, FAMILIES, ROWS, Script, hermes_call, template_of, tokenizer_of
from support import sokoban

XML = "<tool_call>\n<function=note>\n<parameter=text>\n 12\n\n</parameter>\n"
XML += "<parameter=times>\n2\n</parameter>\n</function>"
GLM = "<arg_key>text</arg_key>\n<arg_value> 12\n</arg_value>\n<arg_key>times</arg_key>\n<arg_value>2</arg_value>"
ARGUMENTS = {"text": " 12\n", "times": 2}
THOUGHT = "Not <tool_call>{}</tool_call>, and not 8."
# A call, and then an answer, as each family's model writes them.
REPLIES = {
    "qwen2_5": (f"{hermes_call('note', **ARGUMENTS)}<|im_end|>", "9<|im_end|>"),
    "qwen3": (
        f"<think>{THOUGHT}</think>\n{hermes_call('note', **ARGUMENTS)}<|im_end|>",
        "<think>So.</think>9<|im_end|>",
    ),
    "qwen3_5_think": (f"{THOUGHT}\n</think>\n\n{XML}\n</tool_call><|im_end|>", "So.</think>9<|im_end|>"),
    "qwen3_coder": (f"{XML}\n</tool_call><|im_end|>", "9<|im_end|>"),
    "llama3_1": (f'<|python_tag|>{{"name": "note", "parameters": {json.dumps(ARGUMENTS)}}}<|eom_id|>', "9<|eot_id|>"),
    "glm4moe": (f"\n<think>{THOUGHT}</think>\n<tool_call>note\n{GLM}\n</tool_call><|observation|>", "\n9<|user|>"),
    "glm4_7": (f"{THOUGHT}</think><tool_call>note{GLM}</tool_call><|observation|>", "So.</think>9<|user|>"),
    "gptoss": (
        f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant<|channel|>commentary to=functions.note "
        f"<|constrain|>json<|message|>{json.dumps(ARGUMENTS)}<|call|>",
        "<|channel|>analysis<|message|>8?<|end|><|start|>assistant<|channel|>final<|message|>9<|return|>",
    ),
}


def note(text: str, times: int) -> str:
    """Write something down."""
    return f"Noted {text!r} {times!r}."


def played(tokenizer, *texts, env=None, **chat):
    env = env or gym.make("arlenvs/Tools-v0", tools=[note], data=ROWS, max_turns=2)
    return asyncio.run(
        arlenvs.run_episode(arlenvs.Chat(env, **chat), TokenPolicy(Script(tokenizer, *texts), tokenizer), 0)
    )


def text_of(tokenizer, ids):
    return tokenizer.tokenizer.decode(list(ids))


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_is_read_and_answered_in_the_familys_own_form(family, is_edited):
    tokenizer = tokenizer_of(family, "{# ours #}Be brief.\n" * is_edited + template_of(family))
    episode = played(tokenizer, *REPLIES[family])
    assert json.loads(episode.turns[0].command) == [{"name": "note", "arguments": ARGUMENTS}]
    assert (episode.success, [turn.format_valid for turn in episode.turns]) == (True, [True, True])
    (row,) = token_rows(episode)
    assert text_of(tokenizer, compress(row.ids, row.mask)) == "".join(REPLIES[family])
    assert {turn.reply.token_ids[-1] for turn in episode.turns} <= tokenizer.stop_ids
    # What follows the call is what the template itself puts there.
    bridge = text_of(tokenizer, row.ids).partition(REPLIES[family][0])[2].removesuffix(REPLIES[family][1])
    closer = text_of(tokenizer, episode.turns[0].reply.token_ids[-1:]).replace("eom_id", "eot_id")
    assert "Noted" in bridge
    assert text_of(tokenizer, tokenizer.prompt(episode.prompt(1), episode.tools)).endswith(closer + bridge)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_written_call_is_trained_up_to_a_stop_token_and_reads_back(family):
    tokenizer = tokenizer_of(family)
    episode = played(tokenizer, *REPLIES[family])
    asked, calling, result = episode.prompt(1)
    calling = {"role": "assistant", "content": "", "tool_calls": calling["tool_calls"]}
    answer = {"role": "assistant", "content": "<think>So.</think>9"}
    rows = [tokenizer.example(each, episode.tools) for each in ([asked, calling], [asked, calling, result, answer])]
    assert all(row.ids[-1] in tokenizer.stop_ids and row.mask[-1] for row in rows)
    written = [text_of(tokenizer, compress(row.ids, row.mask)) for row in rows]
    again = played(tokenizer, *written)
    assert (again.turns[0].command, again.success, "So." in written[1]) == (episode.turns[0].command, True, True)


def test_a_command_in_the_analysis_channel_is_not_played():
    reply = REPLIES["gptoss"][1].replace("8?", "<action>left</action>").replace("9", "<action>up</action>")
    tokenizer = tokenizer_of("gptoss")
    episode = played(tokenizer, reply, env=sokoban(max_turns=2), history="all", think="required")
    assert [(turn.command, turn.format_valid) for turn in episode.turns] == [("up", True)] * 2
    assert f"{reply}<|start|>user" in text_of(tokenizer, token_rows(episode)[0].ids)


def test_reasoning_that_the_template_opened_and_a_limit_ended_holds_no_command():
    episode = played(tokenizer_of("qwen3_5_think"), "Maybe <action>left</action>", env=sokoban(max_turns=1))
    assert (episode.turns[0].command, episode.turns[0].reply.reasoning) == ("", "Maybe <action>left</action>")


@pytest.mark.parametrize("family", ["glm4moe", "glm4_7"])
def test_a_marker_that_ends_a_reply_is_not_written_twice(family):
    tokenizer = tokenizer_of(family)
    episode = played(tokenizer, "</think><action>wait</action><|user|>", env=sokoban(max_turns=3), history="all")
    assert text_of(tokenizer, episode.turns[-1].reply.prompt_ids).count("<|user|>") == 3


@pytest.mark.parametrize(("template", "reason"), [("lfm2_2_5", "cannot be read"), ("smollm2", "shows no tools")])
def test_a_form_that_cannot_be_read_is_refused_before_play(template, reason):
    tokenizer = tokenizer_of(template, specials=CHATML)
    with pytest.raises(arlenvs.OptionError, match=f"{reason}.*chat_template=hermes"):
        played(tokenizer, "9")
    assert played(tokenizer, "9", actions="tags").success


def test_our_template_gives_a_model_tools(tmp_path):
    tokenizer_of("smollm2", specials=CHATML).tokenizer.save_pretrained(tmp_path)
    (tmp_path / "own.jinja").write_text(template_of("qwen2_5"))
    for template in ("hermes", tmp_path / "own.jinja"):
        tokenizer = ChatTokenizer.load(tmp_path, chat_template=template)
        twice = hermes_call("note", **ARGUMENTS) + "\n" + REPLIES["qwen2_5"][0]
        episode = played(tokenizer, twice, "9<|im_end|>")
        assert (episode.success, episode.info["metrics"]["calls"]) == (True, 2)
        assert episode.turns[1].reply.prompt_ids == tokenizer.prompt(
            [each | {"content": ""} if each["role"] == "assistant" else each for each in episode.prompt(1)],
            episode.tools,
        )
    with pytest.raises(arlenvs.DataError, match="hermez"):
        ChatTokenizer.load(tmp_path, chat_template="hermez")


PIECES = [
    *("<tool_call>", "</tool_call>", "<function=note>", "<parameter=times>", "</parameter>", "<arg_key>", "</arg_key>"),
    *(
        "<arg_value>",
        "</arg_value>",
        "note",
        "times",
        "[",
        "]",
        "{",
        "}",
        '"name":',
        '"parameters":',
        '"note"',
        ",",
        "1",
    ),
    *("<|channel|>", "<|message|>", "<|call|>", "<|end|>", " to=", "analysis", "</think>", "\n", "NaN", ";"),
]


@pytest.mark.parametrize("family", ["qwen3", "qwen3_5_think", "llama3_1", "glm4_7", "gptoss"])
def test_any_reply_is_a_turn(family):
    tokenizer = tokenizer_of(family)

    @settings(max_examples=80)
    @given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join))
    def check(text):
        for reply in (text, f"</think><tool_call>{text}</tool_call>"):
            episode = played(tokenizer, reply)
            assert (episode.success, sum(sum(row.mask) for row in token_rows(episode)) > 0) == (False, True)

    check()
