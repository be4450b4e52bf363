"""`preference`: for each prompt, the reply with the best mean outcome against the one with the worst."""

import json
from collections.abc import Iterator
from contextlib import closing
from sqlite3 import Connection
from typing import Any

from arlenvs.core.hashing import stable_hash
from arlenvs.rollout.mistakes import MISTAKE
from arlenvs.runs.export.conversation import Layout
from arlenvs.runs.export.source import Kept, Source
from arlenvs.runs.scratch import scratch_database
from arlenvs.runs.values import task_key

_SCHEMA = "create table replies (prompt, key, reply, mistake, total, tries, primary key (prompt, key))"
_ADD = (
    "insert into replies values (?, ?, ?, ?, ?, 1) on conflict (prompt, key) "
    "do update set total = total + excluded.total, tries = tries + 1, mistake = min(mistake, excluded.mistake)"
)
_RANKED = (
    "select reply, total / tries as mean, mistake from replies where prompt = ? order by mean desc, tries desc, key"
)
_LEAST_MARGIN = 1e-9  # above the rounding of a mean


def table(source: Source, layout: Layout, by: str) -> tuple[dict[str, Any], Iterator[dict[str, Any]]]:
    more = {"env": str, "task_id": str, "turn": int, "chosen_outcome": float, "rejected_outcome": float}
    return layout.columns("prompt", "chosen", "rejected") | more, _rows(source, layout, by)


def _rows(source: Source, layout: Layout, by: str) -> Iterator[dict[str, Any]]:
    """Prompts are long and few of them pair, so a first pass keeps only their hashes."""
    with closing(scratch_database(_SCHEMA)) as replies:
        for kept in source.kept():
            outcome = float(kept.episode.total if by == "return" else kept.episode.score or 0)
            for number, prompt in _prompt_keys(kept):
                turn = kept.episode.turns[number]
                # Servers make up a new id for each call, so it does not tell replies apart.
                calls = [(call.name, call.arguments) for call in turn.reply.tool_calls]
                key = stable_hash(turn.reply.text, turn.reply.reasoning, calls)
                reply = json.dumps(layout.completion(turn.reply, number))
                replies.execute(_ADD, (prompt, key, reply, turn.player == MISTAKE, outcome))
        for kept in source.kept():
            for number, prompt in _prompt_keys(kept):
                pair = _take_pair(replies, prompt)
                if source.count(f"prompts whose replies differ in {by}", pair is not None):
                    where = {"env": kept.episode.env, "task_id": kept.episode.task_id, "turn": number}
                    yield layout.prompt(kept.episode, number) | (pair or {}) | where


def _prompt_keys(kept: Kept) -> Iterator[tuple[int, int]]:
    task = task_key(kept.run, kept.episode)
    return ((number, stable_hash(task, kept.episode.prompt(number), kept.episode.tools)) for number in kept.turns)


def _take_pair(replies: Connection, prompt: int) -> dict[str, Any] | None:
    ranked = replies.execute(_RANKED, (prompt,)).fetchall()
    replies.execute("delete from replies where prompt = ?", (prompt,))
    best = next((row for row in ranked if not row[2]), None)
    if best is None or best[1] - ranked[-1][1] < _LEAST_MARGIN:
        return None
    (chosen, high, _), (rejected, low, _) = best, ranked[-1]
    pair = {"chosen": json.loads(chosen), "rejected": json.loads(rejected)}
    return pair | {"chosen_outcome": high, "rejected_outcome": low}
