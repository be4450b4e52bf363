"""SmolLM2-135M-Instruct behind a real vLLM server."""

import json
import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

import arlenvs
from arlenvs.rollout.tokens import token_rows

from support import ARLENVS, ROOT, cli, read_jsonl, serving, unavailable, wait_until

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SERVE = (
    '. "$0/bin/activate"; [ ! -f "$0/vllm-cpu.env" ] || . "$0/vllm-cpu.env"; '
    f"exec vllm serve {MODEL} --host 127.0.0.1 --port $1 --dtype float32 --enforce-eager "
    "--max-model-len 3072 --gpu-memory-utilization 0.15"
)


@pytest.fixture(scope="module")
def model():
    venv = os.environ.get("ARLENVS_VLLM_VENV")
    if not venv or not Path(venv, "bin/vllm").exists():
        unavailable("ARLENVS_VLLM_VENV does not name a venv that has vLLM")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    environment = os.environ | {
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    with subprocess.Popen(["bash", "-c", SERVE, venv, str(port)], env=environment, start_new_session=True) as server:

        def is_up():
            assert server.poll() is None, "vLLM ended"
            with suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port}/health").is_success

        try:
            wait_until(is_up, 900)
            yield ("--model", MODEL, "--base-url", f"http://127.0.0.1:{port}/v1")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def only_env(done):
    (env,) = json.loads(done.stdout)["environments"].values()
    return env


def checked_episodes(folder, *, is_chat=True, **options):
    """Those of a run which replays, and whose recorded prompts are as long as what the server read."""
    from transformers import AutoTokenizer

    spell = AutoTokenizer.from_pretrained(MODEL)
    assert arlenvs.replay(folder, options=options)["confirmed"]
    episodes = list(arlenvs.Run(folder).episodes())
    for episode in episodes:
        for number, turn in enumerate(episode.turns):
            messages = episode.prompt(number)
            if is_chat:
                ids = spell.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
            else:
                ids = spell.encode("".join(message["content"] for message in messages))
            assert turn.reply.usage.prompt_tokens == len(ids)
            assert turn.reply.usage.completion_tokens > 0
    return episodes


def test_a_run_on_the_real_alfworld_games_is_killed_on_workers_and_resumed_in_one_process(model, reference, tmp_path):
    games = reference / "alfworld/games-current.tar.xz"
    log = tmp_path / "episodes.jsonl"
    options = ("--tasks", "6", "-o", "max_turns=2", "--max-tokens", "8", "--concurrency", "2")
    command = ("eval", "alfworld", "--data", games, *options, *model, "--out", tmp_path, "--json")
    with subprocess.Popen([*ARLENVS, *command, "--workers", "2"]) as first:
        try:
            wait_until(lambda: (log.exists() and log.read_bytes().count(b"\n") >= 2) or first.poll() is not None, 600)
        finally:
            first.kill()
    half = log.read_bytes()
    assert 2 <= half.count(b"\n") < 6
    assert only_env(cli(*command))["tokens"]["completion"] > 0
    assert log.read_bytes().startswith(half[: half.rindex(b"\n")])
    assert len({line["task_id"] for line in read_jsonl(log)}) == len(read_jsonl(log)) == 6


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_outgrowing_the_real_context_ends_the_episode(model, tmp_path, api):
    options = ("--tasks", 1, "-c", "history=all", "--api", api, "--max-tokens", 8)
    done = cli("eval", "sokoban", "-o", "size=10", "-o", "boxes=4", *options, *model, "--out", tmp_path, "--json")
    assert only_env(done)["stop_reasons"] == {"context": 1}
    assert only_env(done)["turns"] > 1


def test_alfworld_with_reacts_examples(model, reference, tmp_path):
    react = ("--protocol", "react", "-c", f"template={reference}/alfworld/alfworld_3prompts.json")
    options = ("--data", reference / "alfworld/games-current.tar.xz", "--tasks", 1, "-o", "max_turns=2")
    env = only_env(cli("eval", "alfworld", *react, *options, "--max-tokens", 16, *model, "--out", tmp_path, "--json"))
    assert (env["turns"], env["stop_reasons"]) == (2, {"max_turns": 1})
    (episode,) = checked_episodes(tmp_path, is_chat=False)
    first, second = episode.turns
    answer = "OK." if first.command.startswith("think:") else second.observation
    assert "".join(message["content"] for message in episode.prompt(1)).endswith(f"{first.command}\n{answer}\n>")
    assert not any("\n" in turn.reply.text for turn in episode.turns)


def test_webshop(model, reference, tmp_path):
    options = ("--data", reference / "webshop", "--tasks", 1, "-o", "max_turns=2", "--max-tokens", 16)
    cli("eval", "webshop", *options, *model, "--out", tmp_path)
    (episode,) = checked_episodes(tmp_path)
    assert [episode.info["instruction"] in episode.prompt(turn)[-1]["content"] for turn in (0, 1)] == [True, True]


def test_on_gsm8k_the_server_and_transformers_give_the_same_greedy_episodes(model, reference, tmp_path):
    options = ("--data", reference / "math/gsm8k_test.jsonl.xz", "--tasks", 2, "--max-tokens", 16, "--temperature", 0)
    cli("eval", "math", *options, *model, "--out", tmp_path / "served")
    cli("eval", "math", *options, "--policy", "hf", "--model", MODEL, "--out", tmp_path / "local")
    served, local = (
        {episode.task_id: ([turn.reply.text for turn in episode.turns], episode.score) for episode in episodes}
        for episodes in map(checked_episodes, (tmp_path / "served", tmp_path / "local"))
    )
    assert (served, len(served)) == (local, 2)


def test_nq_through_the_server(model, reference, tmp_path):
    data = reference / "search/nq"
    with serving("retriever", data) as url:
        options = ("--data", data, "-o", f"retriever={url}", "--tasks", 2, "--max-tokens", 8, "-o", "max_turns=2")
        cli("eval", "search", *options, *model, "--out", tmp_path)
        assert len(checked_episodes(tmp_path, retriever=url)) == 2


def test_a_wrong_model_name_stops_the_run(model, tmp_path):
    assert "does not exist" in cli("eval", "sokoban", *model, "--model", "other", "--out", tmp_path, code=2).stderr


def test_vllm_gives_the_ids_and_log_probs_of_an_agents_calls(model, tmp_path):
    from transformers import AutoTokenizer

    options = ("--data", "builtin", "--tasks", "1", "-o", "max_turns=3", "--max-tokens", "6", "--temperature", "0")
    agent = ("--agent", "own_agents:appending", "--tokens")
    cli("eval", "sokoban", *options, *agent, *model, "--out", tmp_path, cwd=ROOT / "tests/agents")
    (episode,) = arlenvs.Run(tmp_path).episodes()
    spell = AutoTokenizer.from_pretrained(MODEL)
    for call in episode.model_calls:
        assert (
            list(call.reply.prompt_ids)
            == spell.apply_chat_template(call.messages, add_generation_prompt=True)["input_ids"]
        )
        assert spell.decode(call.reply.token_ids, skip_special_tokens=True) == call.reply.text
    assert (
        sum(sum(row.mask) for row in token_rows(episode))
        == sum(c.reply.usage.completion_tokens for c in episode.model_calls)
        > 2
    )
