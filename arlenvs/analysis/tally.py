"""A run's results in a few bytes an episode, so that memory hardly grows with its length."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from arlenvs._support.hashing import stable_hash
from arlenvs.analysis.failures import cause_of
from arlenvs.analysis.statistics import Floats, Keys

StoredEpisode = Mapping[str, Any]  # an episode as it is stored


class Tally:
    """The finished episodes of one environment, as columns and totals. Each counts once."""

    def __init__(self) -> None:
        self._tasks = array("q")
        self._clusters = array("q")
        self._tag_sets = array("i")
        self._outcomes = {"success": array("d"), "score": array("d")}
        self._answers = array("q")  # 0 where none was submitted
        self._finished: set[int] = set()
        self.failed: set[int] = set()  # ended in an error, and not finished since
        self.tag_sets: dict[tuple[tuple[str, str], ...], int] = {}
        self.totals: defaultdict[str, float] = defaultdict(float)
        self.stop_reasons: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()  # by cause
        # The sum and the count of each metric, for each set of tags.
        self._metrics: defaultdict[str, defaultdict[int, list[float]]] = defaultdict(
            lambda: defaultdict(lambda: [0, 0])
        )

    def __len__(self) -> int:
        return len(self._tasks)

    def has(self, task_id: str, sample: int) -> bool:
        return stable_hash(task_id, sample) in self._finished

    def add_error(self, record: StoredEpisode) -> None:
        if not self.has(record["task_id"], record["sample"]):
            self.failed.add(stable_hash(record["task_id"], record["sample"]))

    def add(self, record: StoredEpisode) -> None:
        """Raises, and changes nothing, if the record is not a finished episode."""
        key = stable_hash(record["task_id"], record["sample"])
        if key in self._finished:
            return
        outcomes = {name: float(record[name]) for name in self._outcomes}
        if not all(0 <= value <= 1 for value in outcomes.values()):
            raise ValueError(f"success and score are from 0 to 1, not {outcomes}")
        totals = _totals(record)
        stop_reason = str(record["stop_reason"])
        cause = cause_of(record)
        tags = {name: str(value) for name, value in record.get("tags", {}).items()}
        metrics = {
            name: float(value) for name, value in record.get("info", {}).get("metrics", {}).items() if value is not None
        }
        submitted = record.get("info", {}).get("submitted")
        self._answers.append(0 if submitted is None else stable_hash("".join(str(submitted).split())))
        self._finished.add(key)
        self.failed.discard(key)
        self._tasks.append(stable_hash(record["task_id"]))
        self._clusters.append(stable_hash("cluster", tags.pop("cluster")) if "cluster" in tags else self._tasks[-1])
        self._tag_sets.append(self.tag_sets.setdefault(tuple(sorted(tags.items())), len(self.tag_sets)))
        self.stop_reasons[stop_reason] += 1
        if cause:
            self.failures[cause] += 1
        for name, value in outcomes.items():
            self._outcomes[name].append(value)
        for name, value in (totals | outcomes).items():
            self.totals[name] += value
        for name, value in metrics.items():
            sum_and_count = self._metrics[name][self._tag_sets[-1]]
            sum_and_count[0] += value
            sum_and_count[1] += 1

    def metrics(self, tag_sets: Collection[int]) -> dict[str, float]:
        """The mean of each metric, over the episodes that have it and one of these sets of tags."""
        parts = {name: [sums[n] for n in tag_sets if n in sums] for name, sums in sorted(self._metrics.items())}
        return {name: sum(s for s, _ in sums) / sum(n for _, n in sums) for name, sums in parts.items() if sums}

    def outcome(self, name: str) -> Floats:
        return np.array(self._outcomes[name])

    @property
    def tasks(self) -> Keys:
        return np.array(self._tasks)

    @property
    def solved(self) -> Keys:
        """The tasks that were won at least once."""
        return np.unique(self.tasks[self.outcome("success") > 0])

    @property
    def answers(self) -> Keys:
        return np.array(self._answers)

    @property
    def clusters(self) -> Keys:
        return np.array(self._clusters)

    @property
    def tag_set_numbers(self) -> Keys:
        return np.array(self._tag_sets)


def _totals(record: StoredEpisode) -> dict[str, float]:
    turns = record["turns"]
    calls = record.get("model_calls", ())
    is_agents = bool(record.get("agent"))
    replies = [each.get("reply") or {} for each in (calls if is_agents else turns)]
    usages = [reply["usage"] for reply in replies if reply.get("usage")]
    prompts = [usage["prompt_tokens"] for usage in usages]
    return {
        "turns": len(turns),
        "replies": len(replies),
        "agents": is_agents,
        "model_calls": len(calls),
        "agent_troubles": is_agents and record["stop_reason"] != "context" and bool(record.get("error")),
        "reward": sum(turn.get("reward") or 0.0 for turn in turns),
        "format_valid": sum(bool(turn.get("format_valid")) for turn in turns),
        "valid": sum(bool(turn.get("valid")) for turn in turns),
        "cut_short": sum(reply.get("finish_reason") == "length" for reply in replies),
        "offered_tools": len(turns) if record.get("tools") else sum(call["tools"] is not None for call in calls),
        "called_tools": sum(bool(reply.get("tool_calls")) for reply in replies),
        # Where history appends, a prompt that is shorter than the one before may have been cut by the server.
        "shrunk": bool(record.get("appends")) and any(0 < later < earlier for earlier, later in pairwise(prompts)),
        "with_usage": len(usages),
        "prompt_tokens": sum(prompts),
        "completion_tokens": sum(usage["completion_tokens"] for usage in usages),
    }
