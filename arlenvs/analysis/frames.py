"""Episodes and turns as flat pandas frames, with one plain value in each cell."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from importlib.util import find_spec
from typing import Any

from arlenvs.core.types import Episode, Reply, Turn, replies_by_turn
from arlenvs.errors import MissingExtraError

Row = dict[str, Any]

# It gives its columns to a frame with no rows.
BLANK = Episode("", "", 0, True, 1.0, "done", [Turn("", [], Reply(), "", True, True, 0.0, "")])

_CATEGORIES = ("env", "stop_reason", "cause", "player", "finish_reason")
_WHOLE_NUMBERS = ("fatal_turn", "wasted_turns", "prompt_tokens", "completion_tokens")  # any of which may be missing


def episode_rows(episode: Episode, found: Mapping[str, Any], prompts: bool) -> Iterator[Row]:
    """The one row of an episode. `found` has its `cause`, `fatal_turn` and `wasted_turns`."""
    turns = episode.turns
    replies = [call.reply for call in episode.model_calls] if episode.agent else [turn.reply for turn in turns]
    parts = (name for name in episode.roles if all(name in turn.parts for turn in turns))
    texts = {"instruction": episode.info.get("instruction"), "observation": episode.observation} if prompts else {}
    yield {
        **_names(episode),
        "success": bool(episode.success),
        "score": episode.score,
        "reward": episode.reward,
        "turns": len(turns),
        "stop_reason": episode.stop_reason,
        **found,
        "bad_formats": sum(not turn.format_valid for turn in turns),
        "invalid_commands": sum(not turn.valid for turn in turns),
        **_tokens(replies),
        "seconds": sum(turn.policy_seconds + turn.env_seconds for turn in turns),
        "submitted": episode.info.get("submitted"),
        **_tags(episode),
        **{f"metric_{name}": value for name, value in episode.info.get("metrics", {}).items()},
        **{f"reward_{name}": sum(turn.parts[name] for turn in turns) for name in parts},
        **texts,
    }


def turn_rows(episode: Episode, found: Mapping[str, Any], prompts: bool) -> Iterator[Row]:
    """A row for each turn of an episode."""
    shared = {"success": bool(episode.success), "cause": found["cause"], **_tags(episode)}
    for number, (turn, replies) in enumerate(zip(episode.turns, replies_by_turn(episode), strict=True)):
        row = {
            **_names(episode),
            "turn": number,
            "command": sys.intern(turn.command),
            "format_valid": turn.format_valid,
            "valid": turn.valid,
            "reward": turn.reward,
            "is_fatal": number == found["fatal_turn"],
            "player": turn.player,
            "finish_reason": replies[-1].finish_reason if replies else None,
            **_tokens(replies),
            "policy_seconds": turn.policy_seconds,
            "env_seconds": turn.env_seconds,
            **{f"reward_{name}": value for name, value in turn.parts.items()},
            **shared,
        }
        if prompts:
            row["observation"] = turn.observation
            row["prompt"] = json.dumps(episode.prompt(number), ensure_ascii=False)
            row["reply"] = replies[-1].text if replies else None
        yield row


def as_frame(rows: Iterable[Row]) -> Any:
    """A `pandas.DataFrame`. The rows are taken apart as they come, since a dict for each would be far larger."""
    if not find_spec("pandas"):
        raise MissingExtraError("A frame", "data")
    import pandas as pd

    columns: defaultdict[str, list[Any]] = defaultdict(list)
    count = 0
    for count, row in enumerate(rows, 1):
        for name, value in row.items():
            column = columns[name]
            if len(column) < count - 1:  # earlier rows had no such column
                column += [None] * (count - 1 - len(column))
            column.append(sys.intern(value) if name in _CATEGORIES and value else value)

    def series(name: str) -> Any:
        values = columns.pop(name)
        kind = "category" if name in _CATEGORIES else "Int64" if name in _WHOLE_NUMBERS else None
        try:
            return pd.Series(values + [None] * (count - len(values)), dtype=kind)
        except UnicodeEncodeError:  # Arrow's strings cannot hold the lone surrogate of a reply that was cut short
            return pd.Series(values + [None] * (count - len(values)), dtype=object)

    return pd.DataFrame({name: series(name) for name in list(columns)}, copy=False)


def _names(episode: Episode) -> Row:
    return {"env": episode.env, "task_id": sys.intern(episode.task_id), "sample": episode.sample}


def _tags(episode: Episode) -> Row:
    return {f"tag_{name}": sys.intern(str(value)) for name, value in episode.tags.items()}


def _tokens(replies: list[Reply]) -> Row:
    usages = [reply.usage for reply in replies if reply.usage]
    return {
        "prompt_tokens": sum(usage.prompt_tokens for usage in usages) if usages else None,
        "completion_tokens": sum(usage.completion_tokens for usage in usages) if usages else None,
    }
