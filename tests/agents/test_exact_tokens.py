"""Each sampled token is in one row, after the ids that it was sampled after, and a run can store them all."""

import asyncio
import json
from collections import Counter

import anthropic
import openai
import pytest
from hypothesis import given, strategies as st

import arlenvs
from arlenvs import Agent, Endpoint
from arlenvs.rollout.tokens import TokenPolicy, token_rows

import own_agents
from own_agents import asking, user
from scripted_models import CHATML, FAMILIES, MONEY, Script, hermes_call, tokenizer_of
from support import cli, completion, sokoban

MOVE = {
    "type": "function",
    "function": {"name": "move", "parameters": {"type": "object", "properties": {"far": {"type": "number"}}}},
}


@pytest.fixture(scope="module")
def tokenizer():
    return tokenizer_of("qwen3")


def played(agent, tokenizer, sampler, turns=6):
    chat = arlenvs.Chat(sokoban(max_turns=turns))
    episode = asyncio.run(arlenvs.run_episode(chat, Agent(agent, TokenPolicy(sampler, tokenizer)), 0))
    assert episode.error is None, episode.error
    return episode


def assert_exact(episode, sampler):
    def tokens(ids, mask, logprobs):
        return ((ids[: at + 1], logprobs[at]) for at in range(len(ids)) if mask[at])

    sampled = Counter()
    for request, reply in zip(sampler.asked, sampler.given, strict=True):
        given = (0,) * len(request.prompt_ids)
        sampled.update(
            tokens(request.prompt_ids + reply.token_ids, given + (1,) * len(reply.token_ids), given + reply.logprobs)
        )
    for merge in (True, False):
        assert Counter(each for row in token_rows(episode, merge=merge) for each in tokens(*row[:3])) == sampled


@pytest.mark.parametrize(("agent", "rows"), [("appending", 1), ("forgetful", 6), ("compacting", 5), ("delegating", 18)])
def test_a_history_that_grows_is_one_row_and_any_other_begins_a_new_one(tokenizer, agent, rows):
    sampler = Script(tokenizer, "<think>Hm.</think>\n\nwait<|im_end|>")
    episode = played(getattr(own_agents, agent), tokenizer, sampler)
    assert_exact(episode, sampler)
    assert len(token_rows(episode)) == rows
    assert {(call.reply.text, call.reply.reasoning) for call in episode.model_calls} == {("wait", "Hm.")}


@given(st.lists(st.tuples(st.integers(0, 99), st.sampled_from(["grow", "edit", "again"])), min_size=1, max_size=8))
def test_any_tree_of_conversations_is_exact(tokenizer, moves):
    async def agent(task):
        ask = asking(task)
        histories = [[]]
        for which, how in moves:
            history = histories[which % len(histories)]
            edited = [*history[:-1], {"role": "assistant", "content": "Edited."}] if history else []
            prompt = {"grow": [*history, user("On.")], "edit": [*edited, user("On.")], "again": history[:-1]}[how]
            histories.append([*prompt, await ask(*prompt)] if prompt else [])

    sampler = Script(tokenizer, "A<|im_end|>", "B<|im_end|>", "A", "<think>C</think>A<|im_end|>")
    episode = played(agent, tokenizer, sampler)
    assert_exact(episode, sampler)
    stored = arlenvs.Episode.from_json(json.loads(json.dumps(episode.to_json(tokens=True))))
    assert stored.model_calls == episode.model_calls


def test_ids_are_reused_when_the_client_spells_a_call_again(tokenizer):
    def agent(task):
        api = anthropic.Anthropic(base_url=task.anthropic_base_url, api_key=task.api_key).messages
        asked = {"model": "m", "max_tokens": 999, "tools": [{"name": "move", "input_schema": {"type": "object"}}]}
        assert api.create(messages=[user("Go.")], **asked).content[-1].input == {"far": 1.0, "a": "\xe9"}
        again = {"type": "tool_use", "id": "mine", "name": "move", "input": {"a": "\xe9", "far": 1}}
        result = {"type": "tool_result", "tool_use_id": "mine", "content": "Moved."}
        api.create(messages=[user("Go."), {"role": "assistant", "content": [again]}, user([result])], **asked)

    sampler = Script(
        tokenizer,
        '<think>Far.</think>\n<tool_call>{"arguments":{"far":1.0,"a":"\xe9"},"name":"move"}</tool_call><|im_end|>',
    )
    episode = played(agent, tokenizer, sampler)
    assert_exact(episode, sampler)
    assert len(token_rows(episode)) == 1


def test_a_continuation_has_the_reasoning_of_the_sample_that_it_continues(tokenizer):
    def agent(task):
        api = openai.OpenAI(base_url=task.base_url, api_key=task.api_key).chat.completions
        first, _ = api.create(model="m", messages=[user("Go.")], n=2).choices
        api.create(model="m", messages=[user("Go."), first.message, user("On.")])

    sampler = Script(tokenizer, "<think>AAA</think>up<|im_end|>", "<think>BBB</think>up<|im_end|>")
    last = played(agent, tokenizer, sampler).model_calls[-1]
    assert (last.parent, "AAA" in tokenizer.decode(last.reply.prompt_ids)) == (0, True)


def asks_once(**asked):
    def agent(task):
        client = openai.OpenAI(base_url=task.base_url, api_key=task.api_key)
        client.chat.completions.create(**{"model": "m", "messages": [user("Go.")]} | asked)

    return agent


