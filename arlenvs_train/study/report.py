"""The study that `compare` writes: a table, plots, and the settings in which its methods differ."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import arlenvs
from arlenvs_train.config.recipe import Recipe
from arlenvs_train.evaluation import run_paths
from arlenvs_train.folder import read_json, read_metrics, write_json

ByEnv = dict[str, dict[str, float]]  # a run's mean and interval for each of its environments

_PLOTTED = {
    "train/success": "Training success",
    "validation/success": "Validation success",
    "policy/kl_to_start": "KL to the start",
    "update/grad_norm": "Gradient norm",
    "clip/lower": "Clipped below",
    "clip/upper": "Clipped above",
}
_AXES = ("step", "episodes")
_SMOOTHED_POINTS = 25


def cell_path(folder: Path, label: str, seed: int) -> Path:
    return folder / label / f"seed-{seed}"


def write_study(folder: Path, arms: Mapping[str, Recipe], seeds: int, before: Mapping[str, float]) -> dict[str, Any]:
    cells = {label: [cell_path(folder, label, seed) for seed in range(seeds)] for label in arms}
    first = next(iter(arms))
    table = {label: _row(arm, cells[label], cells[first], folder / "start") for label, arm in arms.items()}
    study = {**before, "seeds": seeds, "methods": table, "settings": _differing(arms)}
    for axis in _AXES:
        _plot(cells, axis, folder / f"by-{axis}.png")
    write_json(folder / "study.json", study)
    plots = "".join(f"\n![Curves by {axis}](by-{axis}.png)\n" for axis in _AXES)
    (folder / "study.md").write_text(f"# Study\n\n{as_text(study)}\n{plots}", encoding="utf-8")
    return study


def as_text(study: Mapping[str, Any]) -> str:
    first = next(iter(study["methods"]))
    settings = study["settings"]
    results = [
        [
            label,
            *(_shown(row[key], sign) for key, sign in (("success", ""), ("greedy", ""), ("gain", "+"), ("lead", "+"))),
            f"{row['episodes']:,.0f}",
        ]
        for label, row in study["methods"].items()
    ]
    differing = [[label, *(str(values[label]) for values in settings.values())] for label in study["methods"]]
    return "\n".join(
        [
            f"Test success in percent: the mean of {study['seeds']} seeds, with a 95% interval over seeds and tasks. "
            f"The start has {100 * study['before']:.1f}, and {100 * study['before_greedy']:.1f} when greedy.\n",
            *_table(
                ["Method", "Success", "Greedy", "Over the start", f"Over {first}, seed by seed", "Episodes"], results
            ),
            *(
                ["\nThe settings in which they differ:\n", *_table(["Method", *settings], differing)]
                if settings
                else []
            ),
        ]
    )


def _row(arm: Recipe, cells: Sequence[Path], first_cells: Sequence[Path], start: Path) -> dict[str, Any]:
    results = [read_json(cell / "result.json") for cell in cells]
    sampled, greedy, firsts = (
        [run_paths(arm, cell / "test/after" / how) for cell in paths]
        for paths, how in ((cells, "sampled"), (cells, "greedy"), (first_cells, "sampled"))
    )
    gains = [_differences(run_paths(arm, start / "test/before/sampled"), runs) for runs in sampled]
    return {
        "success": _over_seeds(list(map(_successes, sampled))),
        "greedy": _over_seeds(list(map(_successes, greedy))),
        "gain": _over_seeds(gains),
        "lead": None if cells == first_cells else _over_seeds(list(map(_differences, firsts, sampled))),
        "episodes": fmean(result["episodes"] for result in results),
        "seeds": [result | {"gain_paired_by_task": paired} for result, paired in zip(results, gains, strict=True)],
    }


def _successes(runs: Sequence[Path]) -> list[ByEnv]:
    return [{env: own["success"] for env, own in arlenvs.Run(run).summary()["environments"].items()} for run in runs]


def _differences(firsts: Sequence[Path], seconds: Sequence[Path]) -> list[ByEnv]:
    """Paired by task."""
    pairs = map(arlenvs.compare, firsts, seconds)
    return [{env: own["success"] for env, own in pair["environments"].items()} for pair in pairs]


def _over_seeds(seeds: Sequence[Sequence[ByEnv]]) -> dict[str, float | None]:
    """The mean, with an interval that adds the noise of the test's tasks to the spread of the seeds.

    All seeds play the same tasks, so more seeds do not lessen that noise. Environments weigh the same. One seed says
    nothing of their spread, and so gets no interval.
    """
    estimates = [[estimate for run in runs for estimate in run.values()] for runs in seeds]
    means = [fmean(estimate["mean"] for estimate in own) for own in estimates]
    mean = fmean(means)
    high = arlenvs.mean_interval(means)["high"]
    if high is None:
        return {"mean": mean, "low": None, "high": None}
    by_seeds = high - mean

    def reach(end: str) -> float:
        by_tasks = (math.hypot(*(each[end] - each["mean"] for each in own)) / len(own) for own in estimates)
        return math.hypot(by_seeds, fmean(by_tasks))

    return {"mean": mean, "low": mean - reach("low"), "high": mean + reach("high")}


def _differing(arms: Mapping[str, Recipe]) -> dict[str, dict[str, Any]]:
    dumps = {label: arm.model_dump(mode="json", exclude={"method", "env"}) for label, arm in arms.items()}
    for label, arm in arms.items():  # by name, since a judge's settings hold its address
        dumps[label]["rewards"] = " + ".join(reward.name for reward in arlenvs.rewards.parse(arm.rewards))
    first = next(iter(dumps.values()))
    keys = (key for key in first if any(dump[key] != first[key] for dump in dumps.values()))
    return {key: {label: dump[key] for label, dump in dumps.items()} for key in keys}


def _shown(estimate: Mapping[str, float | None] | None, sign: str) -> str:
    """Student's interval over a few seeds can pass what is possible."""
    ends = [
        f"{100 * min(max(end, -1 if sign else 0), 1):{sign}.1f}" for end in (estimate or {}).values() if end is not None
    ]
    return "{} [{}, {}]".format(*ends) if len(ends) > 1 else "".join(ends)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in (headings, ["-" * width for width in widths], *rows):
        yield f"| {' | '.join(map(str.ljust, row, widths))} |"


