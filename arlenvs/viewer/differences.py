"""Two runs, task by task."""

from collections import defaultdict
from statistics import fmean

from arlenvs.runs.compare import compare
from arlenvs.viewer.index import Index, Json, Row


def differences(first: Index, second: Index, names: tuple[str, str]) -> Json:
    """The paired difference, and the tasks whose mean success or score differs, the largest gap first."""
    paired = compare(first, second)
    ours, theirs = _by_task(first), _by_task(second)
    shared = (task for task in ours if task in theirs and task[0] in paired["environments"])
    tasks = [task for key in shared if (task := _difference(ours[key], theirs[key]))]
    tasks.sort(key=lambda task: (-abs(task["gap"][0]), -abs(task["gap"][1]), task["env"], task["task"]))
    warnings = [warning.replace(str(first.path), names[0]) for warning in paired["warnings"]]
    gains = sum(task["gap"] > [0, 0] for task in tasks)
    ahead = [len(tasks) - gains, gains]
    return {"environments": paired["environments"], "warnings": warnings, "ahead": ahead, "tasks": tasks}


def _by_task(index: Index) -> dict[tuple[str, str], list[Row]]:
    tasks = defaultdict(list)
    for row in index.rows:
        if row.outcome != "error":
            tasks[row.env, row.task].append(row)
    return tasks


def _difference(ours: list[Row], theirs: list[Row]) -> Json | None:
    before, after = ([fmean(column) for column in zip(*map(_result, rows), strict=True)] for rows in (ours, theirs))
    gap = [round(new - old, 9) for old, new in zip(before, after, strict=True)]
    if not any(gap):
        return None
    # The samples that show the gap best: the better run's best, and the other's worst.
    picks = (min, max) if gap > [0, 0] else (max, min)
    sides = [
        {"success": means[0], "score": means[1], "samples": len(rows), "sample": pick(rows, key=_result).sample}
        for rows, means, pick in zip((ours, theirs), (before, after), picks, strict=True)
    ]
    return {"env": ours[0].env, "task": ours[0].task, "instruction": ours[0].instruction, "gap": gap, "sides": sides}


def _result(row: Row) -> tuple[float, float]:
    return float(row.outcome == "success"), row.score or 0.0
