"""The numbers that a step logs, and the signature of a collapse."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress, product
from statistics import fmean, median

import torch
from torch import Tensor

from arlenvs.rollout.tokens import token_rows
from arlenvs_train.algorithms import Group, Objective, Switches, Tokens
from arlenvs_train.algorithms.losses import kl
from arlenvs_train.batch import Batch
from arlenvs_train.config.recipe import Recipe
from arlenvs_train.evaluation import labels
from arlenvs_train.groups import PlayedGroup, replies_of
from arlenvs_train.learner.local import Scores, Update

_WINDOW = 5  # steps
_SURGE = 3
_FALL = 0.7


def of_play(played: Sequence[PlayedGroup], kept: Sequence[Group], recipe: Recipe) -> dict[str, float]:
    episodes = [episode for group in played for episode in group.episodes]
    turns = [turn for episode in episodes for turn in episode.turns]
    replies = [reply for episode in episodes for reply in replies_of(episode)]
    samples = {
        "train/success": [bool(episode.success) for episode in episodes],
        "train/score": [episode.score or 0.0 for episode in episodes],
        "train/return": [episode.total for episode in episodes],
        "train/turns": [len(episode.turns) for episode in episodes],
        "train/valid_format": [turn.format_valid for turn in turns],
        "train/valid_action": [turn.valid for turn in turns],
        "train/reply_tokens": [len(reply.token_ids or ()) for reply in replies],
        "train/cut_short": [reply.cut_short for reply in replies],
    }
    if recipe.has_agent:
        samples["train/model_calls"] = [len(episode.model_calls) for episode in episodes]
        samples["train/sequences"] = [len(token_rows(episode)) for episode in episodes]
        samples["train/agent_troubles"] = [bool(e.error) and e.stop_reason != "context" for e in episodes]
    rewards = episodes[0].roles if episodes else {}
    for name in rewards:
        samples[f"reward/{name}"] = [sum(turn.parts[name] for turn in episode.turns) for episode in episodes]
    if len(recipe.env) > 1:
        for entry, label in enumerate(labels(recipe)):
            own = (episode for group in played if group.task.entry == entry for episode in group.episodes)
            samples[f"train/success/{label}"] = [bool(episode.success) for episode in own]
    return {name: fmean(values) for name, values in samples.items() if values} | {  # type: ignore[arg-type]
        "groups/played": len(played),
        "groups/trained": len(kept),
        "groups/dropped": sum(not group.episodes for group in played),
        "groups/stale": sum(group.is_stale for group in played),
        "groups/errors": sum(len(group.errors) for group in played),
    }


def of_batch(batch: Batch, sampled: Tensor, old: Scores, step: int) -> dict[str, float]:
    """`sampled` is the [row, token] mask of all sampled tokens, trained or not."""
    gaps = (batch.sampled_log_prob - old.log_prob)[sampled].abs()
    sequences = (sequence for row in batch.tokens for sequence in row)
    ages = [step - 1 - version for each in sequences for version in compress(each.policy_versions, each.mask)]
    return {
        "rows/count": len(batch.tokens),
        "rows/untrained": int((~batch.rows.mask.any(1)).sum()),
        "policy/sampler_gap": float(gaps.mean()),
        "policy/sampler_gap_max": float(gaps.max()),
        "policy/token_age": fmean(ages),
        "policy/token_age_max": max(ages),
    }


def of_updates(updates: Sequence[tuple[Objective, Update]]) -> dict[str, float]:
    """Token means over the whole step, of the policy as each mini-batch met it."""
    if not updates:
        return {}
    values: defaultdict[str, list[Tensor]] = defaultdict(list)
    for objective, update in updates:
        tokens = objective.tokens._replace(log_prob=update.scores.log_prob)
        for name, flags in clipping(tokens._replace(mask=objective.policy_weights > 0), objective.switches).items():
            values[name].append(flags)
        values["policy/kl_to_start"].append(kl(tokens.log_prob, objective.ref_log_prob)[tokens.mask])
        values["policy/entropy"].append(update.scores.entropy[tokens.mask])
    finite = [update for _, update in updates if math.isfinite(update.grad_norm)]
    first = updates[0][0].tokens._replace(log_prob=updates[0][1].scores.log_prob)
    return {
        **{name: float(torch.cat(parts).double().mean().nan_to_num()) for name, parts in values.items()},
        **{
            f"loss/{name}": fmean(update.terms[name] for update in finite)
            for name in (finite[0].terms if finite else ())
        },
        **({"update/grad_norm": fmean(update.grad_norm for update in finite)} if finite else {}),
        "update/skipped": len(updates) - len(finite),
        "update/staleness": len(updates) - 1,
        "update/first_ratio_error": float((first.ratio - 1).abs().max()),
        "rows/masked": sum(int((o.tokens.mask.any(1) & ~o.policy_weights.any(1)).sum()) for o, _ in updates),
        **_kl_shares(updates),
    }


def clipping(tokens: Tokens, switches: Switches) -> dict[str, Tensor]:
    """A value for each token in the mask."""
    ratio = tokens.sequence_ratio if switches.loss == "gspo" else tokens.ratio
    below = ratio < 1 - switches.eps_low
    above = ratio > 1 + switches.eps_high
    lower = below & (tokens.advantage < 0)
    upper = above & (tokens.advantage > 0)
    values = {
        "policy/off_policy_kl": -tokens.log_ratio,
        "clip/lower": lower,
        "clip/upper": upper,
        "clip/fraction": below | above if switches.loss == "cispo" else lower | upper,
    }
    if switches.loss == "ppo_clip" and switches.dual_clip is not None:
        values["clip/dual"] = (ratio > switches.dual_clip) & (tokens.advantage < 0)
    return {name: value[tokens.mask] for name, value in values.items()}


def _kl_shares(updates: Sequence[tuple[Objective, Update]]) -> dict[str, float]:
    """Which rows the KL to the reference model comes from. Entropy is high above the step's median."""
    parts = []
    for objective, (scores, *_) in updates:
        tokens = objective.tokens._replace(log_prob=scores.log_prob)
        divergence = torch.where(tokens.mask, kl(tokens.log_prob, objective.ref_log_prob), 0).sum(1, keepdim=True)
        means = (tokens.row_mean(matrix) for matrix in (tokens.advantage, tokens.log_ratio, scores.entropy))
        parts.append(torch.cat([*means, divergence], 1)[tokens.mask.any(1)])
    advantage, log_ratio, entropy, divergence = torch.cat(parts).T
    sides = (
        {"negative": advantage < 0, "positive": advantage >= 0},
        {"ratio_below_1": log_ratio < 0, "ratio_from_1": log_ratio >= 0},
        {"low_entropy": entropy <= entropy.median(), "high_entropy": entropy > entropy.median()},
    )
    total = float(divergence.sum()) or 1.0
    return {
        f"kl_share/{a}_{r}_{e}": float(divergence[sides[0][a] & sides[1][r] & sides[2][e]].sum()) / total
        for a, r, e in product(*sides)
    }


def collapse_warning(history: Sequence[Mapping[str, float]]) -> str | None:
    """ARLArena's signature: the gradient and the KL surge, while success or the format falls from its best."""

    def now_and_before(name: str) -> tuple[float, list[float]]:
        values = [line[name] for line in history if line.get(name) is not None]
        means = [
            fmean(values[at : at + _WINDOW])
            for at in range(max(len(values) - 10 * _WINDOW, 0), len(values) - _WINDOW + 1)
        ]
        return (means[-1], means[:-_WINDOW]) if len(means) > 2 * _WINDOW else (0.0, [0.0])

    surged = (now_and_before(name) for name in ("update/grad_norm", "policy/kl_to_start"))
    if not all(now > _SURGE * median(before) for now, before in surged):
        return None
    for name, words in (("train/success", "success"), ("train/valid_format", "the share of valid formats")):
        now, before = now_and_before(name)
        if now < _FALL * max(before):
            return (
                f"Training may be collapsing: the gradient norm and the KL to the start have tripled, and {words} fell "
                f"from {max(before):.0%} to {now:.0%}. Try seq_mask_delta=0.003, method=sampo, or a lower lr."
            )
    return None
