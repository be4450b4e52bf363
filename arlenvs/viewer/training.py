"""The curves of a training folder, from its `metrics.jsonl`."""

import math
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from arlenvs.viewer.index import Json
from arlenvs.viewer.tail import Line, Tail

_NOT_CURVES = ("format", "step", "episodes")
_MOST_POINTS = 400
_LAST_WARNINGS = 5


class Curves:
    """Not thread-safe."""

    def __init__(self, folder: Path) -> None:
        # By key, stage and step. A resumed training repeats steps, and the later line wins.
        self._values: defaultdict[str, defaultdict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
        self._warnings: list[str] = []
        self._latest: Json = {"step": None, "episodes": None, "stage": None}
        self._tail = Tail(folder / "metrics.jsonl", self._take)
        self.advance, self.is_replaced = self._tail.advance, self._tail.is_replaced

    def card(self) -> Json:
        return dict(self._latest)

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
        return self.card() | {"curves": curves, "warnings": warnings}

    def _take(self, record: Json, line: Line) -> None:
        step, stage = int(record["step"]), str(record.get("stage") or "")
        numbers = {key: float(value) for key, value in record.items() if type(value) in (int, float)}
        self._warnings += [f"Step {step}: {warning}" for warning in record.get("warnings") or ()]
        self._latest = {"step": step, "episodes": numbers.get("episodes", self._latest["episodes"]), "stage": stage}
        for key, value in numbers.items():
            if key not in _NOT_CURVES and math.isfinite(value):
                self._values[key][stage][step] = value


def _thinned(values: dict[int, float]) -> list[tuple[int, float]]:
    """A chart has no room for more points, so neighbours are averaged."""
    points = sorted(values.items())
    size = math.ceil(len(points) / _MOST_POINTS)
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return [(group[-1][0], fmean(value for _, value in group)) for group in groups]
