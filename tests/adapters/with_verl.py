"""verl's own data set, worker and configuration, with a stand-in token server."""

import asyncio
from functools import cache
from itertools import compress

import hydra
import pytest
import transformers
import yaml
from verl import DataProto
from verl.experimental.agent_loop.agent_loop import AgentLoopWorker
from verl.utils.dataset.rl_dataset import RLHFDataset, collate_fn
from verl.workers.rollout.replica import TokenOutput

import arlenvs
from arlenvs.adapters.verl import CONFIG

from support import ENVS, expert_replies

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
load_tokenizer = cache(transformers.AutoTokenizer.from_pretrained)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    for kind in (transformers.AutoConfig, transformers.AutoTokenizer, transformers.GenerationConfig):
        kind.from_pretrained(SMOL).save_pretrained(folder)
    return folder


class StandIn:
    """Spells each reply a letter at a time, so that encoding it again would show."""

    def __init__(self, model, replies):
        spell = load_tokenizer(model)
        self.replies = [
            [id_ for letter in r.text for id_ in spell.encode(letter)] + [spell.eos_token_id] for r in replies
        ]
        self.prompts, self.stop_reason = {}, "completed"

    async def generate(self, request_id, *, prompt_ids, sampling_params):
        prompts = self.prompts.setdefault(request_id, [])
        ids = self.replies[len(prompts)][: sampling_params["max_tokens"]]
        prompts.append(prompt_ids)
        steps = {"min_global_steps": len(prompts), "max_global_steps": len(prompts)}
        return TokenOutput(token_ids=ids, log_probs=[-0.5] * len(ids), stop_reason=self.stop_reason, extra_fields=steps)


def played(name, model, folder, server, entry=None, response_length=7000, keep_rows=False):
    """A group of two on the first task."""
    rows = model / f"{name}.parquet"
    if not rows.exists():
        arlenvs.write_tasks(name, rows, format="verl", options={"data": "builtin"})
    entry = {"chat": {"actions": "tags"}} | (entry or {})  # the model's template shows no tools
    (folder / "loop.yaml").write_text(yaml.safe_dump([yaml.safe_load(CONFIG.read_text())[0] | entry]))
    rollout = {
        "name": "vllm",
        "agent.agent_loop_config_path": folder / "loop.yaml",
        "prompt_length": 8000 if keep_rows else 2000,  # a later turn's prompt holds the history
        "response_length": response_length,
        "calculate_log_probs": True,
    }
    overrides = [f"actor_rollout_ref.rollout.{key}={value}" for key, value in rollout.items()]
    overrides += [f"actor_rollout_ref.model.path={model}", "data.filter_overlong_prompts=false"]
    with hydra.initialize_config_module("verl.trainer.config", version_base=None):
        config = hydra.compose("ppo_trainer", overrides)

    async def run():
        worker = AgentLoopWorker(config, server)
        dataset = RLHFDataset(str(rows), worker.tokenizer, config.data)
        if keep_rows:  # only the worker of the v1 trainer, which needs a cluster, takes a list
            worker._agent_loop_postprocess = lambda output, validate, **row: asyncio.sleep(0, output)
            worker._postprocess = lambda outputs, **more: outputs
        return await worker.generate_sequences(DataProto.from_single_dict(collate_fn([dataset[0], dataset[0]])))

    return asyncio.run(run())


@pytest.mark.parametrize("name", ENVS)
def test_a_trajectory_is_one_row_with_a_mask(name, model, tmp_path):
    server = StandIn(model, expert_replies(name, history="all")[1])
    output = played(name, model, tmp_path, server)
    (prompts, same), sampled = server.prompts.values(), [id_ for reply in server.replies for id_ in reply]
    assert prompts == same
    for row in output.batch:
        assert row["input_ids"][row["attention_mask"] == 1].tolist() == prompts[-1] + server.replies[-1]
        assert row["responses"][row["response_mask"] == 1].tolist() == sampled
        assert (row["rollout_log_probs"] == -0.5 * row["response_mask"]).all()
        assert row["rm_scores"].sum() == 10
    extra = output.non_tensor_batch
    assert [extra[key][0] for key in ("success", "min_global_steps", "max_global_steps")] == [1, 1, len(prompts)]


@pytest.mark.parametrize("name", ["alfworld", "search", "bfcl"])  # a window, a history that appends, and tools
def test_with_a_row_for_each_turn_the_last_carries_the_return(name, model, tmp_path):
    server = StandIn(model, expert_replies(name)[1])
    rows, _ = played(name, model, tmp_path, server, {"rows": "turns"}, keep_rows=True)
    assert [row.prompt_ids for row in rows] == next(iter(server.prompts.values()))
    assert [list(compress(row.response_ids, row.response_mask)) for row in rows] == server.replies
    assert [float(row.as_dict()["rm_scores"].sum()) for row in rows] == [0] * (len(rows) - 1) + [10]
    assert rows[-1].extra_fields["reward_extra_info"] == {"success": 1, "score": 1}


def test_limits_refusals_and_faults(model, tmp_path):
    server = StandIn(model, expert_replies("search", history="all")[1])
    (row, _) = played("search", model, tmp_path, server, response_length=len(server.replies[0]) + 5).batch
    assert (row["responses"][row["response_mask"] == 1].tolist(), row["rm_scores"].sum()) == (server.replies[0], 0)
    long = StandIn(model, [arlenvs.Reply("a" * 600 + "<answer>x</answer>")])
    for entry, length in (({}, len(long.replies[0])), ({"max_tokens": 9, "options": {"max_turns": 1}}, 9)):
        assert played("search", model, tmp_path, long, entry).batch[0]["response_mask"].sum() == length
    with pytest.raises(hydra.errors.InstantiationException, match="Did you mean 'search'"):
        played("search", model, tmp_path, server, {"options": {"serch.top_k": 1}})
    with pytest.raises(arlenvs.OptionError, match="one token sequence"):
        played("search", model, tmp_path, server, {"chat": {"history": 2}})
    server.stop_reason = "abort"
    with pytest.raises(arlenvs.BackendError, match="gave up"):
        played("search", model, tmp_path, server)
