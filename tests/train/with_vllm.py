"""The real vLLM engine. `test_vllm.py` runs this file in a venv that has it."""

import asyncio
import inspect
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from vllm.distributed.weight_transfer.base import VLLMWeightSyncClient
from vllm.distributed.weight_transfer.factory import WeightTransferTrainerFactory
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder

import arlenvs
from arlenvs.rollout.tokens import Request, Sampler, TokenPolicy, TokenRow
from arlenvs.rollout.tokens.hf import TransformersSampler, load_model
from arlenvs_train import train
from arlenvs_train.algorithms import Likelihood, weights
from arlenvs_train.batch import batch_of
from arlenvs_train.cluster.ranks import Rank, Shard
from arlenvs_train.cluster.vllm_server import VllmServer, engine_arguments
from arlenvs_train.cluster.weight_transfer import CastSource, channel
from arlenvs_train.config.recipe import Recipe
from arlenvs_train.learner.local import TorchLearner
from arlenvs_train.learner.log_probs import sampled_mask
from arlenvs_train.learner.models import load_tokenizer
from arlenvs_train.loop import learn

from ray_cluster import two_nodes
from support import ROOT, is_alive, wait_until
from trainer_support import EVERYTHING, TRAIN, actors, command, has_logged, random_rows, saved, steps_of

GPUS = torch.cuda.device_count()


@contextmanager
def serving(recipe):
    """Gives the server and a way to await its methods, all on one event loop."""

    async def start():
        return VllmServer(recipe)

    with asyncio.Runner() as runner:
        server = runner.run(start())
        try:
            yield server, runner.run
        finally:
            server._engine.shutdown()


async def sampled_rows(server, requests):
    results = await asyncio.gather(*map(server.sample, requests))
    return [
        TokenRow(asked.prompt_ids + ids, (0,) * len(asked.prompt_ids) + (1,) * len(ids), logprobs, versions)
        for asked, (ids, logprobs, versions, _) in zip(requests, results, strict=True)
    ]


def gap(learner, rows):
    theirs = torch.tensor([logprob for row in rows for logprob in row.logprobs])
    return float((learner.score(rows).log_prob[sampled_mask(rows)] - theirs).abs().max())


