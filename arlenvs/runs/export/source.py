"""The turns that pass an export's filters, and how many each filter left."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import Field

from arlenvs.core.errors import DataError
from arlenvs.core.hashing import stable_hash
from arlenvs.core.options import Settings
from arlenvs.rollout.episode import Episode
from arlenvs.runs.run import Run, warn_damaged
from arlenvs.runs.scratch import scratch_database
from arlenvs.runs.values import task_key

_CONTENT = ("prompt", "completion", "messages", "chosen", "rejected", "images", "tools")
_SCHEMA = """
create table ranks (number integer primary key, task, score, reward, turns);
create table best (number integer primary key);
create table seen (key integer primary key);
"""


class Filters(Settings):
    success: bool = False
    min_score: float | None = Field(None, ge=0, le=1)
    best: int | None = Field(None, ge=1)
    valid_format: bool = False
    unique: bool = False


class Kept(NamedTuple):
    run: Run
    episode: Episode
    turns: list[int]

    def origin(self, turn: int) -> dict[str, Any]:
        return {
            "run": self.run.path.name,
            "env": self.episode.env,
            "task_id": self.episode.task_id,
            "sample": self.episode.sample,
            "turn": turn,
        }


ORIGIN_COLUMNS = {"run": str, "env": str, "task_id": str, "sample": int, "turn": int}


class Source:
    def __init__(self, runs: Sequence[Run], filters: Filters) -> None:
        self.runs, self.filters = runs, filters
        self.left: dict[str, int] = {}  # after each stage, in their order
        self.damaged: list[str] = []
        self._tables = scratch_database(_SCHEMA)
        if filters.best:
            self._choose_best(filters.best)

    def count(self, stage: str, number: int) -> int:
        self.left[stage] = self.left.get(stage, 0) + number
        return number

    def kept(self) -> Iterator[Kept]:
        """One pass over the runs. The counts begin again."""
        for number, (run, episode) in enumerate(self._passing()):
            if self.filters.best:
                is_best = self._tables.execute("select 1 from best where number = ?", (number,)).fetchone()
                if not self.count(f"episodes after --best {self.filters.best}", bool(is_best)):
                    continue
            # A branch's earlier turns are copies from its origin.
            turns = list(range(episode.branch["turn"] if episode.branch else 0, len(episode.turns)))
            self.count("turns", len(turns))
            if self.filters.valid_format:
                turns = [turn for turn in turns if episode.turns[turn].format_valid]
                self.count("turns after --valid-format", len(turns))
            yield Kept(run, episode, turns)

    def finished(self, rows: Iterable[dict[str, Any]], columns: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """The rows without duplicates, if asked. Where there are none, it raises and names the cause."""
        content, is_empty = [name for name in _CONTENT if name in columns], True
        for row in rows:
            if self.filters.unique:
                key = stable_hash([row[name] for name in content])
                is_new = self._tables.execute("insert or ignore into seen values (?)", (key,)).rowcount
                if not self.count("rows after --unique", is_new):
                    continue
            is_empty = False
            yield row
        if is_empty:
            stages = list(self.left.items())
            at = next(at for at, (_, count) in enumerate(stages) if not count)
            before = f", out of {stages[at - 1][1]} {stages[at - 1][0]}" if at else ""
            raise DataError(f"Nothing to export: there are no {stages[at][0]}{before}.")

    def close(self) -> None:
        self._tables.close()

    def _passing(self) -> Iterator[tuple[Run, Episode]]:
        self.left, least = {"finished episodes": 0}, self.filters.min_score
        for run in self.runs:
            for episode in run.episodes(self._note_damage):
                self.count("finished episodes", 1)
                if self.filters.success and not self.count("episodes after --success", bool(episode.success)):
                    continue
                if least is None or self.count(f"episodes after --min-score {least:g}", (episode.score or 0) >= least):
                    yield run, episode

    def _choose_best(self, count: int) -> None:
        rows = (
            (number, task_key(run, episode), episode.score, episode.reward, len(episode.turns))
            for number, (run, episode) in enumerate(self._passing())
        )
        self._tables.executemany("insert into ranks values (?, ?, ?, ?, ?)", rows)
        self._tables.execute(
            "insert into best select number from (select number, row_number() over "
            "(partition by task order by score desc, reward desc, turns, number) as place from ranks) where place <= ?",
            (count,),
        )

    def _note_damage(self, place: str) -> None:
        if place not in self.damaged:
            self.damaged.append(place)
            warn_damaged(place)
