"""The values and gradients of ARLArena's code, through the functions that `loop.py` calls."""

import asyncio
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from arlenvs import Episode, Reply, Turn, rewards
from arlenvs_train.algorithms import Objective, Switches, Tokens, advantages, select_groups, weights
from arlenvs_train.algorithms.advantages import value_targets
from arlenvs_train.algorithms.values import ValueLoss
from arlenvs_train.batch import batch_of
from arlenvs_train.diagnostics import clipping, value_clipping

from support import unavailable

FOLDER = Path(os.environ.get("ARLENVS_REFERENCE_DATA", ""))
FILES = [FOLDER / "algorithm_vectors.json", FOLDER / "algorithm_vectors_more.json"]
CASES = [case for file in FILES for case in (json.loads(file.read_text())["cases"] if file.is_file() else [None])]
RENAMED = {
    "estimator": "advantage",
    "k": "empg_k",
    "k_next": "empg_k_next",
    "zeta": "empg_zeta",
    "max_tries": "filter_tries",
}
COMPOSED = {
    ("loss", "dr_grpo"): {"loss": "ppo_clip", "divide_by_max_tokens": True},
    ("loss", "aepo"): {"loss": "ppo_clip", "aepo": {"variant": "arlarena"}},
    ("estimator", "grpo_trajectory"): {"advantage": "grpo", "statistics": "trajectory"},
    ("mode", "mean_norm"): {"divide_by_std": False},
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"] if case else "missing")
def test_case(case):
    if case is None:
        unavailable("ARLENVS_REFERENCE_DATA does not name the reference data")
    found = SECTIONS[case["section"]](case["params"], case["inputs"])
    for name, expected in case["outputs"].items():
        np.testing.assert_allclose(found[name], expected, atol=1e-7, rtol=1e-6, err_msg=name)


def switches_of(params, **more):
    values = {"kl_coef": 0, "entropy_coef": 0, **more}
    values |= {"critic": {"lam": params["lam"]}} if "lam" in params else {}
    for key, value in params.items():
        values |= COMPOSED.get((key, value), {RENAMED.get(key, key): value})
    return Switches(**{key: value for key, value in values.items() if key in Switches.model_fields})


def policy_loss(params, inputs, advantage=None, **more):
    mask, switches = torch.tensor(inputs["mask"]).bool(), switches_of(params, **more)

    def matrix(name):
        return torch.tensor(inputs.get(name, inputs["log_prob"]), dtype=torch.float64)

    if advantage is None:
        advantage = np.array(inputs.get("advantage", [0.0] * len(mask)), float)[:, None] * mask.numpy()
    tokens = Tokens(mask, torch.from_numpy(advantage), matrix("old_log_prob"), matrix("log_prob"))
    most_tokens = params.get("max_response_len", 1)
    objective = Objective.of(tokens, matrix("ref_log_prob"), switches, most_tokens, entropy=matrix("entropy"))
    log_prob = matrix("log_prob").requires_grad_()
    terms = objective.terms(list(range(len(mask))), log_prob, matrix("entropy"))
    terms["total"].backward()
    kept = objective.policy_weights > 0
    means = {
        name: float(flags.double().mean().nan_to_num())
        for name, flags in clipping(objective.tokens._replace(mask=kept), switches).items()
    }
    return {
        "loss": terms["total"].item(),
        "policy_loss": terms["policy"].item(),
        "kl": terms["kl"].item(),
        "entropy_term": terms["entropy"].item(),
        "grad_log_prob": log_prob.grad.numpy(),
        "clip_fraction": means["clip/fraction"],
        "dual_clip_fraction": means.get("clip/dual", 0),
        "approx_kl": means["policy/off_policy_kl"],
        "masked_sequences": int((mask.any(1) & ~kept.any(1)).sum()),
    }


def kl(params, inputs):
    return policy_loss(params, inputs, kl_coef=1)


def advantage(params, inputs):
    """The rows become episodes, which are scored by the real rewards."""
    mask, switches, members = np.array(inputs["mask"], bool), switches_of(params), {}
    for row, (group, trajectory) in enumerate(zip(inputs["group"], inputs["trajectory"], strict=True)):
        members.setdefault(group, {}).setdefault(trajectory, []).append(row)
    chosen = [rewards.Invalid(penalty=params["invalid_penalty"])]
    chosen += [rewards.Overlong(limit=params["overlong_max_len"], weight=0.1)] if "overlong_max_len" in params else []

    def turn(row):
        length, anchor = int(mask[row].sum()), inputs.get("anchor", [""] * len(mask))[row]
        reply = Reply(prompt_ids=(0,), token_ids=(1,) * length, logprobs=(0.0,) * length)
        return Turn(anchor, [], reply, "", inputs["valid"][row], True, inputs["reward"][row], "test")

    groups = [
        [asyncio.run(rewards.apply(chosen, episode(map(turn, rows)))) for rows in group.values()]
        for group in members.values()
    ]
    order = [row for group in members.values() for rows in group.values() for row in rows]
    entropy = (np.array(inputs.get("entropy", mask), float) * mask).sum(1) / mask.sum(1).clip(1)
    rows, back = batch_of(groups, switches).rows._replace(entropy=entropy[order]), np.argsort(order)

    def unpacked(matrix):
        by_token = np.zeros(mask.shape)
        by_token[mask] = matrix[rows.mask[back]]
        return by_token

    values, by_critic = None, {}
    if "values" in inputs:
        values = np.zeros(rows.mask.shape)
        values[rows.mask] = np.array(inputs["values"])[order][mask[order]]
        by_critic = {"token_return": unpacked(value_targets(rows, values, switches)[back])}
    packed = advantages(rows, switches, critic_values=values)[back]
    returns = {"score": rows.score()[back], "step_return": rows.step_return(switches.gamma)[back]}
    return returns | {"advantage": packed[:, 0], "token_advantage": unpacked(packed), **by_critic}


def value_loss(params, inputs):
    mask = torch.tensor(inputs["mask"]).bool()
    old, targets, values = (
        torch.tensor(inputs[name], dtype=torch.float64) for name in ("values", "token_return", "predicted_values")
    )
    loss = ValueLoss(old, targets, weights(mask, params["aggregation"]), params["value_clip"])
    total = loss.terms(list(range(len(mask))), values.requires_grad_(), None)["total"]
    total.backward()
    return {
        "loss": total.item(),
        "grad_predicted_values": values.grad.numpy(),
        "value_clip_fraction": float(value_clipping(loss, values).double().mean().nan_to_num()),
    }


def end_to_end(params, inputs):
    found = advantage(params, inputs)
    return found | policy_loss(params, inputs, found["token_advantage"])


def dynamic_filter(params, inputs):
    tries = []

    def draw(count):
        returns = inputs["returns"][len(tries)]
        assert count == len(returns)
        tries.append(
            [
                [
                    episode([Turn("", [], Reply(), "", True, True, value, "test")], [len(tries), number])
                    for value in group
                ]
                for number, group in enumerate(returns)
            ]
        )
        return tries[-1]

    switches = switches_of(params, filter="dynamic")
    kept = select_groups(draw, params["groups_per_batch"], 1, switches, np.random.default_rng(0))
    return {"kept": [group[0].info["place"] for group in kept], "tries_used": len(tries)}


def episode(turns, place=None):
    return Episode("test", "task", 0, False, 0.0, "done", list(turns), info={"place": place})


SECTIONS = {way.__name__: way for way in (policy_loss, value_loss, kl, advantage, end_to_end, dynamic_filter)}
