"""What an agent has of its episode, what is recorded of it, and what becomes of one that goes wrong."""

import asyncio
import inspect
import json
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Literal

import numpy as np
import openai
import psutil
import pytest
from gymnasium.error import ResetNeeded

import arlenvs
from arlenvs import Agent, Reply, Usage
from arlenvs.chat.messages import data_url

import own_agents
from own_agents import asking, user
from scripted_models import MONEY, ROWS, converting
from support import ARLENVS, ENVS, ROOT, cli, completion, is_alive, read_jsonl, sokoban, wait_until, write_jsonl

PROGRAM = [sys.executable, own_agents.__file__]


def waiting(messages):
    return Reply("wait", usage=Usage(len(messages), 1))


def run_of(agent, model=waiting, *, turns=5, limits=None, **more):
    policy = Agent(agent, model, **limits or {})
    return arlenvs.evaluate(
        "sokoban", policy, **{"data": "builtin", "tasks": 1, "options": {"max_turns": turns}} | more
    )


def episode_of(agent, **limits):
    return asyncio.run(arlenvs.run_episode(arlenvs.Chat(sokoban()), Agent(agent, waiting, **limits), 0))


@pytest.mark.parametrize("name", ENVS)
def test_an_agent_wins_each_environment_through_its_typed_functions(name):
    def agent(task):
        client = openai.OpenAI(base_url=task.base_url, api_key=task.api_key)
        while not task.done:
            message = client.chat.completions.create(model="m", messages=[user(task.observation)]).choices[0].message
            for call in message.tool_calls or ():
                tool = next(tool for tool in task.tools if tool.__name__ == call.function.name)
                told.append(tool(**json.loads(call.function.arguments)))
            if not message.tool_calls:
                task.step(message.content.rpartition("</think>")[2])
        told.append(task.info["success"])

    told = []
    options = {"categories": "multi_turn_miss_func"} if name == "bfcl" else {}
    run = arlenvs.evaluate(
        name, Agent(agent, "expert"), data="builtin", tasks=1, chat={"actions": "tools"}, options=options
    )
    (episode,) = run.episodes()
    assert (episode.success, episode.error, told[-1], arlenvs.replay(run)["confirmed"]) == (True, None, True, True)
    assert name in ("tools", "bfcl") or told[-2].endswith("the task is solved. Call no more tools.")


def test_a_task_has_bare_commands_typed_tools_and_no_hidden_state():
    def agent(task):
        (move,) = task.tools
        assert (move.__name__, "direction:" in move.__doc__) == ("move", True)
        assert inspect.signature(move).parameters["direction"].annotation == Literal["up", "down", "left", "right"]
        public = {name for name in dir(task) if not name.startswith("_")}
        assert public == {
            *("instruction", "observation", "info", "done", "step", "astep", "tools", "model", "api_key"),
            *("base_url", "anthropic_base_url", "mcp_url"),
        }
        twin = sokoban(max_turns=2)
        assert (task.observation, task.info) == twin.reset(options={"task": 0})
        assert task.step("up") == twin.step("up")
        task.info["turn"] = 99
        assert ("not solved" in move("left"), task.done, "has ended" in move("left")) == (True, True, True)
        with pytest.raises(ResetNeeded):
            task.step("up")
        return "down"

    episode = asyncio.run(arlenvs.run_episode(arlenvs.Chat(sokoban(max_turns=2)), Agent(agent, waiting), 0))
    assert ([turn.command for turn in episode.turns], episode.stop_reason) == (["up", "left"], "max_turns")


@pytest.mark.parametrize(("returned", "commands"), [("up", ["up"]), (None, []), (3, ["3"]), (True, [])])
def test_an_agent_that_stops_early_leaves_a_void_episode(returned, commands):
    run = run_of(lambda task: returned)
    (episode,) = run.episodes()
    assert ([turn.command for turn in episode.turns], episode.stop_reason, episode.success) == (commands, "void", False)
    assert arlenvs.replay(run)["confirmed"]
    assert "never called its model" in run.summary()["warnings"][0]


def test_an_async_agent_may_block_on_the_gateway_and_on_its_environment():
    async def agent(task):
        answer = openai.OpenAI(base_url=task.base_url, api_key=task.api_key).responses.create(model="m", input="Hi.")
        task.step(answer.output_text)

    assert [turn.command for turn in episode_of(agent).turns] == ["wait"]


def test_every_call_counts_and_exports_hold_the_real_prompts(tmp_path):
    run = run_of("own_agents:delegating", rewards=["length,penalty=1"])
    (episode,) = run.episodes()
    calls = episode.model_calls
    assert [call.turn for call in calls] == [turn for turn in range(5) for _ in range(3)]
    summary = run.summary()["environments"]["arlenvs/Sokoban-v0"]
    assert summary["tokens"] == {"prompt": sum(len(call.messages) for call in calls), "completion": 15}
    assert (summary["model_calls"], [turn.parts["length"] for turn in episode.turns]) == (15, [-3] * 5)
    for form in ("sft", "steps"):
        arlenvs.export(run, tmp_path / f"{form}.jsonl", format=form, allow_test=True)
        rows = read_jsonl(tmp_path / f"{form}.jsonl")
        assert [(row["prompt"], row["turn"]) for row in rows] == [(call.messages, call.turn) for call in calls]
    with pytest.raises(arlenvs.OptionError, match="has no branches"):
        arlenvs.branch(run, "expert")


