"""The real GRPOTrainer, on a tiny model whose sampling is steered to a script."""

import asyncio
import json
from itertools import compress

import pytest

import arlenvs
from arlenvs.adapters.trl import ReplyHooks, ToolHooks

from support import expert_replies

slow = pytest.mark.slow
GIVE_UP = "I give up."


def as_written(reply):
    calls = ({"name": call.name, "arguments": json.loads(call.arguments)} for call in reply.tool_calls)
    return "".join(f"<tool_call>\n{json.dumps(call)}\n</tool_call>" for call in calls) or reply.text


def train(hooks, folder, script, task=0):
    """One step on a group of two, whose second member gives up. Gives the batch, what was sampled, and the log."""
    import torch
    import transformers
    import trl
    from trl.chat_template_utils import qwen2_5_chat_template

    spell = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    spell.chat_template = qwen2_5_chat_template
    shape = {"num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    model = transformers.Qwen2ForCausalLM(
        transformers.Qwen2Config(vocab_size=len(spell), num_key_value_heads=1, **shape)
    )
    generate, sampled, batches = model.generate, ([], []), []

    def steered(input_ids, **more):
        prompts, replies = spell.batch_decode(input_ids), []
        for row, prompt in enumerate(prompts):
            turn = prompt.count("<|im_start|>assistant") - 1
            gives_up = GIVE_UP in prompt or (turn == 0 and row == 1)
            text = GIVE_UP if gives_up else script[min(turn, len(script) - 1)]
            # The first letter stands alone, where the tokenizer would merge it.
            replies.append([*spell.encode(text[0]), *spell.encode(text[1:]), spell.eos_token_id])
            sampled[gives_up].extend(replies[-1])
        width = max(map(len, replies))
        padded = torch.tensor([reply + [spell.pad_token_id] * (width - len(reply)) for reply in replies])
        return torch.cat([input_ids, padded], 1)

    class Watched(trl.GRPOTrainer):
        def _compute_loss(self, model, inputs):
            batches.append(inputs)
            return super()._compute_loss(model, inputs)

    def recorded(input_ids, **more):
        output = generate(input_ids=input_ids, **more)
        for row, ids in enumerate(output[:, input_ids.shape[1] :].tolist()):
            sampled[row].extend(ids)
        return output

    model.generate, before = steered if script else recorded, model.lm_head.weight.detach().clone()
    settings = {"max_steps": 1, "per_device_train_batch_size": 2, "num_generations": 2, "max_completion_length": 4000}
    quiet = {"use_cpu": True, "bf16": False, "save_strategy": "no", "report_to": [], "logging_steps": 1}
    hook = (
        {"rollout_func": hooks.rollout} if isinstance(hooks, ReplyHooks) else {"environment_factory": hooks.environment}
    )
    arguments = trl.GRPOConfig(str(folder), learning_rate=1e-2, **settings | quiet)
    data = hooks.dataset("train").select([task])
    trainer = Watched(model, hooks.reward, arguments, data, processing_class=spell, **hook)
    trainer.train()
    (batch,) = batches
    masks = (batch["completion_mask"] * batch["tool_mask"]).tolist()
    trained = [list(compress(*pair)) for pair in zip(batch["completion_ids"].tolist(), masks, strict=True)]
    if not script:  # a batch is in no fixed order, so replies are compared one by one
        trained, sampled = (
            [ids[at : at + 4] for ids in rows for at in range(0, len(ids), 4)] for rows in (trained, sampled)
        )
    assert sorted(trained) == sorted(sampled)
    assert batch["prompt_ids"][0].tolist() == batch["prompt_ids"][1].tolist()
    moved = not torch.equal(before, model.lm_head.weight)
    return trainer.state.log_history[0] | {"moved": moved, "prompt": spell.decode(batch["prompt_ids"][0])}


