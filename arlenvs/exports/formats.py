"""The three formats of an export. Each gives its columns, and its rows as they stream."""

import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from itertools import accumulate
from math import inf
from sqlite3 import Connection
from typing import Any

from arlenvs._support.hashing import stable_hash
from arlenvs.core.types import Episode, ModelCall
from arlenvs.errors import DataError
from arlenvs.exports.source import ORIGIN_COLUMNS, ChosenTurns, Filters, Layout, TurnSource, is_rejected
from arlenvs.policies.expert import MISTAKE
from arlenvs.rewards.shaping import distances
from arlenvs.runs.branch import Values, task_key
from arlenvs.runs.rebuild import recorded_specs
from arlenvs.runs.storage import scratch_database

_SCHEMA = "create table replies (prompt, key, reply, mistake, invalid, total, tries, primary key (prompt, key))"
_ADD = (
    "insert into replies values (?, ?, ?, ?, ?, ?, 1) on conflict (prompt, key) "
    "do update set total = total + excluded.total, tries = tries + 1, mistake = min(mistake, excluded.mistake)"
)
_RANKED = (
    "select reply, total / tries as mean, mistake, invalid from replies where prompt = ? and tries >= ? "
    "order by mean desc, tries desc, key"
)
_ROUNDING = 1e-9  # above that of a mean
_PLAY = {"command": str, "player": str, "format_valid": bool, "valid": bool, "success": bool, "score": float}
_SIGNALS = {"reward": float, "return": float, "distance": float, "progress": float, "lost": bool}


def sft_table(source: TurnSource, layout: Layout, messages: bool) -> tuple[dict[str, Any], Iterator[dict[str, Any]]]:
    """A row for each model call, in which only the reply is trained."""
    conversations = ("messages",) if messages else ("prompt", "completion")
    columns = layout.columns(*conversations) | ORIGIN_COLUMNS | {"success": bool, "score": float}
    return columns, _sft_rows(source, layout, messages)


def _sft_rows(source: TurnSource, layout: Layout, messages: bool) -> Iterator[dict[str, Any]]:
    for chosen in source.chosen_turns():
        episode = chosen.episode
        for call in chosen.calls:
            if source.count("turns that are not mixed-in mistakes", not _is_mistake(episode, call)):
                row = layout.prompt(call) | {"completion": layout.completion(call.reply, call.turn)}
                if messages:
                    row = {"messages": row.pop("prompt") + row.pop("completion")} | row
                yield row | chosen.origin(call.turn) | {"success": episode.success, "score": episode.score}


def _is_mistake(episode: Episode, call: ModelCall) -> bool:
    return (call.reply.player if episode.agent else episode.turns[call.turn].player) == MISTAKE


def preference_table(source: TurnSource, layout: Layout, by: str) -> tuple[dict[str, Any], Iterator[dict[str, Any]]]:
    """For each prompt, the reply with the best mean outcome against the one with the worst."""
    more = {"env": str, "task_id": str, "turn": int, "chosen_outcome": float, "rejected_outcome": float}
    return layout.columns("prompt", "chosen", "rejected") | more, _preference_rows(source, layout, by)


def _preference_rows(source: TurnSource, layout: Layout, by: str) -> Iterator[dict[str, Any]]:
    """Prompts are long and few of them pair, so a first pass keeps only their hashes."""
    with closing(scratch_database(_SCHEMA)) as replies:
        for chosen in source.chosen_turns():
            outcome = float(chosen.episode.total if by == "return" else chosen.episode.score or 0)
            for call, prompt in _prompt_keys(chosen):
                # Servers make up a new id for each tool call, so it does not tell replies apart.
                made = [(each.name, each.arguments) for each in call.reply.tool_calls]
                key = stable_hash(call.reply.text, call.reply.reasoning, made)
                reply = json.dumps(layout.completion(call.reply, call.turn))
                is_invalid = is_rejected(chosen.episode, call)
                replies.execute(_ADD, (prompt, key, reply, _is_mistake(chosen.episode, call), is_invalid, outcome))
        filters, invalid = source.filters, 0
        stage = f"prompts whose replies differ in {by}"
        stage += f" by {filters.min_margin:g}" if filters.min_margin else ""
        stage += f" over {filters.min_count} tries each" if filters.min_count else ""
        for chosen in source.chosen_turns():
            for call, prompt in _prompt_keys(chosen):
                pair = _take_pair(replies, prompt, filters)
                if source.count(stage, pair is not None) and pair:
                    invalid += pair.pop("is_invalid")
                    where = {"env": chosen.episode.env, "task_id": chosen.episode.task_id, "turn": call.turn}
                    yield layout.prompt(call) | pair | where
    if invalid:
        warnings.warn(
            f"In {invalid:,} pairs, the chosen reply is one that the environment rejected: it only came before better "
            "play. Add --valid to leave such replies out.",
            stacklevel=1,
        )


