"""BFCL beside the original: its recorded verdicts, and its own loop and checkers on the same replies."""

import json
import random
import shutil

import gymnasium as gym
import pytest
from benchmarks.tools import original_bfcl

import arlenvs
from arlenvs import Reply, ToolCall
from arlenvs.datasets.catalogue import locate

from support import calls, cli, read_jsonl, unavailable, wins

UNPASSABLE = {"live_simple_106-63-0", "live_simple_112-68-0", "live_multiple_862-181-3", "live_multiple_964-207-0"}


@pytest.fixture(scope="module")
def wheel():
    try:
        return next(locate("bfcl", "official")[0].glob("*.whl"))
    except arlenvs.DataError as error:
        unavailable(str(error))


@pytest.fixture
def env(wheel):
    return gym.make("arlenvs/BFCL-v0", data=wheel, split="all").unwrapped


def results_of(env, *made):
    return json.loads(env.step(calls(*made))[0])


def test_every_single_turn_recording_has_the_same_verdict(env, reference):
    rows = read_jsonl(reference / "tools/bfcl-single.jsonl.xz")
    assert len(rows) > 20_000
    for row in rows:
        env.reset(options={"task": row["id"]})
        _, reward, terminated, _, info = env.step(json.dumps(row["calls"][0]))
        assert (terminated, reward, info["error_type"]) == (True, row["valid"], row["error_type"]), row


@pytest.mark.parametrize("every", [20, pytest.param(1, marks=pytest.mark.slow)])
def test_multi_turn_recordings_have_the_same_results_and_verdict(env, reference, every):
    rows = read_jsonl(reference / "tools/bfcl-multi.jsonl.xz")
    assert len(rows) > 6000
    for row in rows[::every]:
        env.reset(options={"task": row["id"]})
        for turn, recorded in zip(row["calls"], row["results"], strict=False):
            replies = [[call] for call in turn] if row["variant"].startswith("steps_") else filter(None, [turn])
            results = []
            for reply in replies:
                if "stop_reason" not in env.info:
                    results += json.loads(env.step(json.dumps(reply))[0])
            assert results == recorded, (row["id"], row["variant"])
            if "stop_reason" not in env.info:
                env.step("Done.")
        assert (env.info["success"], env.info["error_type"]) == (row["valid"], row["error_type"]), row["id"]


def test_the_solver_wins_all_but_the_four_tasks_that_nothing_passes(env):
    lost = set()
    for task in env.tasks:
        env.reset(options={"task": task.id})
        if not wins(env, env.solve() or ["No."]):
            lost.add(task.id)
    assert (len(env.tasks), lost) == (4291, UNPASSABLE)


def test_strict_waiting_leaves_every_published_answer_a_win(wheel):
    categories = "multi_turn_miss_func,multi_turn_miss_param"
    env = gym.make("arlenvs/BFCL-v0", data=wheel, split="all", categories=categories, strict_waiting=True).unwrapped
    for task in env.tasks:
        env.reset(options={"task": task.id})
        assert env.solve(), task.id


def test_a_part_of_the_benchmark_weighs_its_categories_as_the_whole_does(wheel):
    run = arlenvs.evaluate("bfcl", "expert", data=wheel, tasks=20, options={"categories": "live_simple,live_multiple"})
    assert run.summary()["environments"]["arlenvs/BFCL-v0"]["leaderboard"]["live"] == pytest.approx(1311 / 1351)


def spoilt(reply, rng):
    """A reply as a model may get it wrong, or merely spell it in another way."""
    if reply.tool_calls:
        first, *rest = reply.tool_calls
        arguments = json.loads(first.arguments)
        other = rng.choice(["{", "", "[]", json.dumps(first.arguments), json.dumps(arguments | {"extra": 1})])
        changed = [
            (ToolCall("x", first.name, other), *rest),
            (ToolCall("x", first.name, json.dumps(dict.fromkeys(arguments, 1))), *rest),
            (ToolCall("x", "no_such", first.arguments), *rest),
            (*rest, first),
            (),
        ]
        return Reply("So.", tool_calls=rng.choice(changed))
    text = reply.text
    spellings = [
        *(f"```\n{text}\n```", f"```python\n{text}\n```", text[1:-1], text[:-1], f"Here: {text}", "[]", ""),
        *(text.replace("'", '"'), text.replace("True", "true"), text.replace("=1", "=0 + 1"), text.upper()),
        *(text.replace("=[", "=(").replace("])", ",))"), text.replace("'", "", 2), text.replace("(", "(1, ", 1)),
    ]
    return Reply(rng.choice(spellings))


