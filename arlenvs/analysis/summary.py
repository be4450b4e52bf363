"""The numbers of one environment in a run, and its paired difference to another run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from arlenvs.analysis.failures import CAUSES
from arlenvs.analysis.statistics import Floats, Keys, bounded_mean, majority, mean_difference, pass_at_k
from arlenvs.analysis.tally import Tally

OUTCOMES = ("success", "score")

_CUT_SHORT_LIMIT = 0.02
_LEAST_WELL_FORMED = 0.5
# A tag with more values names tasks more than it groups them.
_MOST_TAG_VALUES = 100


def summarise_env(
    tally: Tally, *, planned: int, samples: int, until_success: bool, rewards: Mapping[str, Any]
) -> dict[str, Any]:
    """The numbers of one environment.

    Args:
        tally: Its finished episodes.
        planned: How many episodes it should have.
        samples: How many independent tries each task has, which pass@k and maj@k need. Otherwise 0.
        until_success: Whether a task's tries stop at its first win.
        rewards: The mean and the counts of each named reward.
    """
    finished = len(tally)
    totals = tally.totals
    missing = max(planned - finished, 0)

    def per(total: str, count: float) -> float | None:
        return totals[total] / count if count else None

    # Long episodes meet more faults and are mostly losses, so the finished ones alone flatter a score.
    bounds = {
        name: {"worst": totals[name] / (finished + missing), "best": (totals[name] + missing) / (finished + missing)}
        for name in OUTCOMES
    }
    return {
        "planned": planned,
        "finished": finished,
        "errors": len(tally.failed),
        **{name: bounded_mean(tally.outcome(name), tally.clusters) if finished else None for name in OUTCOMES},
        "bounds": bounds if missing else None,
        "solved_tasks": len(tally.solved) if until_success else None,
        "pass_at_k": _pass_at_each_k(tally, samples),
        "maj_at_k": {str(samples): majority(tally.outcome("success"), tally.tasks, tally.answers)}
        if samples > 1 and tally.answers.any()
        else {},
        "reward": per("reward", finished),
        "rewards": {name: part | {"missing": max(finished - part["scored"], 0)} for name, part in rewards.items()},
        "turns": per("turns", finished),
        "valid_format": per("format_valid", totals["turns"]),
        "valid_command": per("valid", totals["turns"]),
        "cut_short": per("cut_short", totals["replies"]),
        "tokens": {kind: int(totals[f"{kind}_tokens"]) for kind in ("prompt", "completion")}
        if totals["with_usage"]
        else None,
        **({"model_calls": per("model_calls", finished)} if totals["agents"] else {}),
        "stop_reasons": dict(sorted(tally.stop_reasons.items())),
        "failures": {cause: tally.failures[cause] for cause in CAUSES if tally.failures[cause]},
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


def warnings_about(env: Mapping[str, Any]) -> Iterator[str]:
    """What a reader must know before trusting the numbers that `summarise_env` gave."""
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
    if env["services"].get("approximate retrieval"):
        yield "retrieval was approximate, so some searches may have missed passages that an exact index finds."
    if len(env["graders"]) > 1:
        shares = " and ".join(f"version {version} judged {count}" for version, count in env["graders"].items())
        yield f"this run mixes versions of the grader: {shares} episodes. For one score, evaluate in a new folder."


def format_warnings(tally: Tally) -> Iterator[str]:
    """Signs that a score measures how a model and its server handle the format, and not how well it does the task."""
    totals = tally.totals
    if totals["offered_tools"] and not totals["called_tools"]:
        yield (
            "tools were offered, and the model never called one. The server's chat template may drop them, or the "
            "server may not parse calls. Give it a template with tools and a parser for them, or use -c actions=tags."
        )
    if totals["format_valid"] < _LEAST_WELL_FORMED * totals["turns"]:
        were_cut = 2 * totals["cut_short"] > totals["turns"] - totals["format_valid"]
        other_form = "-c actions=tags" if totals["offered_tools"] else "-c actions=tools if the model knows tool calls"
        remedy = (
            "Most of the others were cut short, so raise --max-tokens."
            if were_cut
            else f"Read a few with 'arlenvs view'. Try -c examples=RUN, or {other_form}. "
            "If reasoning is required, try -c think=optional."
        )
        yield (
            f"only {totals['format_valid'] / totals['turns']:.1%} of replies were well formed, so the score mostly "
            f"measures the format. {remedy}"
        )
    if totals["agents"] and not totals["model_calls"]:
        yield (
            "the agent never called its model through the gateway, so this is not that model's score. "
            "Give its client task.base_url and task.api_key."
        )
    if totals["agent_troubles"]:
        yield (
            f"in {totals['agent_troubles']:.0f} episodes the agent crashed or met a limit, and they were scored as "
            "they stood. Each one's `error` says how, and 'arlenvs view' shows it."
        )
    if totals["shrunk"]:
        yield (
            f"in {totals['shrunk']:.0f} episodes the server counted fewer prompt tokens as the conversation grew. "
            "It may cut prompts without a word, as Ollama does past OLLAMA_CONTEXT_LENGTH."
        )


def paired_difference(first: Tally, second: Tally) -> dict[str, Any] | None:
    """`second` minus `first` on the tasks that both have finished, or None if there are none."""
    common, in_first, _ = np.intersect1d(first.tasks, second.tasks, return_indices=True)
    if not len(common):
        return None
    differences = {name: _task_means(second, name, common) - _task_means(first, name, common) for name in OUTCOMES}
    clusters = first.clusters[in_first]
    return {"tasks": len(common), **{name: mean_difference(values, clusters) for name, values in differences.items()}}


def _task_means(tally: Tally, outcome: str, wanted: Keys) -> Floats:
    tasks, task_of, counts = np.unique(tally.tasks, return_inverse=True, return_counts=True)
    means: Floats = np.bincount(task_of, tally.outcome(outcome)) / counts
    return means[tasks.searchsorted(wanted)]