def _plot(cells: Mapping[str, Sequence[Path]], axis: str, file: Path) -> None:
    """Each method's mean, within the range of its seeds."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 6.5), layout="constrained")
    logs = {label: [read_metrics(cell) for cell in paths] for label, paths in cells.items()}
    logged = {key for seeds in logs.values() for log in seeds for line in log for key in line}
    for place, key in enumerate(filter(logged.__contains__, _PLOTTED), 1):
        chart = figure.add_subplot(2, 3, place, title=_PLOTTED[key], xlabel=axis)
        chart.locator_params(axis="x", nbins=5)
        chart.spines[["top", "right"]].set_visible(False)
        for number, (label, seeds) in enumerate(logs.items()):
            curves = [np.array([(line[axis], line[key]) for line in log if key in line]) for log in seeds]
            if all(map(len, curves)):
                xs = curves[0][:, 0][curves[0][:, 0] <= min(curve[-1, 0] for curve in curves) + 1e-9]
                window = np.ones(max(len(xs) // _SMOOTHED_POINTS, 1))
                xs = xs if len(xs) else curves[0][:1, 0]
                ys = np.array([np.convolve(np.interp(xs, *curve.T), window / len(window), "valid") for curve in curves])
                xs = np.convolve(xs, window / len(window), "valid")
                chart.plot(xs, ys.mean(0), color=f"C{number}", linestyle="--" if number >= 10 else "-", label=label)
                chart.fill_between(xs, ys.min(0), ys.max(0), color=f"C{number}", alpha=0.12, linewidth=0)
    if figure.axes:
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=8, frameon=False)
    figure.savefig(file, dpi=100)