@pytest.mark.skipif(GPUS, reason="it compares in float32 on the CPU")
@pytest.mark.parametrize("lora", [False, True])
def test_log_probs_follow_the_learner_only_after_an_update(small, tmp_path, lora):
    recipe = Recipe.parse(small | {"sampler": "vllm", "lora": lora, "temperature": 0.8, "branching": True})
    # The prompts are long enough to be in the prefix cache, which must go with the old weights.
    requests = [Request(tuple(3 + n % 7 for n in range(300)), 6, seed, temperature=0.8) for seed in range(8)]
    Rank(False, 0, 1, tmp_path / "meeting")  # it makes the process group
    learner, lessons = Shard(recipe, temperature=0.8), random_rows(0)
    try:
        with serving(recipe) as (server, wait):
            assert gap(learner, wait(sampled_rows(server, requests))) < 1e-3
            check_entropy_is_that_of_transformers(wait(server.sample(requests[0])), requests[0], recipe)
            for version in (1, 2):
                learner.update(lessons, Likelihood(weights(sampled_mask(lessons), "token-mean")), 1e-2)
                assert gap(learner, wait(sampled_rows(server, requests))) > 1e-2
                learner.write_weights(tmp_path / f"weights-{version}")
                wait(server.update(tmp_path / f"weights-{version}", version))
                rows = wait(sampled_rows(server, requests))
                assert gap(learner, rows) < 1e-3
                assert {found for row in rows for found in row.policy_versions} == {version}
            crowd = [Request(tuple(3 + (n * seed + n // 9) % 7 for n in range(301)), 1, seed) for seed in range(64)]
            assert len(wait(sampled_rows(server, crowd))) == 64  # more than one pass of the engine holds
            wait(check_a_reply_spans_an_update(server, tmp_path / "weights-2"))
    finally:
        torch.distributed.destroy_process_group()


def check_entropy_is_that_of_transformers(sampled, request, recipe):
    sampler = TransformersSampler(load_model(recipe.model), load_tokenizer(recipe), entropies=True)
    assert len(sampled.entropies) == len(sampled.token_ids)
    assert sampled.entropies[0] == pytest.approx(sampler.sample_batch([request])[0].entropies[0], abs=1e-3)


async def check_a_reply_spans_an_update(server, folder):
    server._banned = next(iter(server._tokenizer.stop_ids))  # so that the reply runs to its limit
    reply = asyncio.ensure_future(server.sample(Request((3, 4), 1500)))
    await asyncio.sleep(0.3)
    await server.update(folder, 3)
    ids, logprobs, versions, reason = await reply
    assert (len(ids), len(logprobs), reason) == (1500, 1500, "length")
    assert (list(versions), set(versions)) == (sorted(versions), {2, 3})


@pytest.mark.skipif(GPUS, reason="it compares in float32 on the CPU")
def test_every_stored_token_of_an_agents_is_the_samplers(small, tmp_path):
    recipe = Recipe.parse(small | {"sampler": "vllm", "mini_batch_rows": 2})
    tokenizer = load_tokenizer(recipe)
    drawn = []

    class Witness(Sampler):
        context_length = 2048

        async def sample(self, request):
            sampling = asyncio.run_coroutine_threadsafe(server.sample(request), engines_loop)
            sampled = await asyncio.wrap_future(sampling)
            drawn.append((request.prompt_ids, sampled.token_ids, sampled.logprobs))
            return sampled

    async def play_all():
        nonlocal engines_loop
        engines_loop = asyncio.get_running_loop()
        asked = {"protocol": "compact", "tasks": 1, "samples": 4, "options": {"max_turns": 6}, "tokens": True}
        agents = (f"own_agents:{name}" for name in ("appending", "compacting", "delegating"))
        policies = [arlenvs.Agent(agent, TokenPolicy(Witness(), tokenizer)) for agent in agents]
        return [await asyncio.to_thread(arlenvs.evaluate, "sokoban", policy, **asked) for policy in policies]

    engines_loop = None
    with serving(recipe) as (server, wait):
        groups = [list(run.episodes()) for run in wait(play_all())]
    replies = [call.reply for group in groups for episode in group for call in episode.model_calls]
    assert sorted((reply.prompt_ids, reply.token_ids, reply.logprobs) for reply in replies) == sorted(drawn)
    for group in groups:
        learner = TorchLearner(recipe, tokenizer, keeps_reference=True)
        numbers = learn(batch_of([group], recipe), learner, recipe, step=1, max_tokens=1, rng=np.random.default_rng(0))
        assert (numbers["update/first_ratio_error"], numbers["policy/sampler_gap_max"] < 1e-3) == (0, True)


@pytest.mark.skipif(GPUS, reason="it compares in float32 on the CPU")
def test_a_critic_a_judge_and_trees_take_steps_on_two_ranks(small, tmp_path):
    recipe = small | EVERYTHING | {"sampler": "vllm", "ray": {"ranks": 2}, "steps": 3, "group_size": 6}
    recipe["judge"] = recipe["judge"] | {"band": [0, 1]}  # so that it learns at each step, whatever is won
    command("run", saved(recipe, tmp_path), "--out", tmp_path / "run")
    lines = steps_of(tmp_path / "run")
    assert all(line["critic/grad_norm"] > 0 and line["branching/tokens_saved"] > 0 for line in lines)
    assert max(line["policy/sampler_gap_max"] for line in lines) < 1e-3
    assert all(line["judge/grad_norm"] > 0 and line["judge/sampler_gap"] < 1e-3 for line in lines)


@pytest.mark.skipif(GPUS, reason="it compares in float32 on the CPU")
def test_pictures_and_text_mix_on_two_ranks(narrow_smolvlm, tmp_path):
    """With a row for each pass, one rank meets a picture where the other does not."""
    text = {"name": "sokoban", "data": "builtin", "options": {"max_turns": 1}}
    recipe = {"model": narrow_smolvlm, "processor": {"do_image_splitting": False}, "context_length": 640}
    recipe |= {"env": [text, text | {"chat": {"images": True}}], "rewards": "trainer_support:letters", "max_tokens": 4}
    recipe |= {"steps": 2, "groups": 2, "group_size": 3, "mini_batch_rows": None, "micro_batch_tokens": 1, "lr": 1e-3}
    recipe |= {"sampler": "vllm", "ray": {"ranks": 2}, "vllm": {"skip_mm_profiling": True}, "validation": None}
    variables = os.environ | {"PYTHONPATH": f"{ROOT}/tests:{ROOT}/tests/train"}
    command("run", saved(recipe, tmp_path), "--out", tmp_path / "run", env=variables)
    lines = steps_of(tmp_path / "run")
    assert [(line["update/grad_norm"] > 0, line["policy/sampler_gap_max"] < 5e-3) for line in lines] == [(1, 1)] * 2
    assert lines[1]["policy/kl_to_start"] > 0


def test_gpu_only_calls_fit_the_installed_signatures(small, start, monkeypatch):
    for sharing, backend in ((True, "ipc"), (False, "nccl")):
        recipe = Recipe.parse(
            small | {"sampler": "vllm", "device": "cuda", "lora": True, "ray": {"share_gpus": sharing}}
        )
        arguments = engine_arguments(recipe, sharing)
        assert (arguments.weight_transfer_config.backend, arguments.enable_sleep_mode) == (backend, sharing)

    called = []

    class Checking:
        def __getattr__(self, name):
            async def call(*arguments, **named):
                inspect.signature(getattr(AsyncLLM, name)).bind(self, *arguments, **named)
                called.append(name)

            return call

    async def sleep_and_receive():
        server = VllmServer(recipe, shares_gpus=True)
        await server.is_behind()
        await server.sleep()
        await server.init_weight_transfer_engine(None)
        await server.start_weight_update()
        await server.update_weights(None)
        await server.finish_weight_update()
        await server.resume(1)

    monkeypatch.setattr(AsyncLLM, "from_engine_args", lambda arguments: Checking())
    monkeypatch.setenv("VLLM_ALLOW_INSECURE_SERIALIZATION", "0")
    asyncio.run(sleep_and_receive())
    handle = {"gpu": (torch.Tensor, torch.float32, torch.storage.TypedStorage)}  # the kinds in a CUDA IPC handle
    assert MsgpackDecoder().decode(MsgpackEncoder().encode(handle)) == {"gpu": list(handle["gpu"])}
    assert [name for name in called if name in ("sleep", "wake_up", "update_weights")] == [
        "sleep",
        "wake_up",
        "update_weights",
        "wake_up",
    ]
    for name in filter(re.compile("[a-z]").match, vars(VLLMWeightSyncClient)):
        assert name.startswith("shutdown") or inspect.iscoroutinefunction(getattr(VllmServer, name))
    monkeypatch.setattr("ray.util.get_node_ip_address", lambda: "127.0.0.1")
    model = load_model(start)
    source = CastSource(model, torch.bfloat16)
    sent = [(name, weight.dtype, tuple(weight.shape)) for name, weight in source]
    assert sent == [(meta.name, torch.bfloat16, meta.shape) for meta in source.metadata()]
    for gpus_each in (None, 2):
        arguments = channel(source, ["a", "b", "c"], gpus_each, rank=1)
        inspect.signature(WeightTransferTrainerFactory.trainer_init).bind(**arguments)
        inspect.signature(WeightTransferTrainerFactory._registry[arguments["init_info"].backend]().send_weights).bind(0)

    offsets = []
    joining = SimpleNamespace(remote=lambda request: offsets.append(request.init_info["rank_offset"]))
    arguments = channel(source, [SimpleNamespace(init_weight_transfer_engine=joining)] * 3, 2, rank=0)
    monkeypatch.setattr("ray.get", list)
    arguments["client"].init_weight_transfer_engine({"rank_offset": 1})
    assert (offsets, arguments["init_info"].world_size) == ([1, 3, 5], 7)


@pytest.mark.skipif(GPUS, reason="its nodes have no GPUs")
def test_two_nodes_finish_although_a_worker_and_an_engine_are_killed(small, tmp_path):
    with two_nodes() as (address, variables, nodes):
        recipe = small | {"sampler": "vllm", "steps": 12, "ray": {"address": address, "workers": 2}}
        with subprocess.Popen(
            [*TRAIN, "run", saved(recipe, tmp_path), "--out", tmp_path / "run"], env=variables
        ) as training:
            try:
                wait_until(lambda: has_logged(tmp_path / "run", 2) or training.poll() is not None, 600)
                workers, (server,) = actors(nodes.pid, "Worker"), actors(nodes.pid, "VllmServer")
                for pair in (workers, (server, *actors(nodes.pid, "Rank"))):
                    assert len({process.ppid() for process in pair}) == 2  # one on each node
                workers[0].kill()
                core = server.children(recursive=True)
                server.kill()
                wait_until(lambda: has_logged(tmp_path / "run", 6) or training.poll() is not None, 600)
                (server,) = actors(nodes.pid, "VllmServer")
                for process in server.children():  # this time vLLM's core alone
                    process.kill()
                assert training.wait(600) == 0
            finally:
                training.send_signal(signal.SIGINT)
        assert not any(map(is_alive, core))
    lines = steps_of(tmp_path / "run")
    assert [(line["episodes"], line["groups/trained"]) for line in lines] == [(16 * step, 4) for step in range(1, 13)]
    assert max(line["policy/sampler_gap_max"] for line in lines) < 1e-3


def test_an_agent_trains_asynchronously_until_ctrl_c_which_leaves_no_process(small, tmp_path):
    recipe = small | {"sampler": "vllm", "staleness": int(GPUS != 1), "device": None, "ray": {"share_gpus": GPUS == 1}}
    recipe |= {"steps": 9999, "groups": 2, "mini_batch_rows": None}
    recipe |= {"agent": "own_agents:delegating", "validation": {"every": 3, "tasks": 2}}
    arguments = ("run", saved(recipe, tmp_path), "--out", tmp_path / "run")
    with subprocess.Popen([*TRAIN, *arguments], cwd=ROOT / "tests/agents") as training:
        try:
            wait_until(lambda: has_logged(tmp_path / "run", 4) or training.poll() is not None, 600)
            family = psutil.Process(training.pid).children(recursive=True)
        finally:
            training.send_signal(signal.SIGINT)
    assert training.returncode == 130
    wait_until(lambda: not any(map(is_alive, family)), 30)
    first, _, third = lines = steps_of(tmp_path / "run")[:3]
    assert [(line["update/first_ratio_error"], line["train/agent_troubles"]) for line in lines] == [(0, 0)] * 3
    assert first["policy/sampler_gap_max"] < (0.5 if GPUS else 1e-3)
    assert third["policy/token_age_max"] <= 1
    assert "validation/success" in third


@pytest.mark.parametrize(("needed", "placement"), [(1, {"ray.share_gpus": True}), (2, {"staleness": 1})])
def test_on_gpus_the_tiny_recipe_learns(tmp_path, needed, placement):
    """Sleep and wake with CUDA IPC, then NCCL in asynchronous mode; both in bf16."""
    if needed > GPUS:
        pytest.skip(f"it needs {needed} GPUs")
    result = train(
        "tiny-sokoban", tmp_path, {"method": "gigpo", "steps": 50, "sampler": "vllm", "validation": None} | placement
    )
    assert result["after"] > result["before"] + 0.05
    assert max(line["policy/sampler_gap"] for line in steps_of(tmp_path)) < 0.1
