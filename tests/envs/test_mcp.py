"""MCP servers as tools, and our environments as MCP servers. Both ends are the official SDK."""

import asyncio
import json
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import gymnasium as gym
import httpx
import mcp
import psutil
import pytest

import arlenvs
from arlenvs import Reply, ToolCall

from support import ARLENVS, ENVS, ROOT, calls, is_alive, serving, wait_until, write_jsonl

ROWS = [{"question": "How many?", "answer": "1"}]
SERVER = [sys.executable, str(ROOT / "tests/own_tools.py")]
COUNTER = f"mcp:{shlex.join(SERVER)}"
COUNT = ("count", {})
LOOK = ("the.count." + "x" * 70, {})


def servers_below(process):
    def is_server(child):
        with suppress(psutil.NoSuchProcess):
            return is_alive(child) and re.search("own_tools.py|mcp-server", " ".join(child.cmdline()))

    return list(filter(is_server, process.children(recursive=True)))


@pytest.fixture(autouse=True)
def _no_server_is_left():
    yield
    wait_until(lambda: not servers_below(psutil.Process()), 20)


@contextmanager
def tools(*given, **options):
    with gym.make("arlenvs/Tools-v0", tools=list(given), data=ROWS, **options).unwrapped as env:
        env.reset(options={"task": 0})
        yield env


def results_of(env, *made):
    return json.loads(env.step(calls(*made))[0])


def test_real_servers_serve_64_episodes_at_once(tmp_path):
    repository = str(tmp_path / "repository")
    subprocess.run(["git", "init", "--quiet", repository], check=True)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", "-C", repository, *author, "commit", "-q", "--allow-empty", "-m", "The first"], check=True)
    everyone = asyncio.Barrier(64)

    async def policy(messages):
        await everyone.wait()
        if len(messages) > 1:
            converted, log = (message["content"] for message in messages[-2:])
            return f"{json.loads(converted)['target']['datetime'][11:16]} {'The first' in log}"
        times = {"source_timezone": "UTC", "time": messages[0]["content"][:5], "target_timezone": "Asia/Tokyo"}
        made = {"convert_time": times, "git_log": {"repo_path": repository}}
        return Reply(tool_calls=tuple(ToolCall(name, name, json.dumps(each)) for name, each in made.items()))

    rows = [{"question": f"0{n // 60}:{n % 60:02}", "answer": f"{9 + n // 60:02}:{n % 60:02} True"} for n in range(64)]
    options = {"tools": ["mcp:mcp-server-time", f"mcp:mcp-server-git -r {repository}"]}
    run = arlenvs.evaluate("tools", policy, data=rows, options=options, concurrency=64, out=tmp_path / "run")
    assert [episode.success for episode in run.episodes()] == [True] * 64
    assert repository not in (run.path / "run.json").read_text()


def test_an_episode_that_changes_a_server_has_it_to_itself():
    with tools(COUNTER) as env:
        twin = env.fork()
        assert results_of(env, COUNT, COUNT, LOOK) == ["1", "2", "2"]
        assert results_of(twin, LOOK, COUNT) == ["0", "1"]
        with pytest.raises(arlenvs.OptionError, match=r"cannot be forked.*replay_mcp=true"):
            env.fork()
        env.reset()
        assert results_of(env, LOOK) == ["0"]


def test_a_fork_can_repeat_the_calls_on_a_server_of_its_own():
    with tools(COUNTER, replay_mcp=True) as env:
        results_of(env, COUNT)
        twin = env.fork()
        assert [results_of(each, COUNT) for each in (env, env, twin)] == [["2"], ["3"], ["2"]]


def test_a_name_that_providers_refuse_is_mapped_there_and_back():
    with tools(COUNTER) as env:
        chat = arlenvs.Chat(env)
        chat.reset()
        names = [tool["function"]["name"] for tool in chat.tools]
        assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in names)
        messages, *_, info = chat.step(Reply(tool_calls=(ToolCall("a", names[1], "{}"),)))
        assert (messages[-1]["content"], info["command"]) == ("0", calls(LOOK))


def test_a_failing_call_is_told_and_a_dead_server_is_a_fault():
    with tools(COUNTER, time_limit=3, result_chars=100) as env:
        ways = ("hang", "flood", "raise", "\ud800")
        hang, flood, *_ = results_of(env, *(("misbehave", {"how": how}) for how in ways))
        assert ("within its limit of 3 s" in hang, "limit of 100 characters" in flood) == (True, True)
        assert env.fork().step("1")[-1]["metrics"]["failed_calls"] == 3
        assert [env.step(calls(("misbehave", {"how": how})))[-1]["valid"] for how in ("raise", 1)] == [True, False]
        with pytest.raises(arlenvs.BackendError, match="has stopped answering"):
            results_of(env, ("misbehave", {"how": "die"}))
        assert results_of(env, LOOK) == ["0"]


