"""The numbers that a step logs, and the signature of a collapse."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress, product
from statistics import fmean, median

import torch
from torch import Tensor

from arlenvs import Episode
from arlenvs.rollout.tokens import token_rows
from arlenvs_train.algorithms import Group, Objective, Switches, Tokens
from arlenvs_train.algorithms.filters import success_of
from arlenvs_train.algorithms.losses import kl
from arlenvs_train.algorithms.values import ValueLoss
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
    for name in dict.fromkeys(name for episode in episodes for name in episode.roles):
        scored = (episode for episode in episodes if name in episode.roles)
        samples[f"reward/{name}"] = [sum(turn.parts[name] for turn in episode.turns) for episode in scored]
    if recipe.adaptive or recipe.variants:
        samples["curriculum/mixed_groups"] = [0 < success_of(group.episodes) < 1 for group in played if group.episodes]
        trials = [group for group in played if group.task.parent_success is not None and group.episodes]
        samples["curriculum/accepted_variants"] = [not group.is_rejected for group in trials]
        samples["curriculum/on_variants"] = [group.task.task_id != group.task.listed_id for group in played]
    if len(recipe.env) > 1:
        for entry, label in enumerate(labels(recipe)):
            own = (episode for group in played if group.task.entry == entry for episode in group.episodes)
            samples[f"train/success/{label}"] = [bool(episode.success) for episode in own]
            if recipe.adaptive:
                samples[f"curriculum/share/{label}"] = [group.task.entry == entry for group in played]
    means = {name: fmean(values) for name, values in samples.items() if values}  # type: ignore[arg-type]
    return (
        means
        | (_of_trees(episodes) if recipe.branching else {})
        | {
            "groups/played": len(played),
            "groups/trained": len(kept),
            "groups/dropped": sum(not group.episodes for group in played),
            "groups/stale": sum(group.is_stale for group in played),
            "groups/errors": sum(len(group.errors) for group in played),
        }
    )


def _of_trees(episodes: Sequence[Episode]) -> dict[str, float]:
    """A fork's first turns are its parent's, and were not sampled again."""
    forks = [(episode, episode.branch["turn"]) for episode in episodes if episode.branch]
    saved = sum(len(turn.reply.token_ids or ()) for episode, shared in forks for turn in episode.turns[:shared])
    trained = sum(len(turn.reply.token_ids or ()) for episode in episodes for turn in episode.turns)
    return {"branching/forks": len(forks), "branching/tokens_saved": saved, "branching/tokens_sampled": trained - saved}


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


def of_updates(updates: Sequence[tuple[Objective, Update]], *, with_kl: bool) -> dict[str, float]:
    """Token means over the whole step, of the policy as each mini-batch met it. The KL needs the reference's scores."""
    if not updates:
        return {}
    values: defaultdict[str, list[Tensor]] = defaultdict(list)
    met = [(o.tokens._replace(log_prob=u.scores.log_prob), o.ref_log_prob, u.scores.entropy) for o, u in updates]
    for (objective, _), (tokens, _, entropy) in zip(updates, met, strict=True):
        for name, flags in clipping(tokens._replace(mask=objective.policy_weights > 0), objective.switches).items():
            values[name].append(flags)
        values["policy/entropy"].append(entropy[tokens.mask])
    finite = [update for _, update in updates if math.isfinite(update.grad_norm)]
    terms = [name for name in (finite[0].terms if finite else ()) if with_kl or name != "kl"]
    return {
        **{name: _mean(parts) for name, parts in values.items()},
        **{f"loss/{name}": fmean(update.terms[name] for update in finite) for name in terms},
        **({"update/grad_norm": fmean(update.grad_norm for update in finite)} if finite else {}),
        "update/skipped": len(updates) - len(finite),
        "update/staleness": len(updates) - 1,
        "update/first_ratio_error": float((met[0][0].ratio - 1).abs().max()),
        "rows/masked": sum(int((o.tokens.mask.any(1) & ~o.policy_weights.any(1)).sum()) for o, _ in updates),
        **(_of_kl(met) if with_kl else {}),
    }


def of_kl_sample(tokens: Tokens, ref_log_prob: Tensor, entropy: Tensor) -> dict[str, float]:
    """What `of_updates` says of the KL, from a few rows as they were before any update."""
    values = _of_kl([(tokens, ref_log_prob, entropy)]) if tokens.mask.any() else {}
    return values | {"loss/kl": values["policy/kl_to_start"]} if values else {}


def of_critic(values: Tensor, targets: Tensor, updates: Sequence[tuple[ValueLoss, Update]]) -> dict[str, float]:
    """`values` and `targets` are those of the trained tokens, before any update."""
    if not updates:
        return {}
    return {
        "critic/loss": fmean(update.terms["total"] for _, update in updates),
        "critic/grad_norm": fmean(update.grad_norm for _, update in updates),
        "critic/clip_fraction": _mean([value_clipping(loss, update.scores[0]) for loss, update in updates]),
        "critic/value": float(values.mean()),
        "critic/explained_variance": 1 - float((targets - values).var(correction=0) / targets.var(correction=0)),
    }


def value_clipping(loss: ValueLoss, values: Tensor) -> Tensor:
    """For each token that counts, whether its clipped error is the larger."""
    plain, clipped = loss.errors(list(range(len(values))), values)
    return (clipped > plain)[loss.weights > 0]


def of_judge(of_learning: Mapping[str, float]) -> dict[str, float]:
    """The few that matter of the numbers that `learn` gives for a judge."""
    names = {"rows/count": "judge/rows", "update/grad_norm": "judge/grad_norm", "policy/entropy": "judge/entropy"}
    names |= {"policy/sampler_gap": "judge/sampler_gap"}
    return {ours: of_learning[name] for name, ours in names.items() if name in of_learning}


def _mean(parts: Sequence[Tensor]) -> float:
    return float(torch.cat(list(parts)).double().mean().nan_to_num())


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


def _of_kl(met: Sequence[tuple[Tokens, Tensor, Tensor]]) -> dict[str, float]:
    """The KL to the reference model, and which rows it comes from. Entropy is high above the step's median."""
    parts = []
    by_token = []
    for tokens, ref_log_prob, entropies in met:
        divergences = kl(tokens.log_prob, ref_log_prob)
        by_token.append(divergences[tokens.mask])
        divergence = torch.where(tokens.mask, divergences, 0).sum(1, keepdim=True)
        means = (tokens.row_mean(matrix) for matrix in (tokens.advantage, tokens.log_ratio, entropies))
        parts.append(torch.cat([*means, divergence], 1)[tokens.mask.any(1)])
    advantage, log_ratio, entropy, divergence = torch.cat(parts).T
    sides = (
        {"negative": advantage < 0, "positive": advantage >= 0},
        {"ratio_below_1": log_ratio < 0, "ratio_from_1": log_ratio >= 0},
        {"low_entropy": entropy <= entropy.median(), "high_entropy": entropy > entropy.median()},
    )
    total = float(divergence.sum()) or 1.0
    return {"policy/kl_to_start": _mean(by_token)} | {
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
