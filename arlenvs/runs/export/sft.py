"""`sft`: a row for each turn, in which only the reply is trained."""

from collections.abc import Iterator
from typing import Any

from arlenvs.rollout.mistakes import MISTAKE
from arlenvs.runs.export.conversation import Layout
from arlenvs.runs.export.source import ORIGIN_COLUMNS, Source


def table(source: Source, layout: Layout, messages: bool) -> tuple[dict[str, Any], Iterator[dict[str, Any]]]:
    conversations = ("messages",) if messages else ("prompt", "completion")
    columns = layout.columns(*conversations) | ORIGIN_COLUMNS | {"success": bool, "score": float}
    return columns, _rows(source, layout, messages)


def _rows(source: Source, layout: Layout, messages: bool) -> Iterator[dict[str, Any]]:
    for kept in source.kept():
        episode = kept.episode
        for number in kept.turns:
            turn = episode.turns[number]
            if source.count("turns that are not mixed-in mistakes", turn.player != MISTAKE):
                row = layout.prompt(episode, number) | {"completion": layout.completion(turn.reply, number)}
                if messages:
                    row = {"messages": row.pop("prompt") + row.pop("completion")} | row
                yield row | kept.origin(number) | {"success": episode.success, "score": episode.score}
