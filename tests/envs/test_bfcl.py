"""BFCL's rules on the built-in tasks: turns, waiting, the prompted form and the pool."""

import json

import gymnasium as gym
import pytest
from hypothesis import example, given, settings, strategies as st

import arlenvs
from arlenvs import Reply, ToolCall

from support import calls, cli, play, wins


def bfcl(task=None, **options):
    env = gym.make("arlenvs/BFCL-v0", data="builtin", split="all", **options).unwrapped
    if task:
        env.reset(options={"task": task})
    return env


def names(tools):
    return [tool.get("function", tool)["name"] for tool in tools]


@pytest.mark.parametrize("actions", ["tools", "tags"])
@pytest.mark.parametrize("options", [{}, {"strict_waiting": True}, {"pool": True}])
def test_the_expert_wins_in_both_forms(options, actions):
    run = arlenvs.evaluate("bfcl", "expert", data="builtin", options=options, chat={"actions": actions})
    episodes = list(run.episodes())
    assert len(episodes) > 50
    assert all(episode.success and all(turn.format_valid for turn in episode.turns) for episode in episodes)


def test_a_single_turn_task_ends_at_its_first_reply():
    env = bfcl("simple_python_1")
    (right,) = json.loads(env.solve()[0])
    city = right["arguments"]["city"]
    for made, error in [
        ([("weather.sunrise", {"city": f" {city.upper()}."})], None),
        ([("weather_sunrise", {"city": city})], "simple_function_checker:wrong_func_name"),
        ([("weather.sunrise", {"city": [city]})], "type_error:simple"),
        ([("weather.sunrise", {"city": "Atlantis"})], "value_error:string"),
        ([("weather.sunrise", {"city": city})] * 2, "simple_function_checker:wrong_count"),
        ([], "simple_function_checker:wrong_count"),
    ]:
        _, reward, terminated, _, info = env.fork().step(calls(*made))
        assert (reward, terminated, info["error_type"]) == (error is None, True, error)


def test_a_multi_turn_task_plays_on_after_a_wrong_turn():
    env = bfcl("multi_turn_base_0")
    plan = env.solve()
    env.step("I will not.")
    assert (env.solve(), env.distance(), "stop_reason" in env.info) == (None, float("inf"), False)
    assert not wins(env, plan[2:])
    assert env.info["error_type"] == "multi_turn:empty_turn_model_response"


def test_the_twenty_first_calling_reply_ends_the_episode():
    env = bfcl("multi_turn_base_0")
    ended = [env.step(calls(("count_bags", {"food": "rice"})))[2] for _ in range(21)]
    assert (ended, env.info["error_type"]) == ([False] * 20 + [True], "multi_turn:force_terminated")


@pytest.mark.parametrize("category", ["miss_param", "miss_func"])
def test_strict_waiting_closes_the_loophole_of_acting_early(category):
    plan = bfcl(f"multi_turn_{category}_0").solve()
    waits = next(at for at, command in enumerate(plan) if "cannot do that yet" in command)
    harmless = calls(("count_bags", {"food": "salt"}))
    early = [*plan[:waits], plan[waits + 1], "Done.", harmless, *plan[waits + 2 :]]
    assert wins(bfcl(f"multi_turn_{category}_0"), early)
    assert not wins(bfcl(f"multi_turn_{category}_0", strict_waiting=True), early)
    assert wins(bfcl(f"multi_turn_{category}_0", strict_waiting=True), [*plan[:waits], harmless, *plan[waits:]])


def test_a_function_that_was_held_back_is_offered_from_its_turn_on():
    episode = play(bfcl(), "expert", "multi_turn_miss_func_0")
    offered = ["add_to_shopping_list" in names(turn.tools) for turn in episode.turns]
    assert offered == [False] * 5 + [True] * 2
    stored = episode.to_json()
    assert ["tools" in turn for turn in stored["turns"]] == [False] * 5 + [True, False]
    assert arlenvs.Episode.from_json(json.loads(json.dumps(stored))).turns == episode.turns


def test_dots_are_mapped_for_providers_and_back():
    chat = arlenvs.Chat(bfcl())
    chat.reset(options={"task": "simple_python_1"})
    assert names(chat.tools) == ["weather_sunrise"]
    arguments = json.dumps(json.loads(chat.unwrapped.solve()[0])[0]["arguments"])
    *_, info = chat.step(Reply(tool_calls=(ToolCall("a", "weather_sunrise", arguments),)))
    assert (info["success"], json.loads(info["command"])[0]["name"]) == (True, "weather.sunrise")


def test_an_unknown_category_is_named():
    with pytest.raises(arlenvs.OptionError, match=r"category 'paralel'.*'parallel'"):
        bfcl(categories="paralel")


