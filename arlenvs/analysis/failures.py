"""Why an episode failed: the first cause that fits, from its record alone."""

from collections.abc import Mapping, Sequence
from typing import Any

CAUSES = (
    "context",
    "cut_short",
    "bad_format",
    "invalid_commands",
    "loop",
    "dead_end",
    "wrong_answer",
    "out_of_turns",
)

_LONGEST_CYCLE = 8
_LEAST_ROUNDS = 3
_LEAST_LOOP_SHARE = 0.25  # of the turns, so that a long wander is not a loop for its last three


def cause_of(record: Mapping[str, Any]) -> str | None:
    """One of `CAUSES` for a stored episode that failed. None for a win, or for one that ended in an error."""
    stop, turns = record["stop_reason"], record["turns"]
    if record["success"] or stop == "error":
        return None
    if stop == "context":
        return "context"

    def decided(marks: Sequence[bool]) -> bool:
        """Whether it befell half of the turns, or the one that ended the episode. A single slip decides nothing."""
        is_usual = all(marks) or sum(marks) >= max(len(marks) / 2, 2)
        return any(marks) and (is_usual or (marks[-1] and stop != "max_turns"))

    calls = record.get("model_calls", ()) if record.get("agent") else turns
    if decided([(call.get("reply") or {}).get("finish_reason") == "length" for call in calls]):
        return "cut_short"
    rejected = [not turn.get("valid") for turn in turns]
    # A badly formed reply whose command still ran has cost nothing.
    unread = [is_rejected and not turn.get("format_valid") for is_rejected, turn in zip(rejected, turns, strict=True)]
    if decided(unread):
        return "bad_format"
    if decided(rejected):
        return "invalid_commands"
    if stop == "void":  # an agent that left without a command or an answer
        return "bad_format"
    if stop != "max_turns":
        return "wrong_answer"
    if _ends_in_a_loop(record):
        return "loop"
    return "dead_end" if record.get("dead_end") else "out_of_turns"


def _ends_in_a_loop(record: Mapping[str, Any]) -> bool:
    """Whether its last commands go round and round, each with the result that it had before."""
    turns = record["turns"]
    results = [*(turn.get("observation") for turn in turns[1:]), record.get("observation")]
    steps = [(turn.get("command"), result) for turn, result in zip(turns, results, strict=False)]
    for cycle in range(1, min(_LONGEST_CYCLE, len(steps) // 2) + 1):
        length = cycle
        while length < len(steps) and steps[-length - 1] == steps[-length - 1 + cycle]:
            length += 1
        if length == len(steps) or length >= max(_LEAST_ROUNDS * cycle, _LEAST_LOOP_SHARE * len(steps)):
            return True
    return False
