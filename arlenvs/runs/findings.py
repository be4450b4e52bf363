"""`diagnosis.jsonl`: what the solver knows of each episode. `arlenvs diagnose` writes it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from arlenvs._support.hashing import stable_hash
from arlenvs.core.snapshots import check_format
from arlenvs.runs.storage import read_lines

DIAGNOSIS = "diagnosis.jsonl"
FORMAT = 1


class Finding(NamedTuple):
    fatal_turn: int | None = None  # the index of the first turn after which it could not be won in the turns left
    wasted_turns: int | None = None  # those that brought it no nearer to a win than it had been
    dead_end: bool = False  # it ran out of turns where no number of them could have won


class Findings:
    """Those of one run. An episode that has not been diagnosed gets an empty one."""

    def __init__(self, folder: Path) -> None:
        self._found: dict[int, Finding] = {}
        alike: dict[Finding, Finding] = {}
        for place, line in read_lines(folder / DIAGNOSIS, lambda place: None):
            check_format(line, FORMAT, f"diagnosis ({place})")
            with suppress(LookupError, TypeError):  # a damaged line leaves its episode undiagnosed
                finding = Finding(*(line[name] for name in Finding._fields))
                self._found[_key(line)] = alike.setdefault(finding, finding)

    def of(self, record: Mapping[str, Any]) -> Finding:
        """For a stored episode."""
        return self._found.get(_key(record), _NOTHING) if self._found else _NOTHING

    def joined(self, record: Mapping[str, Any]) -> Mapping[str, Any]:
        """A stored episode, with a dead end that was found only afterwards."""
        return {**record, "dead_end": True} if self.of(record).dead_end else record


_NOTHING = Finding()


def _key(record: Mapping[str, Any]) -> int:
    return stable_hash(record["env"], record["task_id"], record["sample"])