@slow
@pytest.mark.parametrize("name", ["sokoban", "math", "search"])  # one tool, an echo that is trimmed, and two tools
@pytest.mark.parametrize(("kind", "actions"), [(ReplyHooks, "tags"), (ToolHooks, "tools")])
def test_a_step_trains_on_the_sampled_tokens_alone(name, kind, actions, tmp_path):
    plays = [expert_replies(name, task, history="all", actions=actions) for task in range(8)]
    prompt, replies = shortest = min(plays, key=lambda play: len(play[1]))
    hooks = kind(name, data="builtin", rewards="outcome", options={"max_turns": len(replies) + (name == "math")})
    if name == "search":  # its prompt names the limit
        prompt = prompt.partition("turns in all")[2]
    log = train(hooks, tmp_path, [*map(as_written, replies), "Done."], plays.index(shortest))
    assert (log["reward"], log["success"], log["moved"]) == (5, 0.5, True)
    assert prompt in log["prompt"]


@slow
@pytest.mark.parametrize(("kind", "actions"), [(ReplyHooks, "tags"), (ToolHooks, "tools")])
def test_all_the_calls_of_a_reply_run(kind, actions, tmp_path):
    _, replies = expert_replies("tools", 1, actions=actions)
    assert as_written(replies[0]).count("<tool_call>") == 2
    log = train(kind("tools", data="builtin"), tmp_path, list(map(as_written, replies)), task=1)
    assert (log["success"], "redirect_order" in log["prompt"]) == (0.5, True)


@slow
@pytest.mark.parametrize("actions", ["tags", "tools"])
def test_tools_that_arrive_later_stay_in_one_row(actions, tmp_path):
    options = {"pool": True, "categories": "simple_python"}
    chat = arlenvs.task_pool("bfcl", options={"data": "builtin", **options}, chat={"actions": actions}).chat
    replies = [turn.reply for turn in asyncio.run(arlenvs.run_episode(chat, "expert", 0)).turns]
    hooks = ReplyHooks("bfcl", data="builtin", options=options, chat={"actions": actions})
    assert train(hooks, tmp_path, list(map(as_written, replies)))["success"] == 0.5
    with pytest.raises(arlenvs.OptionError, match="use ReplyHooks"):
        ToolHooks("bfcl", data="builtin")


@slow
def test_free_sampling_keeps_to_the_limits(tmp_path):
    hooks = ReplyHooks("sokoban", data="builtin", max_tokens=4, options={"max_turns": 3})
    log = train(hooks, tmp_path, None)
    assert (log["completions/mean_length"], log["reward"]) == (12, pytest.approx(-0.3))


@slow
def test_a_second_call_is_not_run_and_an_answer_may_be_text(tmp_path):
    _, (call, answer) = expert_replies("math", actions="tools")
    wrong = '<tool_call>\n{"name": "answer", "arguments": {"answer": "wrong"}}\n</tool_call>'
    text = "\\boxed{{{answer}}}".format(**json.loads(answer.tool_calls[0].arguments))
    assert train(ToolHooks("math", data="builtin"), tmp_path, [f"{as_written(call)}\n{wrong}", text])["success"] == 0.5


@slow
@pytest.mark.parametrize(("kind", "actions"), [(ReplyHooks, "tags"), (ToolHooks, "tools")])
def test_a_broken_retriever_stops_training(kind, actions, server, tmp_path):
    server.script((404, b"gone"))
    script = [as_written(expert_replies("search", actions=actions)[1][0]), "Done."]
    with pytest.raises(arlenvs.BackendError, match="404"):
        train(kind("search", data="builtin", options={"retriever": server.url}), tmp_path, script)


@pytest.mark.parametrize("kind", [ReplyHooks, ToolHooks])
def test_it_says_what_it_plays_and_refuses_what_trl_cannot_train(kind, capsys):
    kind("sokoban", data="builtin", rewards="invalid")
    said = capsys.readouterr().err
    assert "built-in data, not the benchmark, split train" in said
    assert "Protocol: default, with history=all" in said
    assert "Rewards: the environment's + invalid." in said
    for choices, reason in [
        ({"chat": {"history": 2}}, "one token sequence an episode"),
        ({"protocol": "compact"}, "one token sequence an episode"),
        ({"chat": {"images": True}}, "no pictures"),
        ({"reward": "outcome"}, "Did you mean 'rewards'"),
    ]:
        with pytest.raises(arlenvs.OptionError, match=reason):
            kind("sokoban", data="builtin", **choices)