def _prompt_keys(chosen: ChosenTurns) -> Iterator[tuple[ModelCall, int]]:
    task = task_key(chosen.run, chosen.episode)
    return ((call, stable_hash(task, call.messages, call.tools)) for call in chosen.calls)


def _take_pair(replies: Connection, prompt: int, filters: Filters) -> dict[str, Any] | None:
    ranked = replies.execute(_RANKED, (prompt, filters.min_count or 1)).fetchall()
    replies.execute("delete from replies where prompt = ?", (prompt,))
    best = next((row for row in ranked if not row[2]), None)
    if best is None or best[1] - ranked[-1][1] < max(_ROUNDING, (filters.min_margin or 0) - _ROUNDING):
        return None
    chosen, high, _, is_invalid = best
    rejected, low, *_ = ranked[-1]
    return {
        "chosen": json.loads(chosen),
        "rejected": json.loads(rejected),
        "chosen_outcome": high,
        "rejected_outcome": low,
        "is_invalid": is_invalid,
    }


def steps_table(
    source: TurnSource, layout: Layout, options: Mapping[str, Any] | None
) -> tuple[dict[str, Any], Iterator[dict[str, Any]]]:
    """A row for each turn with its return and its progress, for process reward models."""
    columns = layout.columns("prompt", "completion") | ORIGIN_COLUMNS | _PLAY | _SIGNALS
    if names := {name: float for run in source.runs for name in run.manifest.rewards}:
        columns["parts"] = names
    if any(run.manifest.branched_from for run in source.runs):
        columns |= {"value_before": float, "value_after": float}
    return columns, _steps_rows(source, layout, options=options, columns=columns)


def _steps_rows(
    source: TurnSource, layout: Layout, options: Mapping[str, Any] | None, columns: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    with ExitStack() as opened, closing(Values(source.runs)) as values:
        specs = {run: opened.enter_context(recorded_specs(run, options)) for run in source.runs}
        for chosen in source.chosen_turns():
            run, episode, _ = chosen
            found = distances(specs[run][episode.env].env, episode)
            returns = _returns(episode)
            for call in (call for call in chosen.calls if call.turn < len(episode.turns)):  # no step follows the rest
                number = call.turn
                turn = episode.turns[number]
                row = layout.prompt(call) | {"completion": layout.completion(call.reply, number)}
                row |= chosen.origin(number)
                row |= {name: getattr(turn if hasattr(turn, name) else episode, name) for name in _PLAY}
                row |= {"reward": turn.reward, "return": returns[number]} | _progress(*found[number : number + 2])
                if "parts" in columns:
                    row["parts"] = {name: turn.parts.get(name) for name in columns["parts"]}
                if "value_before" in columns:
                    row["value_before"] = values.before(run, episode, number)
                    row["value_after"] = values.before(run, episode, number + 1)
                yield row


def _returns(episode: Episode) -> list[float] | list[None]:
    """From each turn to the end, with that turn's own parts. A missing part makes them unknown."""
    try:
        joining = episode.rewards("outcome", "return")
        own = episode.rewards("turn")
    except DataError:
        warnings.warn("A reward part is missing for some episodes, so their return is null.", stacklevel=1)
        return [None] * len(episode.turns)
    return [rest + mine for rest, mine in zip(list(accumulate(reversed(joining)))[::-1], own, strict=True)]


def _progress(before: float | None, after: float | None) -> dict[str, Any]:
    start, end = (None if distance is None or distance == inf else float(distance) for distance in (before, after))
    return {"distance": start, "progress": None if start is None or end is None else start - end, "lost": after == inf}
