"""`rewards.jsonl`: a line for each episode and reward. The last one with the reward's current id counts."""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from arlenvs.core.hashing import stable_hash
from arlenvs.rewards.base import Part, with_parts
from arlenvs.rollout.episode import Episode
from arlenvs.runs.manifest import Manifest
from arlenvs.runs.scratch import scratch_database
from arlenvs.runs.storage import read_lines

FILE = "rewards.jsonl"


def line_of(episode: Episode, name: str, reward_id: str, part: Part) -> dict[str, Any]:
    which = {"env": episode.env, "task_id": episode.task_id, "sample": episode.sample}
    return which | {"name": name, "id": reward_id, "values": part.values, "counts": dict(part.counts)}


class Parts:
    def __init__(self, folder: Path, manifest: Manifest, damaged: Callable[[str], None]) -> None:
        self._manifest = manifest
        self._table = scratch_database("create table parts (key integer primary key, env, name, total, value, counts)")
        for place, line in read_lines(folder / FILE, damaged) if manifest.rewards else ():
            try:
                self._add(line)
            except (KeyError, TypeError, ValueError, AttributeError):
                damaged(place)

    def values(self, episode: Episode, name: str) -> list[float] | None:
        key = stable_hash(episode.env, episode.task_id, episode.sample, name)
        found = self._table.execute("select value from parts where key = ?", (key,)).fetchone()
        return found and json.loads(found[0])  # type: ignore[no-any-return]

    def joined(self, episode: Episode) -> Episode:
        roles = {name: record.role for name, record in self._manifest.rewards.items()}
        return with_parts(episode, roles, {name: self.values(episode, name) for name in roles}) if roles else episode

    def summary(self) -> dict[str, Any]:
        """For each environment and reward: the mean sum of an episode, how many were scored, and the counts."""
        names = self._manifest.rewards
        return {env: {name: self._summary(env, name) for name in names} for env in self._manifest.environments}

    def close(self) -> None:
        self._table.close()

    def _summary(self, env: str, name: str) -> dict[str, Any]:
        rows = "from parts where env = ? and name = ?"
        mean, scored = self._table.execute(f"select avg(total), count(total) {rows}", (env, name)).fetchone()
        counts: Counter[str] = Counter()
        for text, times in self._table.execute(f"select counts, count(*) {rows} group by counts", (env, name)):
            counts.update({event: count * times for event, count in json.loads(text).items()})
        return {"mean": mean, "scored": scored, "counts": dict(counts)}

    def _add(self, line: dict[str, Any]) -> None:
        record = self._manifest.rewards.get(line["name"])
        if record and record.id == line["id"]:
            key = stable_hash(line["env"], line["task_id"], line["sample"], line["name"])
            values = None if line["values"] is None else [float(value) for value in line["values"]]
            counts = {event: int(count) for event, count in line["counts"].items()}
            total = None if values is None else sum(values)
            row = key, str(line["env"]), line["name"], total, json.dumps(values), json.dumps(counts)
            self._table.execute("insert or replace into parts values (?, ?, ?, ?, ?, ?)", row)