def as_message(reply):
    written = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in reply.tool_calls
    ]
    return {"role": "assistant", "content": reply.text, "tool_calls": written or None}


def is_mended_in_history(reply):
    """Servers refuse a history with an empty reply or with arguments that are no object. The original sends it."""
    is_empty = not (reply.text or reply.tool_calls)
    return is_empty or any(not call.arguments.startswith(('{"', "{}")) for call in reply.tool_calls)


def comparable(request):
    """The original sends a server's own message back, with its empty fields."""
    messages = [{key: value for key, value in each.items() if value is not None} for each in request["messages"]]
    return messages, request.get("tools") or None


@pytest.mark.parametrize("actions", ["tools", "tags"])
@pytest.mark.parametrize("count", [150, pytest.param(1200, marks=pytest.mark.slow)])
def test_the_original_sends_the_same_requests_and_gives_the_same_verdicts(env, actions, count):
    rng = random.Random(count)
    chat = arlenvs.Chat(env, protocol="bfcl", actions=actions)
    played = []
    for task in rng.sample(list(env.tasks), count):
        messages, info = chat.reset(options={"task": task.id})
        replies = []
        requests = []
        while "stop_reason" not in info:
            requests.append({"messages": messages, "tools": chat.tools})
            advice = env.expert()
            reply = chat.prompt.write(arlenvs.Advice(advice.command if advice else "No.", ""), info["turn"])
            replies.append(spoilt(reply, rng) if rng.random() < 0.5 / len(task.data.turns) else reply)
            messages, *_, info = chat.step(replies[-1])
        played.append((task.id, replies, requests, info["success"]))
    asked = [
        {"id": task_id, "native": actions == "tools", "replies": list(map(as_message, replies))}
        for task_id, replies, *_ in played
    ]
    for (task_id, replies, requests, success), theirs in zip(played, original_bfcl(episodes=asked), strict=True):
        assert success == theirs["valid"], (task_id, replies)
        for reply, ours, original in zip(replies, requests, theirs["requests"], strict=True):
            assert comparable(ours) == comparable(original), task_id
            if is_mended_in_history(reply):
                break
    assert 0.3 < sum(success for *_, success in played) / count < 0.9


