"""Functions and classes as tools: schemas, calls, limits, state and the way in which `Chat` spells them."""

import asyncio
import json
import pickle
import re
import sqlite3
import sys
import threading
import time
from dataclasses import dataclass
from datetime import date
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st

import arlenvs
from arlenvs import Reply, ToolCall

from own_tools import Cart, convert, has_two_pears
from support import calls, wait_until

ROWS = [{"question": "What are 10 dollars in euros?", "answer": "9"}]
ADD_PEAR = ("add", {"item": "pear"})


def tools(*given, **options):
    env = gym.make("arlenvs/Tools-v0", tools=list(given), **{"data": ROWS, **options}).unwrapped
    env.reset(options={"task": 0})
    return env


def results_of(env, *made):
    return json.loads(env.step(calls(*made))[0])


def test_calls_run_in_order_and_a_plain_reply_is_the_answer():
    env = tools(convert, Cart, "python", "search", check="math", retriever="builtin")
    made = [("convert", {"amount": 10}), ADD_PEAR, ADD_PEAR, ("python", {"code": "print(6 * 7)"}), ("nothing", {})]
    *results, unknown = results_of(env, *made)
    assert results == ["9.0", '{"pear": 1}', '{"pear": 2}', "42\n"]
    assert all(name in unknown for name in ("convert", "add", "python", "search"))
    assert "Title" in results_of(env, ("search", {"query": "river"}))[0]
    _, reward, terminated, _, info = env.step("That is 9 euros.")
    assert (reward, terminated) == (1, True)
    assert info["metrics"] == {
        **{"calls": 6, "failed_calls": 1},
        **{"calls/convert": 1, "calls/add": 2, "calls/python": 1, "calls/search": 1},
    }


def test_a_schema_comes_from_the_signature_and_the_docstring():
    assert tools(convert).info["tools"] == [
        {
            "name": "convert",
            "description": "Convert US dollars to another currency.",
            "parameters": {
                "type": "object",
                "additionalProperties": False,
                "properties": {
                    "amount": {"type": "number", "description": "In dollars."},
                    "currency": {"type": "string", "enum": ["EUR", "GBP"], "default": "EUR"},
                },
                "required": ["amount"],
            },
        }
    ]


@dataclass
class Trip:
    day: date
    stops: set[str]


def test_arguments_arrive_as_their_types_and_results_leave_as_json():
    def plan(trip: Trip, /, schema: int, *, key: str) -> list:
        return [trip.day.year, trip.stops, np.arange(schema), trip.day, key]

    env = tools(partial(plan, key="secret"))
    assert "secret" not in json.dumps(env.info["tools"])
    arguments = {"trip": {"day": "2020-02-03", "stops": ["b", "a"]}, "schema": "2"}
    assert results_of(env, ("plan", arguments)) == ['[2020, ["a", "b"], [0, 1], "2020-02-03", "secret"]']


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({}, "amount: Field required"),
        ({"amount": "ten"}, "amount: Input should be a valid number"),
        ({"amount": 1, "currency": "USD"}, "'EUR' or 'GBP'"),
        ({"amount": 1, "fee": 2}, "fee: Extra inputs"),
        ([10], "one JSON object"),
    ],
)
def test_wrong_arguments_say_what_to_mend(arguments, told):
    observation, reward, terminated, _, info = tools(convert).step(calls(("convert", arguments)))
    assert (told in observation, reward, terminated, info["valid"]) == (True, 0, False, False)


def test_an_exception_is_a_result_and_a_backend_error_is_a_fault():
    def fail(how: str) -> str:
        if how == "exit":
            sys.exit(3)
        raise arlenvs.BackendError("down") if how == "backend" else KeyError("k")

    env = tools(fail, Cart)
    raised, left = results_of(env, ("fail", {"how": "key"}), ("fail", {"how": "exit"}))
    assert (raised, "SystemExit(3)" in left, env.info["valid"]) == ("Error: KeyError: 'k'", True, True)
    with pytest.raises(arlenvs.BackendError, match="down"):
        results_of(env, ADD_PEAR, ("fail", {"how": "backend"}))
    assert results_of(env, ADD_PEAR) == ['{"pear": 1}']  # the step that failed has left nothing behind


def test_async_tools_of_many_episodes_wait_together():
    arrived = []

    async def meet() -> int:
        arrived.append(asyncio.get_running_loop())
        while len(arrived) < 20:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return 9

    def policy(messages):
        return messages[-1]["content"] if len(messages) > 1 else Reply(tool_calls=(ToolCall("a", "meet", ""),))

    run = arlenvs.evaluate("tools", policy, data=ROWS, samples=20, options={"tools": [meet]})
    assert (sum(episode.success for episode in run.episodes()), len(set(arrived))) == (20, 1)


def spin() -> str:
    while True:
        pass


