"""The official clients of all three APIs, unchanged, against the gateway."""

import asyncio
import json
from contextlib import suppress

import anthropic
import httpx
import openai
import pytest
from hypothesis import given, settings, strategies as st

import arlenvs
from arlenvs import Agent, Endpoint, Reply

from scripted_models import MONEY, converting
from support import completion

SYSTEM = "You are a clerk."
SCHEMA = {"type": "object", "properties": {"amount": {"type": "number"}}}
TOOL = {"name": "convert", "description": "Convert dollars."}
OFFERED = [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]


def play(agent, model=converting, samples=1, **limits):
    run = arlenvs.evaluate("tools", Agent(agent, model, **limits), samples=samples, **MONEY)
    return next(run.episodes(), None) or next(run.errors())


def clients(task, **more):
    return (
        openai.OpenAI(base_url=task.base_url, api_key=task.api_key, _strict_response_validation=True, **more),
        anthropic.Anthropic(
            base_url=task.anthropic_base_url, api_key=task.api_key, _strict_response_validation=True, **more
        ),
    )


def on_chat_completions(task, streams):
    chat = clients(task)[0].chat.completions
    messages = [
        {"role": "developer", "content": SYSTEM},
        {"role": "user", "content": [{"type": "text", "text": task.instruction}]},
    ]
    while True:
        asked = {"model": task.model, "messages": messages, "tools": OFFERED}
        if streams:
            with chat.stream(**asked, stream_options={"include_usage": True}) as stream:
                answer = stream.get_final_completion()
        else:
            answer = chat.create(**asked)
        message = answer.choices[0].message
        assert answer.usage.completion_tokens == 5
        if answer.choices[0].finish_reason == "stop":
            return message.content
        (call,) = message.tool_calls
        result = task.tools[0](**json.loads(call.function.arguments))
        messages += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]


def on_responses(task, streams, by_id=False):
    responses = clients(task)[0].responses
    items = [{"role": "user", "content": task.instruction}]
    asked = {"model": task.model, "instructions": SYSTEM, "tools": [TOOL | {"type": "function", "parameters": SCHEMA}]}
    while True:
        if streams:
            with responses.stream(**asked, input=items) as stream:
                deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
                answer = stream.get_final_response()
            assert deltas == [answer.output_text]
        else:
            answer = responses.create(**asked, input=items)
        assert answer.usage.output_tokens == 5
        call = answer.output[-1]
        if call.type == "message":
            return answer.output_text
        asked |= {"previous_response_id": answer.id} if by_id else {}
        items = [] if by_id else [*items, *answer.output, {"type": "compaction", "encrypted_content": "?"}]
        result = task.tools[0](**json.loads(call.arguments))
        items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})


def on_responses_by_id(task, streams):
    return on_responses(task, streams, by_id=True)


def on_messages(task, streams):
    api = clients(task)[1].messages
    messages = [{"role": "user", "content": task.instruction}]
    while True:
        system = [{"type": "text", "text": text} for text in (f"x-anthropic-billing-header: {len(messages)}", SYSTEM)]
        asked = {"model": "any", "system": system, "messages": messages, "tools": [TOOL | {"input_schema": SCHEMA}]}
        if streams:
            with api.stream(**asked, max_tokens=99) as stream:
                answer = stream.get_final_message()
        else:
            answer = api.create(**asked, max_tokens=99)
        assert answer.usage.output_tokens == 5
        if answer.stop_reason == "end_turn":
            return answer.content[0].text
        thinking, _, call = answer.content
        assert thinking.thinking == "A tool does that."
        result = {"type": "tool_result", "tool_use_id": call.id, "content": task.tools[0](**call.input)}
        messages += [{"role": "assistant", "content": answer.content}, {"role": "user", "content": [result]}]


APIS = [on_chat_completions, on_responses, on_responses_by_id, on_messages]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("agent", APIS)
def test_every_api_gives_the_same_record(agent, streams):
    episode = play(lambda task: agent(task, streams))
    assert (episode.success, episode.error, episode.stop_reason) == (True, None, "done")
    first, second = episode.model_calls
    assert first.messages == [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": episode.info["instruction"]},
    ]
    *earlier, calling, result = second.messages
    (call,) = calling["tool_calls"]
    assert (earlier, calling["content"], json.loads(call["function"]["arguments"])) == (
        first.messages,
        "Let me see.",
        {"amount": 10},
    )
    assert calling["reasoning_content"] == "A tool does that."
    assert result == {"role": "tool", "tool_call_id": call["id"], "content": "9.0"}
    assert [(each.turn, each.parent, each.tools) for each in (first, second)] == [(0, None, OFFERED), (1, 0, OFFERED)]
    assert episode.prompt(1) == second.messages