def test_nothing_in_a_changed_wheel_is_run(wheel, tmp_path):
    copy = tmp_path / wheel.name
    content = bytearray(wheel.read_bytes())
    content[len(content) // 2] ^= 1
    copy.write_bytes(content)
    for data in (copy, tmp_path):
        with pytest.raises(arlenvs.DataError, match="its checksum is not the pinned one"):
            gym.make("arlenvs/BFCL-v0", data=data)
    shutil.copyfile(wheel, copy)
    assert len(gym.make("arlenvs/BFCL-v0", data=tmp_path, split="test").unwrapped.tasks) == 542


def test_a_wheel_that_pip_cannot_get_is_named_with_the_way_to_supply_it(monkeypatch, tmp_path):
    monkeypatch.setenv("ARLENVS_HOME", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(arlenvs.DataError, match=r"(?s)pip said: .*pip download --no-deps bfcl-eval==2026\.3\.23"):
        gym.make("arlenvs/BFCL-v0", data="official")


def first_with(env, backend, category="multi_turn_base"):
    return next(task.id for task in env.tasks if task.tags["category"] == category and backend in task.data.backends)


def test_no_text_of_a_model_is_run(env, tmp_path):
    code = f"__import__('pathlib').Path({str(tmp_path / 'ran')!r}).touch()"
    chat = arlenvs.Chat(env, actions="tags")
    for text in (f"[cd(folder={code})]", f"[cd(folder={code} + 1)]", f"[{code}]", f"[cd(folder=lambda: {code})]"):
        chat.reset(options={"task": "multi_turn_base_0"})
        chat.step(text)
    env.reset(options={"task": "multi_turn_base_0"})
    (result,) = results_of(env, (f"pwd() or {code} or pwd", {}))
    assert "is not defined" in result
    assert not list(tmp_path.iterdir())


def test_a_mention_reaches_no_other_episode_or_fork(env):
    task = next(task.id for task in env.tasks if task.data.config.get("TwitterAPI", {}).get("authenticated"))

    def post(env):
        return json.loads(results_of(env, ("post_tweet", {"content": "Rome (Italy)"}))[0])

    env.reset(options={"task": task})
    tweet = post(env)
    assert (tweet["content"], tweet["mentions"]) == ("Rome (Italy)", [])
    twin = env.fork()
    look = ("get_tweet", {"tweet_id": tweet["id"]})
    results_of(env, ("mention", {"tweet_id": tweet["id"], "mentioned_usernames": ["@ada"]}))
    assert ["@ada" in results_of(each, look)[0] for each in (env, twin)] == [True, False]
    env.reset(options={"task": task})
    assert post(env) == tweet


def test_padded_records_and_precision_stay_in_their_episode(env):
    import mpmath

    task = first_with(env, "TravelAPI", "multi_turn_long_context")
    seen = []
    for _ in range(2):
        env.reset(options={"task": task})
        seen.append([env.step(command)[0] for command in env.solve()])
    assert seen[0] == seen[1]
    precision = mpmath.mp.dps
    env.reset(options={"task": first_with(env, "MathAPI")})
    (result,) = results_of(env, ("logarithm", {"value": 2, "base": 3, "precision": 40}))
    assert ("0.630929753571457437099527114342760854299" in result, mpmath.mp.dps) == (True, precision)


def test_a_result_that_would_take_minutes_is_refused(env):
    env.reset(options={"task": first_with(env, "MathAPI")})
    huge = [
        ("power", {"base": 9, "exponent": 10**10}),
        ("round_number", {"number": 1, "decimal_places": -(10**10)}),
        ("square_root", {"number": 2, "precision": 10**10}),
    ]
    assert results_of(env, *huge) == ["Error during execution: the result would be too large."] * 3


def test_no_scenario_is_in_two_splits(wheel):
    for pool, sizes in ((False, [3305, 444, 542]), (True, [1823, 156, 372])):
        splits = [
            gym.make("arlenvs/BFCL-v0", data=wheel, split=split, pool=pool).unwrapped.tasks
            for split in ("train", "validation", "test")
        ]
        assert list(map(len, splits)) == sizes
        trained = {name for task in splits[0] for name in task.data.needed}
        if pool:
            assert all(trained.issuperset(task.data.needed) for task in splits[1])
            assert not any(trained.issuperset(task.data.needed) for task in splits[2])
        else:
            assert all(trained.isdisjoint(task.data.needed) for task in (*splits[1], *splits[2]))
            scenarios = [{task.tags["cluster"] for task in tasks} for tasks in splits]
            assert len(set.union(*scenarios)) == sum(map(len, scenarios))


@pytest.mark.slow
def test_the_report_adds_up_as_the_leaderboard_does(wheel, tmp_path):
    done = cli("eval", "bfcl", "--protocol", "bfcl", "--policy", "expert", "--out", tmp_path)
    board = arlenvs.Run(tmp_path).summary()["environments"]["arlenvs/BFCL-v0"]["leaderboard"]
    live = 1 - len(UNPASSABLE) / (258 + 1053 + 16 + 24)
    non_live = (1 / 3 + 3) / 4  # Java and JavaScript are two thirds of `simple`
    assert [board[part] for part in ("non_live", "live", "irrelevance", "multi_turn", "overall")] == pytest.approx(
        [non_live, live, 1, 1, 0.1 * (non_live + live + 1) + 0.3]
    )
    assert board["overall"] + sum(board["not_run"].values()) == pytest.approx(1 - 0.1 * (1 - live))
    assert board["incomplete"] == []
    assert "does not run these parts" in done.stdout
    assert "does not compare" not in done.stdout
