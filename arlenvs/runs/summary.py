"""`summary.json`: the numbers of a run. Nothing here knows an environment."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from arlenvs.runs.manifest import FORMAT, EnvRecord, Manifest
from arlenvs.runs.statistics import bounded_mean, majority, pass_at_k
from arlenvs.runs.tally import Tally

OUTCOMES = ("success", "score")

_CUT_SHORT_LIMIT = 0.02
# A tag with more values names tasks more than it groups them.
_MOST_TAG_VALUES = 100


def summarise(
    manifest: Manifest,
    tallies: Mapping[str, Tally],
    damaged: Sequence[str] = (),
    rewards: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """`rewards` is what `Run.reward_summary` gives."""
    environments = {
        env_id: _environment(record, tallies[env_id], manifest, (rewards or {}).get(env_id, {}))
        for env_id, record in manifest.environments.items()
    }
    counts = {key: sum(env[key] for env in environments.values()) for key in ("planned", "finished", "errors")}
    warnings = [f"{env_id}: {warning}" for env_id, env in environments.items() for warning in _warnings(env)]
    if damaged:
        warnings.append(f"Damaged lines were skipped: {len(damaged)}. The first is {damaged[0]}.")
    return {
        "format": FORMAT,
        "policy": manifest.policy,
        "protocol": manifest.protocol,
        "samples": manifest.samples,
        **counts,
        "complete": all(env["finished"] >= env["planned"] for env in environments.values()),
        "environments": environments,
        "warnings": warnings,
    }


def planned_episodes(manifest: Manifest, record: EnvRecord, tally: Tally) -> int:
    """Where tries stop at a win, each task that is still open counts for one more."""
    if not manifest.until_success:
        return record.tasks * manifest.samples if record.episodes is None else record.episodes
    tasks, tries = np.unique(tally.tasks, return_counts=True)
    return len(tally) + record.tasks - len(np.union1d(tally.solved, tasks[tries >= manifest.samples]))


def _environment(record: EnvRecord, tally: Tally, manifest: Manifest, rewards: Mapping[str, Any]) -> dict[str, Any]:
    planned, finished, totals = planned_episodes(manifest, record, tally), len(tally), tally.totals
    # Both estimates need a fixed number of independent tries of each task.
    samples = 0 if manifest.until_success or manifest.branched_from else manifest.samples
    missing = max(planned - finished, 0)

    def per(total: str, count: float) -> float | None:
        return totals[total] / count if count else None

    # Long episodes meet more faults and are mostly losses, so the finished ones alone flatter a score.
    bounds = {
        name: {"worst": totals[name] / (finished + missing), "best": (totals[name] + missing) / (finished + missing)}
        for name in OUTCOMES
    }
    return {
        **record.model_dump(
            include={"data", "stand_in", "fingerprint", "split", "tasks", "skipped", "departures", "note"}
        ),
        "planned": planned,
        "finished": finished,
        "errors": len(tally.failed),
        **{name: bounded_mean(tally.outcome(name), tally.clusters) if finished else None for name in OUTCOMES},
        "bounds": bounds if missing else None,
        "solved_tasks": len(tally.solved) if manifest.until_success else None,
        "pass_at_k": _pass_at_each_k(tally, samples),
        "maj_at_k": {str(samples): majority(tally.outcome("success"), tally.tasks, tally.answers)}
        if samples > 1 and tally.answers.any()
        else {},
        "reward": per("reward", finished),
        "rewards": {name: part | {"missing": max(finished - part["scored"], 0)} for name, part in rewards.items()},
        "turns": per("turns", finished),
        "valid_format": per("format_valid", totals["turns"]),
        "valid_command": per("valid", totals["turns"]),
        "cut_short": per("cut_short", totals["turns"]),
        "tokens": {kind: int(totals[f"{kind}_tokens"]) for kind in ("prompt", "completion")}
        if totals["with_usage"]
        else None,
        "stop_reasons": dict(sorted(tally.stop_reasons.items())),
        "metrics": tally.metrics(tally.tag_sets.values()),
        "tags": _by_tag(tally),
    }


def _pass_at_each_k(tally: Tally, samples: int) -> dict[str, float]:
    ks = sorted({samples, *(2**power for power in range(samples.bit_length()))}) if samples and len(tally) else []
    rates = {str(k): pass_at_k(tally.outcome("success"), tally.tasks, k) for k in ks}
    return {k: rate for k, rate in rates.items() if rate is not None}


def _by_tag(tally: Tally) -> dict[str, dict[str, Any]]:
    sets_with: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for tags, number in tally.tag_sets.items():
        for tag, value in tags:
            sets_with[tag][value].append(number)

    def row(numbers: list[int]) -> dict[str, Any]:
        chosen = np.isin(tally.tag_set_numbers, numbers)
        estimates = {name: bounded_mean(tally.outcome(name)[chosen], tally.clusters[chosen]) for name in OUTCOMES}
        return {"episodes": int(chosen.sum()), **estimates, "metrics": tally.metrics(numbers)}

    return {
        tag: {value: row(numbers) for value, numbers in sorted(values.items())}
        for tag, values in sorted(sets_with.items())
        if len(values) <= _MOST_TAG_VALUES
    }


def _warnings(env: Mapping[str, Any]) -> Iterator[str]:
    if env["bounds"]:
        worst, best = env["bounds"]["success"].values()
        yield (
            f"only {env['finished']} of {env['planned']} episodes finished. "
            f"With the rest, success lies between {worst:.1%} and {best:.1%}."
        )
    if (env["cut_short"] or 0) > _CUT_SHORT_LIMIT:
        yield f"{env['cut_short']:.1%} of replies were cut short, which lowers the score. Raise --max-tokens."
    for name, part in env["rewards"].items():
        if part["missing"]:
            yield f"the reward {name} is missing for {part['missing']} episodes. Give it to 'arlenvs score' again."
    if overflows := env["stop_reasons"].get("context"):
        yield f"{overflows} of {env['finished']} episodes outgrew the context, and were scored as they stood."