def test_a_server_over_http_is_a_fault_once_it_has_gone(dead_url):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with subprocess.Popen([*SERVER, "--port", str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: any(each.status == "LISTEN" for each in psutil.Process(server.pid).net_connections()))
            with tools(f"mcp:http://127.0.0.1:{port}/mcp?key=secret") as env:
                assert results_of(env, LOOK, COUNT) == ["0", "1"]
                assert "secret" not in json.dumps(env.rule_options())
                server.kill()
                server.wait()
                with pytest.raises(arlenvs.BackendError, match="has stopped answering"):
                    results_of(env, COUNT)
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("no-such-server --flag", "no-such-server did not start: there is no such program"),
        (f"{sys.executable} -c 'exit(\"No licence.\")'", "did not start.*No licence"),
        ("{url}/secret", "at the given address did not start"),
        ("KEY=secret server", "write mcp:env KEY=VALUE"),
        ("server 'open", "every quote is closed"),
    ],
)
def test_a_server_that_does_not_start_is_named_before_play(target, message, dead_url):
    with pytest.raises((arlenvs.OptionError, arlenvs.BackendError), match=message) as raised:
        gym.make("arlenvs/Tools-v0", tools=f"mcp:{target.format(url=dead_url)}", data=ROWS)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_server_outlives_a_run_that_is_stopped(tmp_path, server, ending):
    hang = {"id": "a", "type": "function", "function": {"name": "misbehave", "arguments": '{"how": "hang"}'}}
    server.script((200, {"choices": [{"message": {"tool_calls": [hang]}, "finish_reason": "tool_calls"}]}))
    data = write_jsonl(tmp_path / "q.jsonl", ROWS)
    arguments = ["--data", data, "-o", f"tools={COUNTER}", "--model", "m", "--base-url", server.url, "--samples", "2"]
    with subprocess.Popen([*ARLENVS, "eval", "tools", *arguments], cwd=tmp_path) as run:
        wait_until(lambda: len(servers_below(psutil.Process(run.pid))) == 4)  # each has its keeper
        started = servers_below(psutil.Process(run.pid))
        run.send_signal(ending)
    try:
        wait_until(lambda: not any(map(is_alive, started)), 20)
    finally:
        for process in filter(is_alive, started):
            process.kill()


async def ask(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


@pytest.mark.parametrize("name", ENVS)
def test_the_official_client_wins_a_task_of_each_environment(name):
    local = arlenvs.task_pool(name, options={"data": "builtin", "split": "train"}).chat.unwrapped
    local.reset(options={"task": 1})

    async def win(url):
        async with mcp.Client(url) as client:
            assert "solve" not in [tool.name for tool in (await client.list_tools()).tools]
            begun = await ask(client, "reset", task=local.task.id)
            assert local.info["instruction"] in begun["prompt"]
            return [await ask(client, "step", episode=begun["episode"], command=each) for each in local.solve()]

    with serving("env", name, "--data", "builtin", "--split", "train", "--mcp") as url:
        *earlier, last = asyncio.run(win(url))
    assert (any(step["done"] for step in earlier), last["done"], last["info"]["success"]) == (False, True, True)


def test_a_served_environment_has_typed_tools_and_names_a_clients_mistakes(tmp_path):
    async def play(url):
        async with mcp.Client(url) as client:
            first, second = [(await ask(client, "reset", seed=0))["episode"] for _ in range(2)]
            added = [
                (await ask(client, "add", episode=each, item="pear"))["observation"] for each in (first, first, second)
            ]
            assert [json.loads(json.loads(each)[0])["pear"] for each in added] == [1, 2, 1]
            (answer,) = (await ask(client, "solve", episode=first))["commands"]
            assert (await ask(client, "step", episode=first, command=answer))["reward"] == 1
            await ask(client, "reset")
            for tool, arguments, message in [
                ("step", {"episode": first, "command": "1"}, "Call reset"),
                ("step", {"episode": second, "command": 1}, "is a string"),
                ("rest", {}, "'reset'"),
                ("reset", {"seed": -1}, "whole number"),
                ("reset", {}, "holds its 2 episodes"),
            ]:
                result = await client.call_tool(tool, arguments)
                assert (result.is_error, message in result.content[0].text) == (True, True), result.content

    arguments = ("--data", write_jsonl(tmp_path / "q.jsonl", ROWS), "-o", "tools=own_tools:Cart", "--max-sessions", 2)
    with serving("env", "tools", *arguments, "--mcp", "--reveal", cwd=ROOT / "tests") as url:
        asyncio.run(play(url))
        assert httpx.post(url, json={}, headers={"origin": "http://elsewhere.invalid"}).status_code == 403
