"""BFCL's categories, put together as its leaderboard does. A category that was not run counts as 0 there too."""

from collections.abc import Mapping, Sequence
from typing import Any

# The tasks of each category that we run.
_SIZES = {
    **{"simple_python": 400, "multiple": 200, "parallel": 200, "parallel_multiple": 200, "irrelevance": 240},
    **{"live_simple": 258, "live_multiple": 1053, "live_parallel": 16, "live_parallel_multiple": 24},
    **{"live_irrelevance": 884, "live_relevance": 16},
    **{f"multi_turn_{kind}": 200 for kind in ("base", "miss_func", "miss_param", "long_context")},
}
_LIVE = ("live_simple", "live_multiple", "live_parallel", "live_parallel_multiple")
# What we do not run, and its share of the overall score.
_NEVER_RUN = {"web_search": 0.2, "memory": 0.2, "simple_java": 0.1 / 12, "simple_javascript": 0.1 / 12}


def bfcl_leaderboard(by_category: Mapping[str, Any], samples: int) -> dict[str, Any]:
    """The leaderboard's columns, from a summary's breakdown by the tag `category`.

    `not_run` has the share of `overall` that each part which we do not have would be worth, and `incomplete` names
    the other categories of which this run lacks tasks.
    """
    rates = {name: row["success"]["mean"] for name, row in by_category.items()}

    def mean(names: Sequence[str]) -> float:
        return float(sum(rates.get(name, 0.0) for name in names) / len(names))

    simple = mean(["simple_python", "simple_java", "simple_javascript"])
    parts = {
        "non_live": (simple + 3 * mean(["multiple", "parallel", "parallel_multiple"])) / 4,
        "live": sum(rates.get(name, 0.0) * _SIZES[name] for name in _LIVE) / sum(_SIZES[name] for name in _LIVE),
        "irrelevance": mean(["irrelevance", "live_irrelevance"]),
        "multi_turn": mean([name for name in _SIZES if name.startswith("multi_turn")]),
    }
    played = {name: row["episodes"] for name, row in by_category.items()}
    return parts | {
        "relevance": rates.get("live_relevance"),
        "overall": 0.1 * (parts["non_live"] + parts["live"] + parts["irrelevance"]) + 0.3 * parts["multi_turn"],
        "not_run": dict(_NEVER_RUN),
        "incomplete": [name for name, size in _SIZES.items() if played.get(name, 0) < size * samples],
    }
