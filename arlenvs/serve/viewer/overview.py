"""What is said of a run or a training folder as a whole: its progress, its curves, and how it differs from another."""

import math
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from arlenvs.analysis.failures import CAUSES
from arlenvs.errors import DataError
from arlenvs.runs.compare import compare
from arlenvs.runs.manifest import Manifest
from arlenvs.runs.storage import read_json
from arlenvs.serve.viewer.folders import MALFORMED, Line, Tail, stamp
from arlenvs.serve.viewer.index import LOGS, EpisodeRow, Index, Json

# A playing run rewrites `live.json` twice a second.
_DEAD_SECONDS = 10
_MOST_TAG_VALUES = 100
_CARD_FIELDS = ("data", "stand_in", "split", "finished", "success", "score", "turns")
_NOT_CURVES = ("format", "step", "episodes")
_MOST_POINTS = 400
_LAST_WARNINGS = 5


def is_playing(folder: Path) -> bool:
    try:
        return time.time() - (folder / "live.json").stat().st_mtime < _DEAD_SECONDS
    except OSError:
        return False


def progress(folder: Path, summary: Json) -> Json:
    planned = summary["planned"]
    finished = summary["finished"]
    failed = summary["errors"]
    state = "complete"
    running = 0
    if is_playing(folder):
        state = "running"
        with suppress(DataError, *MALFORMED):  # it may go at any moment
            running = int(read_json(folder / "live.json")["running"])
    elif finished < planned:
        state = "died" if (folder / "live.json").exists() else "incomplete"
    # The file lags by half a second, in which episodes that it counts may have finished.
    running = max(min(running, planned - finished), 0)
    failed = min(failed, max(planned - finished - running, 0))  # one that is played again counts as running
    counts = {"queued": max(planned - finished - failed - running, 0), "running": running}
    return {"state": state, "planned": planned, **counts, "finished": finished, "failed": failed}


def card(manifest: Manifest, summary: Json) -> Json:
    environments = summary["environments"].items()
    return {
        "policy": manifest.policy,
        "protocol": manifest.protocol,
        "created": manifest.created,
        **{key: int(summary[key]) for key in ("planned", "finished", "errors")},
        "environments": {env_id: {key: env[key] for key in _CARD_FIELDS} for env_id, env in environments},
    }


def stored_card(folder: Path) -> Json | None:
    """From `summary.json`, if nothing was written after it: a list of large runs then opens at once."""
    written = stamp(folder, "summary.json")
    if not written or any(other[-1] > written[-1][-1] for other in stamp(folder, "run.json", *LOGS)):
        return None
    if (folder / "live.json").exists():
        return None
    try:
        return card(Manifest.read(folder), read_json(folder / written[-1][0]))
    except (DataError, *MALFORMED):
        return None


def choices(index: Index) -> Json:
    """The values that each filter can take."""
    values = defaultdict(set)
    for tag, value in (pair for tags in index.tag_sets for pair in tags):
        values[tag].add(value)
    tags = (f"{tag}={value}" for tag, found in values.items() if len(found) <= _MOST_TAG_VALUES for value in found)
    failures = [env["failures"] for env in index.summary()["environments"].values()]
    causes = [cause for cause in CAUSES if any(cause in counts for counts in failures)]
    return {
        "only": list(index.manifest.environments),
        "cause": causes,
        "stop": sorted(+index.stop_reasons),
        "tag": sorted(tags),
    }


def differences(first: Index, second: Index, names: tuple[str, str]) -> Json:
    """The paired difference, and the tasks whose mean success or score differs, the largest gap first."""
    paired = compare(first, second)
    ours = _by_task(first)
    theirs = _by_task(second)
    shared = (task for task in ours if task in theirs and task[0] in paired["environments"])
    tasks = [task for key in shared if (task := _difference(ours[key], theirs[key]))]
    tasks.sort(key=lambda task: (-abs(task["gap"][0]), -abs(task["gap"][1]), task["env"], task["task"]))
    warnings = [warning.replace(str(first.path), names[0]) for warning in paired["warnings"]]
    gains = sum(task["gap"] > [0, 0] for task in tasks)
    ahead = [len(tasks) - gains, gains]
    policies = [run.manifest.policy for run in (first, second)]
    return {
        "environments": paired["environments"],
        "policies": policies,
        "warnings": warnings,
        "ahead": ahead,
        "tasks": tasks,
    }


def _by_task(index: Index) -> dict[tuple[str, str], list[EpisodeRow]]:
    tasks = defaultdict(list)
    for row in index.rows:
        if row.outcome != "error":
            tasks[row.env, row.task].append(row)
    return tasks


def _difference(ours: list[EpisodeRow], theirs: list[EpisodeRow]) -> Json | None:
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


def _result(row: EpisodeRow) -> tuple[float, float]:
    return float(row.outcome == "success"), row.score or 0.0


class Curves:
    """Not thread-safe."""

    def __init__(self, folder: Path) -> None:
        # By key, stage and step. A resumed training repeats steps, and the later line wins.
        self._values: defaultdict[str, defaultdict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
        self._warnings: list[str] = []
        self.card: Json = {"step": None, "episodes": None, "stage": None}
        self._tail = Tail(folder / "metrics.jsonl", self._take)
        self.advance = self._tail.advance
        self.is_replaced = self._tail.is_replaced

    def to_json(self) -> Json:
        curves = [
            {
                "key": key,
                "last": next(reversed(next(reversed(stages.values())).values())),
                "lines": [{"stage": stage, "points": _thinned(values)} for stage, values in stages.items()],
            }
            for key, stages in self._values.items()
        ]
        warnings = self._warnings[-_LAST_WARNINGS:]
        if damaged := self._tail.damaged:
            warnings.append(f"Damaged lines were skipped: {len(damaged)}. The first is {damaged[0]}.")
        return self.card | {"curves": curves, "warnings": warnings}

    def _take(self, record: Json, line: Line) -> None:
        step = int(record["step"])
        stage = str(record.get("stage") or "")
        numbers = {key: float(value) for key, value in record.items() if type(value) in (int, float)}
        self._warnings += [f"Step {step}: {warning}" for warning in record.get("warnings") or ()]
        self.card = {"step": step, "episodes": numbers.get("episodes", self.card["episodes"]), "stage": stage}
        for key, value in numbers.items():
            if key not in _NOT_CURVES and math.isfinite(value):
                self._values[key][stage][step] = value


def _thinned(values: dict[int, float]) -> list[tuple[int, float]]:
    """A chart has no room for more points, so neighbours are averaged."""
    points = sorted(values.items())
    size = math.ceil(len(points) / _MOST_POINTS)
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return [(group[-1][0], fmean(value for _, value in group)) for group in groups]
