"""`arlenvs serve env` and `arlenvs.connect`."""

import asyncio
import gc
import json
import os
import pickle
import resource
import socket
import subprocess
from contextlib import ExitStack

import gymnasium as gym
import httpx
import pytest
from websockets.asyncio.client import connect as connect_async
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import arlenvs

from support import ARLENVS, ENVS, ROOT, cli, serving, sokoban, wait_until

BUILTIN = ("--data", "builtin")


@pytest.fixture(scope="module")
def url():
    with serving("env", "sokoban", *BUILTIN) as address:
        yield address


def socket_url(url):
    return f"ws{url.removeprefix('http')}ws"


def ask(connection, kind, **data):
    connection.send(json.dumps({"type": kind, "data": data}))
    return json.loads(connection.recv(30))["data"]


def sessions(url):
    return int(httpx.get(f"{url}health").headers["x-sessions"])


def without_times(run):
    stored = (episode.to_json() for episode in run.episodes())
    blank = {"policy_seconds": 0, "env_seconds": 0}
    return {e["task_id"]: e | {"turns": [turn | blank for turn in e["turns"]]} for e in stored}


@pytest.mark.parametrize("name", ENVS)
def test_a_remote_run_is_the_local_one(name):
    local = arlenvs.evaluate(name, "expert", data="builtin", tasks=4, rewards="lyapunov")
    with serving("env", name, *BUILTIN, "--split", "test", "--reveal") as url:
        remote = arlenvs.evaluate(url, "expert", tasks=4, rewards="lyapunov")
        here = gym.make(next(iter(local.manifest.environments)), data="builtin", split="test")
        assert arlenvs.connect(url).reset(seed=5) == here.reset(seed=5)
    assert without_times(remote) == without_times(local)
    assert remote.summary() == local.summary()
    assert url.split("/")[2] not in (remote.path / "run.json").read_text()
    assert arlenvs.replay(remote)["confirmed"]


def test_forks_snapshots_pictures_and_reset_options(url):
    remote, local = arlenvs.connect(url), sokoban()
    assert remote.reset(options={"level_seed": 7}) == local.reset(options={"level_seed": 7})
    assert remote.step("up") == local.step("up")
    restored = arlenvs.connect(url)
    restored.restore(json.loads(json.dumps(remote.snapshot())))
    copies = (remote.fork(), restored, pickle.loads(pickle.dumps(remote)), remote)
    for copy, command in zip(copies, ("left", "right", "down", "up"), strict=True):
        twin = local.fork()
        assert copy.step(command) == twin.step(command)
        assert (copy.picture() == twin.picture()).all()
    assert (remote.tasks[7_777], len(remote.tasks)) == (local.tasks[7_777], len(local.tasks))
    with pytest.raises(arlenvs.OptionError, match="no task 'nope'"):
        remote.reset(options={"task": "nope"})
    with pytest.raises(arlenvs.OptionError, match="Unknown reset option"):
        remote.reset(options={"level": 1})


def test_options_must_agree_with_the_servers(url):
    assert "max_turns=50, not 12" in cli("eval", url, "--policy", "random", "--protocol", "compact", code=2).stderr
    assert "split 'train', not 'test'" in cli("eval", url, "--policy", "random", "--split", "test", code=2).stderr
    with serving("env", "sokoban", "--protocol", "compact", "-o", "size=7") as other:
        with pytest.raises(arlenvs.OptionError, match="size=7, not 6"):
            arlenvs.connect(other, size=6)
        summary = arlenvs.evaluate(other, "random", protocol="compact", tasks=1).summary()
    assert list(summary["environments"]["arlenvs/Sokoban-v0"]["departures"]) == ["size"]


def test_nothing_hidden_is_handed_out_without_the_flag():
    with serving("env", "guess:Guess", cwd=ROOT / "examples") as url, connect(socket_url(url)) as connection:
        said = [ask(connection, "reset", task=1), ask(connection, "state")]
        said += [httpx.post(f"{url}{route}", json={"index": 1}).json() for route in ("describe", "guess/task")]
        assert not {38, "38"} & set(_leaves(said[0]) + _leaves(said[2:]) + list(said[1].values()))
        assert all("--reveal" in ask(connection, hook)["message"] for hook in ("solve", "distance", "expert"))
        env = arlenvs.connect(url)
        env.reset(options={"task": 1})
        assert (env.solve(), env.has("solve"), env.step("38")[1]) == (None, False, 1)
        assert "has no expert" in cli("eval", url, "--policy", "expert", code=2).stderr
        assert json.loads(cli("eval", url, "--policy", "random", "--tasks", 2, "--json").stdout)["complete"]


@pytest.mark.parametrize("name", ["webshop", "math", "search"])
def test_the_tags_that_a_server_hands_out_hold_no_answer(name):
    chat, tasks = arlenvs.task_pool(name, options={"data": "builtin"})
    for task in tasks[:50]:
        chat.reset(options={"task": task})
        arguments = {command.partition("[")[2][:-1] or command[7:-1] for command in chat.unwrapped.solve()}
        assert not {tag.lower() for tag in task.tags.values()} & {argument.lower() for argument in arguments}