@pytest.mark.parametrize("agent", APIS)
def test_an_endpoint_gets_its_own_key_and_what_it_wants_back(agent, server):
    signed = {
        "id": "c",
        "function": {"name": "convert", "arguments": '{"amount": 10}'},
        "extra_content": {"signature": "s"},
    }
    answers = [
        completion("So.", "tool_calls", tool_calls=[signed], reasoning_content="A tool does that."),
        completion("9"),
    ]
    for _, body in answers:
        body["usage"]["completion_tokens"] = 5
    server.script(*answers)
    episode = play(
        lambda task: agent(task, False), Endpoint("real", server.url, api_key="the-real-key", temperature=0.5)
    )
    request = server.requests[1]
    assert (episode.success, request["headers"]["authorization"]) == (True, "Bearer the-real-key")
    assert (request["body"]["model"], request["body"]["temperature"], request["body"]["tools"]) == (
        "real",
        0.5,
        OFFERED,
    )
    assert request["body"]["messages"] == episode.model_calls[1].messages
    calling = request["body"]["messages"][2]
    assert (calling["reasoning_content"], calling["tool_calls"][0]["extra_content"]) == (
        "A tool does that.",
        {"signature": "s"},
    )


def test_the_models_own_settings_go_over_the_agents_and_no_limit_is_raised(server):
    server.script(completion("9 and more"))

    def agent(task):
        asked = {
            "temperature": 2,
            "top_p": 0.5,
            "max_completion_tokens": 7,
            "stop": " and",
            "n": 2,
            "tool_choice": "required",
        }
        asked["extra_body"] = {"chat_template_kwargs": {"enable_thinking": False}}
        answer = clients(task)[0].chat.completions.create(
            model="m", messages=[{"role": "user", "content": "?"}], tools=OFFERED, **asked
        )
        assert [choice.message.content for choice in answer.choices] == ["9", "9"]

    episode = play(agent, Endpoint("m", server.url, temperature=0, max_tokens=50))
    sent = server.requests[0]["body"]
    assert sent["chat_template_kwargs"] == {"enable_thinking": False}
    assert [sent[key] for key in ("temperature", "top_p", "max_tokens", "tool_choice")] == [0, 0.5, 7, "required"]
    assert (episode.error, [call.settings["temperature"] for call in episode.model_calls]) == (None, [2, 2])


def hello(client):
    asked = {"model": "m", "messages": [{"role": "user", "content": "Hello."}], "max_tokens": 9}
    return (client.chat.completions if isinstance(client, openai.OpenAI) else client.messages).create(**asked)


def test_a_retry_is_one_call_and_the_same_request_again_is_another():
    asked = []

    async def slow_at_first(messages):
        asked.append(messages)
        await asyncio.sleep(1.5 if len(asked) == 1 else 0)
        return str(len(asked))

    def agent(task):
        client = clients(task, timeout=1, max_retries=5)[0]
        return "".join(hello(client).choices[0].message.content for _ in range(2))

    episode = play(agent, slow_at_first)
    assert (episode.turns[0].command, len(episode.model_calls)) == ("12", 2)


def test_a_providers_fault_reaches_the_agent_in_its_form_and_is_never_scored(server):
    server.script(completion("9"), (500, {"error": {"message": f"the-real-key is overloaded at {server.url}"}}))
    seen = []

    def agent(task):
        hello(clients(task)[0])
        for client in clients(task):
            try:
                hello(client)
            except (openai.InternalServerError, anthropic.InternalServerError) as error:
                seen.append(error.body)
        return "9"

    episode = play(agent, Endpoint("m", server.url, api_key="the-real-key", retries=0))
    assert (episode.stop_reason, episode.success, len(episode.model_calls), len(server.requests)) == (
        "error",
        None,
        1,
        2,
    )
    assert (seen[0]["type"], seen[1]["error"]["type"]) == ("server_error", "api_error")
    assert ["overloaded" in str(seen), "the-real-key" in str(seen), str(server.server_port) in str(seen)] == [
        True,
        False,
        False,
    ]


def test_an_outage_that_outlasts_the_agents_patience_is_still_not_scored(server):
    server.script(completion("9"), (503, {"error": {"message": "Overloaded."}}, {"retry-after": 2}))

    def agent(task):
        hello(clients(task)[0])
        hello(clients(task, timeout=0.5, max_retries=0)[0])

    episode = play(agent, Endpoint("m", server.url, retries=1))
    assert (episode.stop_reason, "Overloaded" in episode.error) == ("error", True)


def test_a_wrong_key_at_the_provider_stops_the_run_although_the_agent_swallows_it(server):
    server.script((401, {"error": {"message": "Incorrect API key provided."}}))
    seen = []

    def agent(task):
        try:
            hello(clients(task)[0])
        except openai.APIError as error:
            seen.append(error.message)

    with pytest.raises(arlenvs.FatalBackendError, match="API key"):
        play(agent, Endpoint("m", server.url, api_key="the-real-key"))
    assert str(server.server_port) not in seen[0]


