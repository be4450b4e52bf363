"""The turns that pass an export's filters, and each as the messages that TRL and chat templates take."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from pydantic import Field

from arlenvs._support.hashing import stable_hash
from arlenvs._support.settings import Settings
from arlenvs.chat.messages import call_messages
from arlenvs.core.tags import opens_reasoning
from arlenvs.core.types import Episode, Message, ModelCall, Reply, calls_of
from arlenvs.datasets.writing import JSON
from arlenvs.errors import DataError
from arlenvs.runs.branch import task_key
from arlenvs.runs.run import Run, warn_damaged
from arlenvs.runs.storage import scratch_database

_CONTENT = ("prompt", "completion", "messages", "chosen", "rejected", "images", "tools")
_SCHEMA = """
create table ranks (number integer primary key, task, score, reward, turns);
create table best (number integer primary key);
create table seen (key integer primary key);
"""
ORIGIN_COLUMNS = {"run": str, "env": str, "task_id": str, "sample": int, "turn": int}


class Filters(Settings):
    success: bool = False
    min_score: float | None = Field(None, ge=0, le=1)
    best: int | None = Field(None, ge=1)
    valid_format: bool = False
    valid: bool = False
    unique: bool = False
    # Of preference pairs.
    min_margin: float | None = Field(None, gt=0)
    min_count: int | None = Field(None, ge=1)


class ChosenTurns(NamedTuple):
    """An episode that passed the filters, with its model calls that did. Our own loop makes one a turn."""

    run: Run
    episode: Episode
    calls: list[ModelCall]

    def origin(self, turn: int) -> dict[str, Any]:
        return {
            "run": self.run.path.name,
            "env": self.episode.env,
            "task_id": self.episode.task_id,
            "sample": self.episode.sample,
            "turn": turn,
        }


def is_rejected(episode: Episode, call: ModelCall) -> bool:
    """Whether the environment refused the command that this call led to. An agent's last calls may lead to none."""
    return call.turn < len(episode.turns) and not episode.turns[call.turn].valid


class TurnSource:
    """Streams the turns of some runs. What a filter must remember is kept on disk."""

    def __init__(self, runs: Sequence[Run], filters: Filters) -> None:
        self.runs = runs
        self.filters = filters
        self.left: dict[str, int] = {}  # after each stage, in their order
        self.damaged: list[str] = []
        self._tables = scratch_database(_SCHEMA)
        if filters.best:
            self._choose_best(filters.best)

    def count(self, stage: str, number: int) -> int:
        self.left[stage] = self.left.get(stage, 0) + number
        return number

    def chosen_turns(self) -> Iterator[ChosenTurns]:
        """One pass over the runs. The counts begin again."""
        for number, (run, episode) in enumerate(self._passing()):
            if self.filters.best:
                is_best = self._tables.execute("select 1 from best where number = ?", (number,)).fetchone()
                if not self.count(f"episodes after --best {self.filters.best}", bool(is_best)):
                    continue
            # A branch's earlier turns are copies from its origin.
            calls = list(islice(calls_of(episode), episode.branch["turn"] if episode.branch else 0, None))
            self.count("turns", len(calls))
            if self.filters.valid_format:
                malformed = {number for number, turn in enumerate(episode.turns) if not turn.format_valid}
                calls = [call for call in calls if call.turn not in malformed]
                self.count("turns after --valid-format", len(calls))
            if self.filters.valid:
                calls = [call for call in calls if not is_rejected(episode, call)]
                self.count("turns after --valid", len(calls))
            yield ChosenTurns(run, episode, calls)

    def finished(self, rows: Iterable[dict[str, Any]], columns: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """The rows without duplicates, if asked. Where there are none, it raises and names the cause."""
        content = [name for name in _CONTENT if name in columns]
        is_empty = True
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
        self.left = {"finished episodes": 0}
        least = self.filters.min_score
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


class Layout(NamedTuple):
    """What any of the runs needs. All rows then have one shape, which Arrow requires."""

    images: bool
    tools: bool

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Layout":
        records = [record for run in runs for record in run.manifest.environments.values()]
        may_call = (record.chat.get("actions") == "tools" or "agent" in record.policy for record in records)
        has_images = any(record.chat.get("images") for record in records)
        return cls(has_images or any((run.path / "images").is_dir() for run in runs), any(may_call))

    def columns(self, *conversations: str) -> dict[str, Any]:
        # In a struct, a key that a message lacks would come back as null, and chat templates take it for present.
        message = JSON if self.images or self.tools else {"role": str, "content": str}
        extras = {"images": [str]} if self.images else {}
        return {name: [message] for name in conversations} | extras | ({"tools": str} if self.tools else {})

    def prompt(self, call: ModelCall) -> dict[str, Any]:
        """The `prompt` column, and those that go with it."""
        images: list[str] = []
        row: dict[str, Any] = {"prompt": [self._shaped(message, images) for message in call.messages]}
        row |= {"images": images} if self.images else {}
        return row | ({"tools": json.dumps(call.tools or [])} if self.tools else {})

    def completion(self, reply: Reply, turn: int) -> list[Message]:
        text = f"<think>{reply.text}" if opens_reasoning(reply.text) else reply.text
        text = f"<think>{reply.reasoning}</think>{text}" if reply.reasoning else text
        calls = {"tool_calls": call_messages(reply, turn + 1)} if reply.tool_calls and self.tools else {}
        return [self._shaped({"role": "assistant", "content": text} | calls, [])]

    def _shaped(self, message: Message, images: list[str]) -> Message:
        """With images, each is a mark in the message and a data URL in `images`."""
        if not self.images:
            return message
        content = message["content"]
        parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
        for url in (part["image_url"]["url"] for part in parts if "image_url" in part):
            if not url.startswith("data:image/"):  # a trainer would open it as a path or an address
                raise DataError(f"The picture {url!r:.80} is missing from its run folder.")
            images.append(url)
        return message | {"content": [{"type": "image"} if "image_url" in part else part for part in parts]}