async def scratchpad(task):
    ask = asking(task)
    text = "\U0001f4dd"
    while not task.done:
        text += task.observation
        await task.astep((await ask(user(text)))["content"])


async def counting_down(task):
    ask = asking(task)
    history = []
    while not task.done:
        history.append(user(task.observation))
        history.append(await ask({"role": "system", "content": f"Turn {task.info['turn']}."}, *history))
        await task.astep("wait")


@pytest.mark.parametrize("agent", [own_agents.appending, own_agents.delegating, scratchpad, counting_down])
def test_a_growing_history_is_stored_once(agent):
    sizes = []
    for turns in (20, 40):
        asked = []
        run = run_of(agent, lambda messages, asked=asked: asked.append(messages) or "wait", turns=turns)
        sizes.append((run.path / "episodes.jsonl").stat().st_size)
        assert sorted(map(str, asked)) == sorted(str(call.messages) for call in next(run.episodes()).model_calls)
    assert sizes[1] < 2.1 * sizes[0]


def test_an_agents_picture_is_stored_once_and_exported_as_an_image(tmp_path):
    url = data_url(np.zeros((2, 2, 3), np.uint8))

    async def agent(task):
        await asking(task)(user([{"type": "image_url", "image_url": {"url": url}}]))

    run = run_of(agent, split="train")
    assert url not in (run.path / "episodes.jsonl").read_text()
    arlenvs.export(run, tmp_path / "sft.jsonl", format="sft")
    (row,) = read_jsonl(tmp_path / "sft.jsonl")
    assert (row["images"], row["prompt"][0]["content"]) == ([url], [{"type": "image"}])


def test_a_run_resumes_only_with_the_same_agent(tmp_path):
    run_of("own_agents:appending", out=tmp_path)
    assert len(list(run_of("own_agents:appending", out=tmp_path, tasks=2).episodes())) == 2
    with pytest.raises(arlenvs.DataError, match="agent was 'own_agents:appending'"):
        run_of("own_agents:forgetful", out=tmp_path, tasks=2)


async def crash(task):
    raise KeyError("action")


async def leave(task):
    sys.exit(3)


async def hang(task):
    await asyncio.sleep(600)


async def spin(task):
    while True:
        pass


async def spin_in_a_subtask(task):
    await asyncio.gather(spin(task))


async def never_stop(task):
    while True:
        with suppress(openai.APIError):
            await asking(task)(user("Again."))


def after_a_call(trouble):
    async def agent(task):
        await task.astep((await asking(task)(user("Hello.")))["content"])
        await trouble(task)

    return agent


@pytest.mark.parametrize(
    ("trouble", "told"),
    [
        (crash, "The agent raised KeyError('action')"),
        (leave, "SystemExit(3)"),
        (hang, "did nothing for 2 s"),
        (spin, "did nothing for 2 s"),
        (spin_in_a_subtask, "did nothing for 2 s"),
        (never_stop, "limit of 3 model calls"),
    ],
)
def test_once_the_model_has_answered_any_trouble_is_a_scored_loss(trouble, told):
    run = run_of(after_a_call(trouble), limits={"idle_seconds": 2, "max_calls": 3})
    (episode,) = run.episodes()
    assert (episode.success, episode.stop_reason, told in episode.error) == (False, "void", True)
    assert (len(episode.turns), len(episode.model_calls)) == (1, 3 if trouble is never_stop else 1)
    assert any("crashed or met a limit" in warning for warning in run.summary()["warnings"])


def test_a_sync_agent_that_loops_is_ended():
    def agent(task):
        openai.OpenAI(base_url=task.base_url, api_key=task.api_key).responses.create(model="m", input="Hi.")
        while True:
            time.sleep(0.01)

    assert "did nothing" in episode_of(agent, idle_seconds=2).error
    wait_until(lambda: all(frame.f_code is not agent.__code__ for frame in sys._current_frames().values()))


def test_before_that_it_is_the_agents_own_error():
    with pytest.raises(KeyError, match="action"):
        run_of(crash)
    for run in (run_of(crash, keep_going=True), run_of(hang, limits={"idle_seconds": 0.2})):
        assert ([episode.stop_reason for episode in run.errors()], list(run.episodes())) == (["error"], [])


def test_a_crash_after_a_win_keeps_the_win():
    async def agent(task):
        await asking(task)(user("Hello."))
        await task.astep("9")
        await crash(task)

    (episode,) = arlenvs.evaluate("tools", Agent(agent, waiting), **MONEY).episodes()
    assert (episode.success, episode.stop_reason, "KeyError" in episode.error) == (True, "done", True)