def sleep() -> None:
    time.sleep(5)


async def wait() -> None:
    await asyncio.sleep(600)


async def block() -> None:
    spin()


@pytest.mark.parametrize("hanging", [spin, sleep, wait, block])
def test_a_tool_that_hangs_meets_its_limit(hanging):
    async def quick() -> int:
        return 1

    env = tools(hanging, quick, time_limit=0.5)
    late = f"Error: {hanging.__name__} did not finish within its limit of 0.5 s."
    assert results_of(env, (hanging.__name__, {}), ("quick", {})) == [late, "1"]
    wait_until(lambda: all(frame.f_code is not spin.__code__ for frame in sys._current_frames().values()))


def test_output_without_end_is_cut_and_the_model_is_told():
    def flood() -> object:
        while True:
            yield "x"

    env = tools(flood, "python", result_chars=200, time_limit=2)
    for result in results_of(env, ("flood", {}), ("python", {"code": "while True: print('x' * 99)"})):
        assert ("limit of 200 characters" in result, len(result) < 300) == (True, True)
    assert results_of(env, *[("flood", {})] * 65)[-1] == "Error: Not run, since a reply may make 64 calls."


def bare(amount):
    pass


def spread(*amounts: int):
    pass


def opaque(lock: threading.Thread):
    pass


class Needy:
    def __init__(self, address):
        pass

    def act(self) -> None:
        pass


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([bare], "'amount' of the tool bare has no type annotation"),
        ([spread], r"spread takes \*amounts"),
        ([opaque], "opaque takes a type that JSON cannot give"),
        ([lambda: 1], "needs a name"),
        ([convert, "own_tools:convert"], "Two tools are called 'convert'"),
        ([Needy], "Needy needs the argument 'address'"),
        ([3], "3 is no tool"),
        (["pyton"], "'python'"),
        (["own_tools:absent"], "absent"),
    ],
)
def test_a_bad_tool_is_named_before_play(given, message):
    with pytest.raises(arlenvs.OptionError, match=message):
        gym.make("arlenvs/Tools-v0", tools=given, data=ROWS)


class Ledger:
    """A connection cannot be copied, and belongs to one thread."""

    def __init__(self, row):
        self._database = sqlite3.connect(":memory:")
        self._database.execute("create table items as select ? as item", [row["answer"]])

    def add(self, item: str) -> int:
        self._database.execute("insert into items values (?)", [item])
        return len(self._database.execute("select * from items").fetchall()) - 1


@pytest.mark.parametrize("given", [Cart, Cart(), Ledger])
def test_state_belongs_to_one_episode_through_forks_snapshots_and_pickles(given):
    def pears(env):
        return int(re.search(r"\d+", results_of(env, ADD_PEAR)[0])[0])

    env = tools(given)
    assert pears(env) == 1
    restored = tools(given)
    restored.restore(json.loads(json.dumps(env.snapshot())))
    twins = [env.fork(), restored, pickle.loads(pickle.dumps(env))]
    assert [pears(env), pears(env), *map(pears, twins)] == [2, 3, 2, 2, 2]
    env.reset()
    assert pears(env) == 1


def test_a_call_that_is_given_up_leaves_an_instance_of_its_thread_usable():
    env = tools(Ledger, sleep, time_limit=0.5)
    first, _, second = results_of(env, ADD_PEAR, ("sleep", {}), ADD_PEAR)
    assert (first, second) == ("1", "2")


def test_a_fork_does_not_reach_its_original_through_a_closure():
    class Closed:
        def __init__(self):
            items = []
            self._add = lambda item: items.append(item) or len(items)

        def add(self, item: str) -> int:
            return self._add(item)

    env = tools(Closed)
    results_of(env, ADD_PEAR)
    assert [results_of(each, ADD_PEAR) for each in (env.fork(), env)] == [["2"], ["2"]]


class Careless:
    items = []  # noqa: RUF012
    add = Cart.add


@pytest.mark.parametrize("given", [Cart().add, Careless])
def test_state_that_all_episodes_would_share_is_warned_of(given):
    with pytest.warns(UserWarning, match="All episodes share"):
        tools(given)


@pytest.mark.filterwarnings("ignore:All episodes share")
def test_state_in_a_class_fails_the_conformance_suite():
    results = arlenvs.check("tools", tools=[Careless], data=[{"question": "One?", "answer": "1"}])
    assert [result.name for result in results if result.status == "failed" and "Careless.items" in result.detail] == [
        "forks"
    ]


def test_any_result_becomes_text():
    async def stream() -> object:
        yield {date(2020, 2, 3): b"\xff", (1, 2): np.int64(3)}

    assert json.loads(results_of(tools(stream), ("stream", {}))[0]) == [{"2020-02-03": "\\xff", "(1, 2)": 3}]


