"""A run that is read once and then followed, so that no request costs a pass over its files."""

import json
import math
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from arlenvs.analysis.failures import cause_of
from arlenvs.analysis.tally import Tally
from arlenvs.runs.findings import DIAGNOSIS, Findings
from arlenvs.runs.run import Run, summarise_rewards
from arlenvs.serve.viewer.folders import Line, NotFoundError, Stamp, Tail, stamp

Json = dict[str, Any]
Key = tuple[str, str, int]  # environment, task id and sample
Tags = tuple[tuple[str, str], ...]

LOGS = ("episodes.jsonl", "errors.jsonl", "rewards.jsonl")

_READ_ONCE = ("run.json", DIAGNOSIS)
_INSTRUCTION_CHARS = 200
# A playing run is summed up again only after this many times what the last summary took.
_SUMMARY_REST = 4
_SURROGATE = re.compile("[\ud800-\udfff]")


class EpisodeRow(NamedTuple):
    """What a list shows of an episode, and where the rest is."""

    env: str
    task: str
    sample: int
    outcome: str  # success, failure or error
    score: float | None
    reward: float
    turns: int
    stop: str
    instruction: str  # its start
    cause: str | None  # of a failure
    tags: Tags
    line: Line

    @property
    def key(self) -> Key:
        return self.env, self.task, self.sample

    def whole_instruction(self) -> str:
        """It is read from the file, where the row holds only a part."""
        is_cut = len(self.instruction) == _INSTRUCTION_CHARS
        return _instruction(json.loads(self.line.read())) if is_cut else self.instruction

    def to_json(self) -> Json:
        return dict(zip(self._fields, self[:-1], strict=False)) | {"tags": dict(self.tags)}


class Index(Run):
    """Each episode has one row: its finished try, or else its last error. Not thread-safe."""

    def __init__(self, path: Path) -> None:
        self._settled_stamp = stamp(path, *_READ_ONCE)
        super().__init__(path)
        self.findings = Findings(path)
        self.rows: list[EpisodeRow] = []
        self.revision = 0  # rises when a row is replaced, and not when one is added
        self.stop_reasons: Counter[str] = Counter()
        self.tag_sets: dict[Tags, Tags] = {}
        self._numbers: dict[Key, int] = {}
        self._tallies = {env_id: Tally() for env_id in self.manifest.environments}
        self._parts: dict[str, dict[Key, list[float] | None]] = {name: {} for name in self.manifest.rewards}
        takers = (self._take_episode, self._take_error, self._take_part)
        self._tails = [Tail(path / name, take) for name, take in zip(LOGS, takers, strict=True)]
        self._stamp: Stamp = ()
        self._summary: tuple[Stamp, float, Json] | None = None

    def is_replaced(self) -> bool:
        return stamp(self.path, *_READ_ONCE) != self._settled_stamp or any(tail.is_replaced() for tail in self._tails)

    def advance(self) -> None:
        # Taken first, so that a line which lands during the reading counts as a change next time.
        self._stamp = stamp(self.path, *LOGS)
        for tail in self._tails:
            tail.advance()

    def _tallies_and_rewards(self, damaged: Callable[[str], None]) -> tuple[dict[str, Tally], Json]:
        episodes, errors, _ = self._tails  # `summarise_rewards` reports the damage in the last
        for place in (*episodes.damaged, *errors.damaged):
            damaged(place)
        # Without the folder's path, since a report is shared.
        return self._tallies, summarise_rewards(self, lambda place: damaged(place.removeprefix(f"{self.path}{os.sep}")))

    def summary(self) -> Json:
        started = time.monotonic()
        if self._summary is not None:
            summed, rested, summary = self._summary
            if summed == self._stamp or (started < rested and (self.path / "live.json").exists()):
                return summary
        summary = super().summary()
        ended = time.monotonic()
        self._summary = self._stamp, ended + _SUMMARY_REST * (ended - started), summary
        return summary

    def number(self, key: Key) -> int:
        if key not in self._numbers:
            raise NotFoundError(f"This run has no sample {key[2]} of task {key[1]!r} in {key[0]}.")
        return self._numbers[key]

    def parts(self, row: EpisodeRow) -> dict[str, list[float] | None]:
        """Each named reward, turn by turn. None is one that is missing, which is not 0."""
        found = {name: values.get(row.key) for name, values in self._parts.items()}
        return {name: values if values is None or len(values) == row.turns else None for name, values in found.items()}

    def _take_episode(self, record: Json, line: Line) -> None:
        record = dict(self.findings.joined(record))
        outcome = "success" if record["success"] else "failure"
        self._add(record, self._row(record, line, outcome, float(record["score"])), Tally.add)

    def _take_error(self, record: Json, line: Line) -> None:
        self._add(record, self._row(record, line, "error", None), Tally.add_error)

    def _take_part(self, record: Json, line: Line) -> None:
        reward = self.manifest.rewards.get(record["name"])
        values = record["values"]
        if reward and record["id"] == reward.id:
            self._parts[record["name"]][_key(record)] = None if values is None else list(map(_finite, values))

    def _add(self, record: Json, row: EpisodeRow, count: Callable[[Tally, Json], None]) -> None:
        count(self._tallies[row.env], record)
        number = self._numbers.setdefault(row.key, len(self.rows))
        if number == len(self.rows):
            self.rows.append(row)
        elif self.rows[number].outcome == "error":
            self.stop_reasons[self.rows[number].stop] -= 1
            self.rows[number] = row
            self.revision += 1
        else:
            return
        self.stop_reasons[row.stop] += 1

    def _row(self, record: Json, line: Line, outcome: str, score: float | None) -> EpisodeRow:
        turns = record["turns"]
        tags = tuple((name, str(value)) for name, value in record.get("tags", {}).items())
        return EpisodeRow(
            *_key(record),
            outcome,
            score,
            _finite(sum(turn.get("reward") or 0.0 for turn in turns)),
            len(turns),
            sys.intern(str(record["stop_reason"])),
            sys.intern(_instruction(record)[:_INSTRUCTION_CHARS]),
            None if outcome == "error" else cause_of(record),
            self.tag_sets.setdefault(tags, tags),
            line,
        )


def _instruction(record: Mapping[str, Any]) -> str:
    return str(record.get("info", {}).get("instruction") or "")


def _key(record: Json) -> Key:
    # A browser cannot put a lone surrogate in an address.
    return sys.intern(record["env"]), _SURROGATE.sub("\ufffd", record["task_id"]), int(record["sample"])


def _finite(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError(f"{value} is not a reward")
    return float(value)