@pytest.mark.parametrize("goes_on", [False, True])
def test_an_agent_may_go_on_after_an_overflow(goes_on):
    def model(messages):
        if messages[0]["content"] == "Hello.":
            raise arlenvs.ContextOverflowError("Too long.")
        return "9"

    def agent(task):
        first, second = clients(task)
        with pytest.raises(openai.BadRequestError) as raised:
            hello(first)
        assert raised.value.code == "context_length_exceeded"
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
            hello(second)
        return first.responses.create(model="m", input="Hi.").output_text if goes_on else None

    episode = play(agent, model)
    assert (episode.stop_reason, episode.success) == (("done", True) if goes_on else ("context", False))


def test_a_model_cannot_have_its_next_request_refused(server):
    def agent(task):
        broken = [{"id": "a", "type": "function", "function": {"name": "convert", "arguments": "{"}}]
        history = [{"role": "assistant", "content": ""}, {"role": "assistant", "content": None, "tool_calls": broken}]
        clients(task)[0].chat.completions.create(model="m", messages=history)

    play(agent, Endpoint("m", server.url))
    silent, calling = server.requests[0]["body"]["messages"]
    assert (bool(silent["content"]), calling["tool_calls"][0]["function"]["arguments"]) == (True, "{}")


def test_one_episodes_key_opens_no_other():
    tasks = []
    statuses = []
    both = asyncio.Barrier(2)

    async def agent(task):
        tasks.append(task)
        await both.wait()
        other = tasks[task is tasks[0]]
        async with httpx.AsyncClient() as http:
            for url, headers in [
                (f"{task.base_url}/models", {"x-api-key": task.api_key}),
                (f"{other.base_url}/models", {"authorization": f"Bearer {task.api_key}"}),
                (f"{task.base_url}/models", {}),
                (other.mcp_url.replace(other.api_key, task.api_key), {}),
                (f"{task.base_url}/models", {"x-api-key": task.api_key, "origin": "http://elsewhere.invalid"}),
                (f"{task.base_url}/embeddings", {"x-api-key": task.api_key}),
            ]:
                statuses.append((task is tasks[0], (await http.get(url, headers=headers)).status_code))
        await both.wait()

    play(agent, samples=2)
    assert [status for is_first, status in statuses if is_first] == [200, 401, 401, 401, 403, 404]


def test_the_small_routes_and_an_image():
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}

    def agent(task):
        first, second = clients(task)
        assert [model.id for model in first.models.list()] == [task.model]
        asked = {"model": "m", "messages": [{"role": "user", "content": [picture, {"type": "text", "text": "This."}]}]}
        assert second.messages.count_tokens(**asked).input_tokens > 0
        assert second.messages.create(**asked, max_tokens=1).stop_reason == "max_tokens"
        assert first.responses.create(model="m", input="Hi.").status == "incomplete"
        with pytest.raises(openai.BadRequestError, match="no tool of the type 'web_search'"):
            first.responses.create(model="m", input="Hi.", tools=[{"type": "web_search"}])

    episode = play(agent, lambda messages: Reply("\ud800", finish_reason="length"))
    assert (episode.error, episode.model_calls[0].messages[0]["content"][0]["image_url"]["url"]) == (
        None,
        "data:image/png;base64,AAAA",
    )


KEYS = ["role", "content", "type", "text", "name", "id", "function", "arguments", "tool_calls", "input", "format"]
WORDS = ["user", "assistant", "tool", "text", "function", "tool_use", "tool_result", "function_call", "message", ""]
VALUES = st.recursive(
    st.sampled_from([*WORDS, None, 1, -1, 0.5, True]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=8,
)
FIELDS = ["messages", "input", "tools", "tool_choice", "system", "stop", "n", "max_tokens", "stream", "text"]
FIELDS += ["response_format", "stream_options", "previous_response_id", "model", "temperature", "instructions"]


def test_any_request_is_answered_or_refused_and_breaks_nothing():
    def agent(task):
        with httpx.Client(base_url=task.base_url, headers={"x-api-key": task.api_key}) as http:

            @settings(max_examples=300)
            @given(st.dictionaries(st.sampled_from(FIELDS), VALUES, max_size=2))
            def check(fields):
                body = {"messages": [{"role": "user", "content": "Hi."}], "input": "Hi.", "tools": []} | fields
                for route in ("chat/completions", "responses", "messages"):
                    assert http.post(route, json=body).status_code in (200, 400), route

            check()
            for content in (b"", b"[", b"[]", b"\xff", b"[" * 100_000):
                assert http.post("responses", content=content).status_code == 400
            with suppress(httpx.TransportError):
                assert http.post("responses", content=b" " * (33 << 20)).status_code == 413
        return "9"

    episode = play(agent, max_calls=10_000)
    assert (episode.error, episode.success) == (None, True)