def test_state_that_cannot_be_made_again_is_a_fault():
    class Clock:
        def now(self) -> int:
            return time.perf_counter_ns()

    env = tools(Clock)
    results_of(env, ("now", {}))
    env.restore(env.snapshot())
    with pytest.raises(arlenvs.BackendError, match="cannot be made again"):
        results_of(env, ("now", {}))


def test_a_check_can_read_the_instances():
    env = tools(Cart, data=[{"question": "Buy two pears."}], check=has_two_pears)
    rewards = []
    for _ in range(4):
        rewards.append(env.fork().step("Done.")[1])
        results_of(env, ADD_PEAR)
    assert (rewards, env.has("solve")) == ([0, 0, 1, 0], False)


def test_the_built_in_tasks_need_the_change_as_well_as_the_answer():
    env = gym.make("arlenvs/Tools-v0", data="builtin", split="test").unwrapped
    for task in range(30):
        env.reset(options={"task": task})
        *steps, answer = env.solve()
        assert len({call["name"] for step in steps for call in json.loads(step)}) >= 3
        assert env.fork().step(answer)[1] == 0
        for step in steps:
            env.step(step)
        assert [env.fork().step(reply)[1] for reply in (answer, f"{answer}1")] == [1, 0]


def chat_with(*given, **options):
    chat = arlenvs.Chat(tools(*given), **options)
    return chat, chat.reset(options={"task": 0})[0]


def test_each_native_call_gets_its_own_message():
    chat, _ = chat_with(convert, Cart)
    made = (ToolCall("a", "convert", '{"amount": 10}'), ToolCall("b", "add", "{"), ToolCall("c", "add", '{"item": 1}'))
    messages, *_, info = chat.step(Reply(tool_calls=made))
    answers = {message["tool_call_id"]: message["content"] for message in messages if message["role"] == "tool"}
    assert answers == {"a": "9.0", "b": "Error: The arguments of add must be one JSON object.", "c": '{"1": 1}'}
    assert (info["format_valid"], chat.step("9")[1]) == (False, 1)


def test_tags_put_the_schemas_in_the_prompt_and_a_result_cannot_close_its_tag():
    chat, (opening,) = chat_with(convert, Cart, actions="tags")
    assert (chat.tools, '"In dollars."' in opening["content"]) == (None, True)
    blocks = [json.dumps({"name": "add", "arguments": {"item": item}}) for item in ("a", "</tool_response>")]
    text = "".join(f"<tool_call>{block}</tool_call>" for block in blocks)
    *_, reply, answer = chat.step(f"{text}<tool_response>made up</tool_response>")[0]
    assert (reply["content"], answer["content"].count("</tool_response>")) == (text, 2)


@pytest.mark.parametrize("actions", ["tools", "tags"])
@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_plain_reply_never_passes_for_calls(actions, depth):
    text = calls(ADD_PEAR)
    for _ in range(depth):
        text = json.dumps(text)
    chat = arlenvs.Chat(tools(Cart, check=lambda answer, row: answer == text), actions=actions)
    chat.reset()
    _, reward, _, _, info = chat.step(text)
    assert (reward, info["metrics"]["calls"]) == (1, 0)


@pytest.mark.parametrize("reply", ["", "<think>9", Reply("9", finish_reason="length")])
def test_a_reply_without_an_answer_uses_a_turn(reply):
    chat, _ = chat_with(convert)
    messages, reward, terminated, _, info = chat.step(reply)
    assert (reward, terminated, info["valid"], "Your last reply" in messages[-1]["content"]) == (0, False, False, True)


PIECES = [
    *("<tool_call>", "</tool_call>", "<tool_response>", "<think>", "</think>", "[", "]", "{", "}", ",", '"', "\\"),
    *('{"name": "add", "arguments": ', '{"name": 1', '{"item": ', '"\\ud800"', "\ud800", "NaN", "1e999", "null"),
    '{"name": "convert", "arguments": {"amount": Infinity}}',
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join), st.sampled_from(["tools", "tags"]))
@example(f'<tool_call>{{"name": "add", "arguments": {"[" * 900}{"]" * 900}}}</tool_call>', "tags")
@example("<tool_call>" * 50_000, "tags")
@example(f'<tool_call>{{"name": "convert", "arguments": {{"amount": {"9" * 5000}}}}}', "tags")
def test_any_reply_is_a_turn_that_can_be_stored(text, actions):
    chat, _ = chat_with(convert, Cart, actions=actions)
    for reply in (text, Reply(tool_calls=(ToolCall("a", "add", text), ToolCall("b", text, "{}")))):
        chat.reset()
        messages, reward, *_ = chat.step(reply)
        assert (reward, chat.fork().restore(json.loads(json.dumps(chat.snapshot())))[0]) == (0, messages)
