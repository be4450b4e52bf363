"""Training the model of an agent that owns its loop."""

import asyncio
import sys
from dataclasses import replace

import numpy as np
import pytest

import arlenvs
from arlenvs import Episode, ModelCall, Reply, Turn
from arlenvs.rewards.base import with_parts
from arlenvs.rollout.tokens import ChatTokenizer, TokenPolicy
from arlenvs.rollout.tokens.hf import TransformersSampler
from arlenvs_train import check, train
from arlenvs_train.algorithms import Switches
from arlenvs_train.batch import batch_of
from arlenvs_train.config.recipe import Recipe
from arlenvs_train.learner.local import TorchLearner
from arlenvs_train.loop import learn

import own_agents
from support import sokoban
from trainer_support import steps_of

SHORT = {"groups": 2, "steps": 1, "env": {"name": "sokoban", "options": {"max_turns": 4}}, "mini_batch_rows": 4}


def test_an_agent_that_asks_as_our_loop_does_learns_the_same(small, tmp_path):
    recipe = small | {"method": "gigpo", "validation": {"tasks": 8}}
    train(recipe, tmp_path / "ours")
    train(recipe, tmp_path / "agent", {"agent": "own_agents:forgetful"})
    for ours, agents in zip(*(steps_of(tmp_path / name) for name in ("ours", "agent")), strict=True):
        keys = [key for key in ours if key.startswith(("train/", "loss/", "rows/", "validation/", "update/grad"))]
        assert {key: agents[key] for key in keys} == pytest.approx({key: ours[key] for key in keys}, abs=1e-4)
    for name in ("ours", "agent"):
        with pytest.raises(arlenvs.DataError, match="agent was"):
            train(recipe, tmp_path / name, {"agent": "own_agents:appending", "steps": 3})


@pytest.mark.parametrize("method", ["grpo", "sampo", "empg", "cispo_sm"])
@pytest.mark.parametrize("agent", ["appending", "compacting", "delegating"])
def test_every_kind_of_history_trains_on_its_exact_tokens(small, tmp_path, agent, method):
    train(small | SHORT | {"method": method, "filter": "none", "agent": f"own_agents:{agent}"}, tmp_path)
    (line,) = steps_of(tmp_path)
    assert (line["update/first_ratio_error"], line["train/agent_troubles"], line["rows/untrained"]) == (0, 0, 0)
    assert (line["policy/sampler_gap_max"] < 1e-4, line["update/grad_norm"] > 0) == (True, True)
    assert (line["train/sequences"] == 1) == (agent == "appending")


@pytest.mark.parametrize("aggregation", ["token-mean", "seq-mean-token-mean", "seq-mean-token-sum"])
def test_an_episode_weighs_the_same_however_many_sequences_it_makes(small, aggregation):
    recipe = Recipe.parse(small | {"aggregation": aggregation, "mini_batch_rows": None})
    tokenizer = ChatTokenizer.load(recipe.model)
    model = TokenPolicy(TransformersSampler(TorchLearner(recipe, tokenizer).model, tokenizer), tokenizer)
    chat = arlenvs.Chat(sokoban(max_turns=4), protocol="compact")
    agent = arlenvs.Agent(own_agents.appending, model)
    group = [asyncio.run(arlenvs.run_episode(chat, agent, 0, sample=sample)) for sample in range(3)]
    group = [replace(each, turns=[replace(turn, reward=at) for turn in each.turns]) for at, each in enumerate(group)]
    # In the reverse order no call extends an earlier one, so each has a sequence of its own.
    apart = [replace(group[0], model_calls=group[0].model_calls[::-1]), *group[1:]]
    results = []
    for episodes in (group, apart):
        batch = batch_of([episodes], recipe)
        learner = TorchLearner(recipe, tokenizer, keeps_reference=True)
        numbers = learn(batch, learner, recipe, step=1, max_tokens=1, rng=np.random.default_rng(0))
        results.append((len(batch.tokens[0]), numbers["loss/total"], numbers["update/grad_norm"]))
    (one, *whole), (several, *split) = results
    assert (one, several, split) == (1, len(group[0].model_calls), pytest.approx(whole, rel=1e-3, abs=1e-6))


def episode(rewards, calls_at, stop_reason):
    turns = [Turn(f"seen {at}", [], Reply(), "", True, True, reward, "m") for at, reward in enumerate(rewards)]
    reply = Reply(prompt_ids=(1,), token_ids=(2,), logprobs=(0.0,))
    info = {} if stop_reason == "void" else {"stop_reason": stop_reason}
    calls = [ModelCall([], reply, turn) for turn in calls_at]
    return Episode("e", "t", 0, False, 0.0, stop_reason, turns, info=info, agent="a", model_calls=calls)


def test_leaving_an_episode_is_no_way_out_of_a_loss():
    group = [episode([-1, -1, -1], [0], "max_turns"), episode([-1], [0], "void"), episode([], [0], "void")]
    group[0] = with_parts(group[0], {"invalid": "turn"}, {"invalid": [0, -1, 0]})
    for switches in (Switches(), Switches(advantage="gigpo")):
        for groups in ([group], [group[:1], group[1:]]):
            rows = batch_of(groups, switches).rows
            assert (rows.score().tolist(), rows.mask.all()) == ([-4, -4, -4], True)


def test_a_turn_without_a_call_counts_for_the_calls_before_it():
    batch = batch_of([[episode([1, 2, 4, 8], [1, 1, 3, 4], "done")]], Switches(advantage="gigpo"))
    assert (batch.rows.reward.tolist(), list(map(len, batch.tokens))) == ([7, 8], [2, 2])


def test_a_bad_agent_or_template_is_named_before_training(small):
    for overrides, message in [
        ({"agent": "own_agents:absent"}, "has no 'absent'"),
        ({"agent": "own_agents:forgetful", "agent_command": "true"}, "either as a function or as a command"),
        ({"chat_template": "absent.jinja"}, r"absent\.jinja"),
    ]:
        with pytest.raises((arlenvs.OptionError, arlenvs.DataError), match=message):
            check(small, overrides)


def test_a_program_is_trained(small, tmp_path):
    program = (
        "import json, os, urllib.request as http\n"
        "body = json.dumps({'messages': [{'role': 'user', 'content': '#'}]}).encode()\n"
        "headers = {'x-api-key': os.environ['OPENAI_API_KEY']}\n"
        "http.urlopen(http.Request(os.environ['OPENAI_BASE_URL'] + '/chat/completions', body, headers))"
    )
    train(small | SHORT | {"groups": 1, "agent_command": [sys.executable, "-c", program]}, tmp_path)
    (line,) = steps_of(tmp_path)
    assert (line["train/model_calls"], line["rows/count"], line["rows/untrained"]) == (1, 4, 0)
    assert "urllib" not in (tmp_path / "settings.json").read_text()