def test_waiting_for_a_slow_model_or_behind_another_agent_is_not_idleness():
    async def slow(messages):
        await asyncio.sleep(3)
        return "wait"

    started = []

    async def agent(task):
        await asking(task)(user("Hello."))
        started.append(task)
        await (asyncio.sleep(0.3) if task is started[0] else spin(task))

    run = run_of(agent, slow, samples=2, limits={"idle_seconds": 2})
    assert [bool(episode.error) for episode in sorted(run.episodes(), key=lambda each: bool(each.error))] == [
        False,
        True,
    ]


def test_a_broken_environment_is_never_scored_although_the_agent_swallows_it():
    def broken() -> str:
        raise arlenvs.BackendError("The service is down.")

    def agent(task):
        with suppress(Exception):
            task.tools[0]()
        return "9"

    run = arlenvs.evaluate("tools", Agent(agent, waiting), data=ROWS, options={"tools": [broken]})
    assert ([episode.error for episode in run.errors()], list(run.episodes())) == (["The service is down."], [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agent": None}, "either as a function or as a command"),
        ({"agent": "own_agents:absent"}, "has no 'absent'"),
        ({"agent": "own_agents:__doc__"}, "is no agent"),
        ({"agent": None, "command": "KEY=secret no-such-program"}, "no program KEY on PATH"),
        ({"agent": None, "command": "python 'open"}, "every quote"),
        ({"agent": lambda task: (yield)}, "is no agent"),
        ({"agent": crash, "idle_seconds": float("nan")}, "idle_seconds"),
        ({"agent": crash, "max_calls": 0}, "max_calls"),
    ],
)
def test_a_bad_agent_is_named_before_play(arguments, message):
    with pytest.raises(arlenvs.OptionError, match=message):
        Agent(model=waiting, **arguments)


def answering(request):
    reply = converting(request["body"]["messages"])
    made = [{"id": "a", "function": {"name": call.name, "arguments": call.arguments}} for call in reply.tool_calls]
    return completion(reply.text, tool_calls=made)


def command_line(server, folder, *more):
    data = ["--data", write_jsonl(folder / "q.jsonl", ROWS), "-o", "tools=own_tools:convert", "-o", "check=math"]
    return ["eval", "tools", *data, "--model", "m", "--base-url", server.url, "--out", folder / "run", *more]


@pytest.mark.parametrize("more", [[], pytest.param(["--workers", 1], marks=pytest.mark.slow)])
def test_a_program_acts_over_mcp_and_never_has_the_real_key(server, tmp_path, monkeypatch, more):
    server.answer = answering
    monkeypatch.setenv("OPENAI_API_KEY", "the-real-key")
    monkeypatch.setenv("ELSEWHERE", "Bearer the-real-key")
    command = shlex.join([*PROGRAM, "--token", "sesame"])
    done = cli(*command_line(server, tmp_path, "--agent-command", command, *more), cwd=ROOT / "tests")
    (episode,) = arlenvs.Run(tmp_path / "run").episodes()
    assert (episode.success, episode.error, len(episode.model_calls), "model calls" in done.stdout) == (
        True,
        None,
        2,
        True,
    )
    assert "sesame" not in (tmp_path / "run/run.json").read_text()


def test_a_program_that_fails_at_once_shows_its_last_words():
    with pytest.raises(arlenvs.OptionError, match=r"(?s)exit code 1.*No module named 'absent'"):
        run_of(None, limits={"command": [sys.executable, "-c", "import absent"]})


@pytest.mark.parametrize("ending", [pytest.param(None, marks=pytest.mark.slow), signal.SIGINT, signal.SIGKILL])
def test_no_process_of_an_agents_outlives_its_run(server, tmp_path, ending):
    more = [
        "--agent-command",
        shlex.join([*PROGRAM, "hang"]),
        *([] if ending else ["--max-calls", "1", "--idle-seconds", "15"]),
    ]
    with subprocess.Popen([*ARLENVS, *map(str, command_line(server, tmp_path, *more))], cwd=ROOT / "tests") as run:
        wait_until(lambda: "sleep" in (each.name() for each in psutil.Process(run.pid).children(recursive=True)))
        started = psutil.Process(run.pid).children(recursive=True)
        if ending:
            run.send_signal(ending)
    try:
        wait_until(lambda: not any(map(is_alive, started)), 10)
    finally:
        for process in filter(is_alive, started):
            process.kill()
    assert ending or "did nothing" in next(arlenvs.Run(tmp_path / "run").episodes()).error


def test_the_reflexion_example_reflects_and_wins(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")

    class NeedsALesson(arlenvs.Policy):
        def start(self, chat, seed):
            async def play(messages):
                if "You are stuck" in messages[-1]["content"]:
                    return "Stop looking."
                return chat.unwrapped.expert().command if "Stop looking." in messages[0]["content"] else "look"

            return play

    (episode,) = arlenvs.evaluate(
        "alfworld", Agent("reflexion:agent", NeedsALesson()), data="builtin", tasks=1
    ).episodes()
    assert (episode.success, [call.parent for call in episode.model_calls[:6]]) == (True, [None, 0, 1, 2, None, 4])
    assert len((ROOT / "examples/reflexion.py").read_text().splitlines()) <= 40