ENDINGS = {
    "qwen2_5": ' {"far": 2}}\n</tool_call>',
    "qwen3_5_think": "<parameter=far>\n2\n</parameter>\n</function>\n</tool_call>",
    "llama3_1": ' {"far": 2}}',
    "glm4_7": "<arg_key>far</arg_key><arg_value>2</arg_value></tool_call>",
    "gptoss": '{"far": 2}',
}


@pytest.mark.parametrize("family", ENDINGS)
def test_a_forced_call_is_begun_for_the_model_and_only_the_rest_is_trained(family):
    tokenizer = tokenizer_of(family)
    sampler = Script(tokenizer, ENDINGS[family] + FAMILIES[family][0])
    episode = played(
        asks_once(tools=[MOVE], tool_choice={"type": "function", "function": {"name": "move"}}), tokenizer, sampler
    )
    (call,) = episode.model_calls[0].reply.tool_calls
    assert (call.name, json.loads(call.arguments)) == ("move", {"far": 2})
    assert_exact(episode, sampler)


@pytest.mark.parametrize(
    ("asked", "sampled", "text", "calls"),
    [
        ({"tools": [MOVE], "tool_choice": "required"}, 'move", "arguments": {}}</tool_call>', "", 1),
        ({"tools": [MOVE], "tool_choice": "none"}, hermes_call("move"), hermes_call("move"), 0),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {}}}},
            '"a": 1}',
            '{"a": 1}',
            0,
        ),
        ({"tools": [MOVE], "parallel_tool_calls": False}, hermes_call("move") * 2, "", 1),
        ({"tools": [MOVE]}, f"<think>Maybe {hermes_call('move')}", "", 0),
        ({"stop": ["Observation:"]}, "Look.Observation:", "Look.", 0),
        (
            {"messages": [{"role": "system", "content": "A."}, user("B."), {"role": "system", "content": "C."}]},
            "D.",
            "D.",
            0,
        ),
    ],
)
def test_what_frameworks_ask_of_a_reply(tokenizer, asked, sampled, text, calls):
    sampler = Script(tokenizer, sampled)
    episode = played(asks_once(**asked), tokenizer, sampler)
    assert (episode.model_calls[0].reply.text, len(episode.model_calls[0].reply.tool_calls)) == (text, calls)
    assert_exact(episode, sampler)


def test_tools_for_a_model_that_cannot_call_them_stop_the_run():
    tokenizer = tokenizer_of("smollm2", specials=CHATML)
    with pytest.raises(arlenvs.OptionError, match="shows no tools"):
        played(asks_once(tools=[MOVE]), tokenizer, Script(tokenizer, "No."))


@pytest.mark.parametrize("agent", [None, own_agents.compacting, own_agents.appending])
def test_a_run_stores_every_id_and_log_prob_compactly(tokenizer, agent):
    def stored(tokens):
        sampler = Script(tokenizer, "<think>Hm.</think><action>wait</action><|im_end|>")
        model = TokenPolicy(sampler, tokenizer)
        asked = {"data": "builtin", "tasks": 1, "chat": {"history": "all"}, "options": {"max_turns": 30}}
        run = arlenvs.evaluate("sokoban", Agent(agent, model) if agent else model, tokens=tokens, **asked)
        return next(run.episodes()), sampler, (run.path / "episodes.jsonl").stat().st_size

    episode, sampler, size = stored(True)
    assert_exact(episode, sampler)
    assert {version for row in token_rows(episode) for version in row.policy_versions} == {-1, 7}
    without, _, smaller = stored(False)
    assert size < 1.5 * smaller
    with pytest.raises(arlenvs.OptionError, match="tokens=True"):
        token_rows(without)


@pytest.mark.parametrize("server_kind", ["vllm", "sglang"])
def test_an_endpoint_is_asked_for_its_ids(server, tmp_path, server_kind):
    status, answer = completion("9")
    (choice,) = answer["choices"]
    choice["logprobs"] = {"content": [{"logprob": -0.1}, {"logprob": -0.2}]}
    (answer if server_kind == "vllm" else choice)["prompt_token_ids"] = [1, 2, 3]
    choice["token_ids" if server_kind == "vllm" else "response_token_ids"] = [4, 5]
    server.script((status, answer))
    cli(
        "eval",
        "math",
        "--data",
        "builtin",
        "--tasks",
        1,
        "--model",
        "m",
        "--base-url",
        server.url,
        "--tokens",
        "--out",
        tmp_path,
    )
    (row,) = token_rows(next(arlenvs.Run(tmp_path).episodes()))
    assert row[:3] == ((1, 2, 3, 4, 5), (0, 0, 0, 1, 1), (0, 0, 0, -0.1, -0.2))
    assert (server.requests[0]["body"]["return_token_ids"], server.requests[0]["body"]["logprobs"]) == (True, True)


def test_tokens_that_cannot_be_had_are_not_dropped_in_silence(server):
    with pytest.raises(arlenvs.FatalBackendError, match="Only vLLM and SGLang"):
        arlenvs.evaluate("tools", Endpoint("m", server.url), tokens=True, **MONEY)
    with pytest.raises(arlenvs.OptionError, match="gives no token ids"):
        arlenvs.evaluate("sokoban", "expert", data="builtin", tasks=1, tokens=True)