def test_a_partial_run_says_that_it_does_not_compare(tmp_path):
    arguments = ("--data", "builtin", "-o", "categories=parallel,irrelevance", "--policy", "expert", "--out", tmp_path)
    assert "leaderboard" not in cli("eval", "bfcl", *arguments).stdout
    assert "does not compare" in cli("report", tmp_path, "--full").stdout
    board = arlenvs.Run(tmp_path).summary()["environments"]["arlenvs/BFCL-v0"]["leaderboard"]
    assert (board["non_live"], board["irrelevance"], board["multi_turn"]) == (0.25, 0.5, 0)


def command_of(text):
    chat = arlenvs.Chat(bfcl(), actions="tags")
    chat.reset(options={"task": "multi_turn_base_0"})
    return chat.step(text)[-1]["command"]


@pytest.mark.parametrize(
    ("text", "made"),
    [
        ("[a.b(x=1), c()]", [("a.b", {"x": 1}), ("c", {})]),
        ("```\nf(x='y')\n```", [("f", {"x": "y"})]),
        ("[f(1, x=name, y=-2, z=2 ** 3 / 4)]", [("f", {"x": "name", "y": -2, "z": 2.0})]),
        ("<think>[g()]</think>[f()]", [("f", {})]),
        ('<tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>', [("f", {"x": 1})]),
    ],
)
def test_the_prompted_form_is_a_python_list(text, made):
    assert command_of(text) == calls(*made)


@pytest.mark.parametrize("text", ["[f(x=9 ** 9 ** 9)]", "[f(x='a' * 10 ** 9)]", "[f(x=len('a') + 1)]", "[f(), 1]"])
def test_what_cannot_be_worked_out_safely_is_no_call(text):
    assert command_of(text) == text


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from(["food", "count", "other"]), VALUES))
def test_a_call_in_the_prompted_form_is_read_as_it_was_written(arguments):
    listed = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    (read,) = json.loads(command_of(f"[add_bags({listed})]"))
    assert (read["name"], json.dumps(read["arguments"])) == ("add_bags", json.dumps(arguments))


PIECES = [
    *("[", "]", "(", ")", "{", "}", ",", ":", "=", ".", "*", "**", "%", "-", "'", '"', "\n", "`", "\x00", "\ud800"),
    *("add_bags(", "count_bags(food=", "search_tools(query=", "food=", "count=", "9", "1e999", "1j", "b'x'", "..."),
    *("None", "lambda:", "f'{x}'", "{}", "()", ")]", "<tool_call>", '[{"name":"add_bags","arguments":', "}]"),
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.sampled_from([{}, {"pool": True}]))
@example("[" * 100_000, {})
@example(f"[f(x={'-' * 100_000}1)]", {})
@example(f"[add_bags(food='a', count={'9' * 5000})]", {})
@example("[add_bags(**{'food': 1e999}), count_bags(food={1, 2}), count_bags(food={(1,): b'x'})]", {})
def test_any_reply_is_a_turn_that_can_be_stored(text, options):
    chat = arlenvs.Chat(bfcl(**options), actions="tags")
    for task in ["parallel_0"] if options else ["parallel_0", "multi_turn_base_0"]:
        chat.reset(options={"task": task})
        messages, reward, *_ = chat.step(text)
        twin = arlenvs.Chat(bfcl(**options), actions="tags")
        assert (reward, twin.restore(json.loads(json.dumps(chat.snapshot())))[0]) == (0, messages)


def test_a_pool_offers_only_what_a_search_has_found():
    env = bfcl("simple_python_1", pool=True)
    search, right = env.solve()
    assert names(env.info["tools"]) == ["search_tools"]
    assert "takes a query" in env.step(calls(("search_tools", "oops")))[0]
    observation, _, terminated, _, info = env.step(right)
    assert ("search_tools" in observation, terminated, info["valid"]) == (True, False, False)
    *_, terminated, _, info = env.step(json.dumps([*json.loads(search), *json.loads(right)]))
    assert (terminated, info["valid"]) == (False, False)  # it had not seen what it called
    assert names(info["tools"])[:2] == ["search_tools", "weather.sunrise"]
    assert wins(env, [right])


def test_a_pool_reports_the_choice_and_the_call_apart():
    for split, kind in (("validation", "seen"), ("test", "unseen")):
        env = gym.make("arlenvs/BFCL-v0", data="builtin", split=split, pool=True, categories="simple_python").unwrapped
        env.reset(options={"task": 0})
        search, right = env.solve()
        env.step(search)
        env.step(calls(("search_tools", {"query": "a city or a room"})))
        needed = json.loads(right)[0]["name"]
        other = next(name for name in names(env.info["tools"])[1:] if name != needed)
        outcomes = [env.fork().step(command)[-1] for command in (right, calls((needed, {})), calls((other, {})))]
        shares = [[info["metrics"].get(f"{part}_{kind}") for part in ("found", "choice", "call")] for info in outcomes]
        assert shares == [[1, 1, 1], [1, 1, 0], [1, 0, None]]
        assert ([info["success"] for info in outcomes], env.task.tags["tools"]) == ([True, False, False], kind)
