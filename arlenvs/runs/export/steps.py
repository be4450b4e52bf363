"""`steps`: a row for each turn with its return and its progress, for process reward models."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from itertools import accumulate
from math import inf
from typing import Any

from arlenvs.core.errors import DataError
from arlenvs.rollout.episode import Episode
from arlenvs.rollout.replay import distances
from arlenvs.runs.export.conversation import Layout
from arlenvs.runs.export.source import ORIGIN_COLUMNS, Source
from arlenvs.runs.rebuild import rebuilt_envs
from arlenvs.runs.values import Values

_PLAY = {"command": str, "player": str, "format_valid": bool, "valid": bool, "success": bool, "score": float}
_SIGNALS = {"reward": float, "return": float, "distance": float, "progress": float, "lost": bool}


def table(
    source: Source, layout: Layout, options: Mapping[str, Any] | None
) -> tuple[dict[str, Any], Iterator[dict[str, Any]]]:
    columns = layout.columns("prompt", "completion") | ORIGIN_COLUMNS | _PLAY | _SIGNALS
    if names := {name: float for run in source.runs for name in run.manifest.rewards}:
        columns["parts"] = names
    if any(run.manifest.branched_from for run in source.runs):
        columns |= {"value_before": float, "value_after": float}
    return columns, _rows(source, layout, options, columns)


def _rows(
    source: Source, layout: Layout, options: Mapping[str, Any] | None, columns: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    with ExitStack() as opened, closing(Values(source.runs)) as values:
        envs = {run: opened.enter_context(rebuilt_envs(run, options)) for run in source.runs}
        for kept in source.kept():
            run, episode, _ = kept
            found, returns = distances(envs[run][episode.env], episode), _returns(episode)
            for number in kept.turns:
                turn = episode.turns[number]
                row = layout.prompt(episode, number) | {"completion": layout.completion(turn.reply, number)}
                row |= kept.origin(number)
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
        joining, own = episode.rewards("outcome", "return"), episode.rewards("turn")
    except DataError:
        warnings.warn("A reward part is missing for some episodes, so their return is null.", stacklevel=1)
        return [None] * len(episode.turns)
    return [rest + mine for rest, mine in zip(list(accumulate(reversed(joining)))[::-1], own, strict=True)]


def _progress(before: float | None, after: float | None) -> dict[str, Any]:
    start, end = (None if distance is None or distance == inf else float(distance) for distance in (before, after))
    return {"distance": start, "progress": None if start is None or end is None else start - end, "lost": after == inf}
