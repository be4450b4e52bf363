"""The real `vf-eval`, with a local stand-in for the model."""

import json
import os
import subprocess

import pytest

from support import expert_replies


def streamed(text):
    deltas = [({"role": "assistant", "content": text}, None), ({}, "stop")]
    head = {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": "m"}
    chunks = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": end}]} for delta, end in deltas]
    body = "".join(f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]"))
    return 200, body.encode(), {"content-type": "text/event-stream"}


def evaluate(server, folder, name, *more):
    command = ["vf-eval", "arlenvs_verifiers", "--no-push", "--no-rich", "--model", "m", "-n", "1", "-r", "1"]
    command += ["--client.base-url", f"{server.url}/v1", "--client.api-key-var", "KEY", "--env.taskset.env", name]
    command += ["--env.taskset.data", "builtin", *more]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"KEY": "none"}, capture_output=True, text=True, timeout=600
    )
    episodes = [json.loads(line) for file in folder.rglob("traces.jsonl") for line in file.read_text().splitlines()]
    return episodes, done.stdout + done.stderr


def scripted(server, name):
    prompt, replies = expert_replies(name, history="all")
    server.answer = lambda request: streamed(
        replies[sum(message["role"] == "assistant" for message in request["body"]["messages"])].text
    )
    return prompt, replies


# Each start of vf-eval is slow. These have a plain command, a service, tools that arrive late, and a workspace.
@pytest.mark.parametrize("name", ["sokoban", "search", "bfcl", "code"])
def test_an_episode_is_won(name, server, tmp_path):
    prompt, replies = scripted(server, name)
    episodes, said = evaluate(server, tmp_path, name, "--env.taskset.rewards", "outcome")
    assert [episode["ok"] for episode in episodes] == [True], said
    (trace,) = episodes[0]["traces"]
    assert (trace["rewards"]["return"]["score"], trace["metrics"]["success"]) == (10, 1)
    assert (server.requests[0]["body"]["messages"][-1]["content"], len(server.requests)) == (prompt, len(replies))
    assert "Protocol: default" in said
    assert "Rewards: outcome." in said


def test_a_dead_retriever_is_an_error_and_no_reward(server, dead_url, tmp_path):
    scripted(server, "search")
    (episode,), _ = evaluate(server, tmp_path, "search", "--env.taskset.options", json.dumps({"retriever": dead_url}))
    assert (episode["ok"], [trace for trace in episode["traces"] if trace.get("rewards")]) == (False, [])
    assert "did not answer" in episode["errors"][0]["message"]