def _leaves(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return [value] if inner is None else [leaf for item in inner for leaf in _leaves(item)]


def test_a_thousand_sessions_keep_their_own_state():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    everyone, local = asyncio.Barrier(1000), sokoban()

    async def play(url, number):
        async def call(kind, **data):
            await connection.send(json.dumps({"type": kind, "data": data}))
            seen = json.loads(await connection.recv())["data"]["observation"]
            await everyone.wait()
            return seen["text"], seen["info"]

        env = local.fork()
        async with connect_async(socket_url(url), open_timeout=120) as connection:
            assert await call("reset", task=number % 100) == env.reset(options={"task": number % 100})
            for command in (("up", "down", "left", "right", "wait")[number // 100 // 5**turn % 5] for turn in range(2)):
                if "stop_reason" in env.info:
                    await everyone.wait()
                else:
                    assert await call("step", command=command) == env.step(command)[::4]

    async def play_all(url):
        await asyncio.gather(*(play(url, number) for number in range(1000)))

    def with_the_usual_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1000, hard))

    with serving("env", "sokoban", *BUILTIN, preexec_fn=with_the_usual_limit) as url:
        asyncio.run(play_all(url))
        wait_until(lambda: sessions(url) == 0)


def test_limits_on_number_and_idle_time_and_clients_that_vanish():
    with serving("env", "sokoban", *BUILTIN, "--max-sessions", 1, "--idle-seconds", 1) as url:
        with connect(socket_url(url)) as first:
            ask(first, "reset")
            with connect(socket_url(url)) as second:
                assert json.loads(second.recv(30))["data"]["code"] == "CAPACITY_REACHED"
            assert "idle" in json.loads(first.recv(30))["data"]["message"]
        remote, local = arlenvs.connect(url), sokoban()
        assert remote.reset(seed=3) == local.reset(seed=3)
        for command in ("left", "up"):
            wait_until(lambda: sessions(url) == 0)
            assert remote.step(command) == local.step(command)


def test_a_dropped_client_frees_its_session(url):
    env = arlenvs.connect(url)
    env.reset(seed=0)
    with connect(socket_url(url)) as connection:
        ask(connection, "reset")
        assert sessions(url) >= 2
        connection.socket.shutdown(socket.SHUT_RDWR)
    del env
    gc.collect()
    wait_until(lambda: sessions(url) == 0)


def test_an_episode_outlasts_a_restart_but_not_other_rules():
    def start(port, *more):
        command = [*ARLENVS, "serve", "env", "sokoban", *BUILTIN, "--port", port, *more]
        process = running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        running.callback(process.kill)
        return process, process.stdout.readline().split()[-1]

    with ExitStack() as running:
        process, url = start("0")
        remote, local = arlenvs.connect(url), sokoban()
        assert (remote.reset(seed=3), remote.step("left")) == (local.reset(seed=3), local.step("left"))
        process.kill()
        process, _ = start(port := url.split(":")[2].strip("/"))
        assert remote.step("up") == local.step("up")
        process.kill()
        start(port, "-o", "size=7")
        with pytest.raises(arlenvs.FatalBackendError, match="other tasks or rules"):
            remote.step("up")


def test_a_broken_backend_is_a_fault_and_no_score(server):
    server.script((200, {"result": [[]]}), (404, b"gone"))
    with serving("env", "search", *BUILTIN, "-o", f"retriever={server.url}", "--reveal") as url:
        run = arlenvs.evaluate(url, "expert", tasks=2)
    assert (run.summary()["errors"], run.summary()["finished"]) == (2, 0)


def test_bad_messages_are_answered_and_the_session_goes_on(url):
    bad = {
        "INVALID_JSON": ["", "{", "[" * 100_000, b"\xff"],
        "UNKNOWN_TYPE": ["{}", '{"type": []}', '{"type": "snapshot"}'],
        "VALIDATION_ERROR": [
            *("[]", '{"type": "reset", "data": 1}', '{"type": "step", "data": {"command": "up"}}'),
            *(f'{{"type": "reset", "data": {data}}}' for data in ('{"seed": -1}', '{"task": []}', '{"episode_id": 1}')),
            '{"type": "step", "data": {"command": 1}}',
        ],
    }
    with connect(socket_url(url)) as connection:
        for code, messages in bad.items():
            for message in messages:
                connection.send(message)
                assert json.loads(connection.recv(30))["data"]["code"] == code, message[:50]
        ask(connection, "reset")
        assert ask(connection, "step", command="\ud800")["observation"]["info"]["valid"] is False
        with pytest.raises(ConnectionClosed):
            ask(connection, "step", command="x" * (17 << 20))
    assert httpx.post(f"{url}sokoban/num_tasks", json={"split": "train"}).json() == {"num_tasks": 100_000}
    for body in ({"split": "test", "index": 0}, {"index": -1}, {"index": "x"}):
        assert httpx.post(f"{url}sokoban/task", json=body).status_code in (400, 422)


def test_sockets_stand_behind_the_guard(url):
    with pytest.raises(InvalidStatus, match="403"), connect(socket_url(url), origin="http://elsewhere.example"):
        pass
    with serving("env", "sokoban", *BUILTIN, env=os.environ | {"ARLENVS_TOKEN": "long-secret"}) as shown:
        bare = shown.partition("$")[0]
        with pytest.raises(InvalidStatus, match="401"), connect(socket_url(bare)):
            pass
        with connect(socket_url(bare), additional_headers={"authorization": "Bearer long-secret"}) as connection:
            assert ask(connection, "state")["step_count"] == 0
        assert arlenvs.connect(f"{bare}long-secret").reset(seed=0) == sokoban().reset(seed=0)
        with pytest.raises(arlenvs.FatalBackendError, match="token") as refused:
            arlenvs.connect(f"{bare}wrong-secret")
        assert "wrong-secret" not in str(refused.value)
