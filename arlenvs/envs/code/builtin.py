"""The built-in tasks: faults that `bugs.py` has injected into the small projects in `projects/`."""

import json
from collections import Counter
from functools import cache
from pathlib import Path

from arlenvs._support.hashing import fingerprint
from arlenvs.datasets.tables import read_rows
from arlenvs.envs.code import sources
from arlenvs.envs.code.benchmarks import InjectedBug
from arlenvs.envs.code.problem import Row
from arlenvs.envs.code.sources import Source
from arlenvs.envs.code.task_files import TaskSet, task_of

PROJECTS = Path(__file__).with_name("projects")
TABLE = Path(__file__).with_name("builtin.jsonl.gz")  # scripts/tables/code_bugs.py writes it
TEST_COMMAND = "python -m unittest -v"
# No project is in two splits.
SPLITS = {
    "train": ("intervals", "ledger", "routes", "wrapping"),
    "validation": ("calendars",),
    "test": ("polynomials", "versions"),
}


class BuiltinBug(InjectedBug):
    """Its project is shipped, and the project's own tests have admitted it."""

    @property
    def project(self) -> Source:
        return project(self.row.text("repo"))

    def admit(self) -> None:
        self._facts = {"canary": True, "excused": []}


@cache
def project(name: str) -> Source:
    return sources.at(PROJECTS / name)


@cache
def tasks() -> TaskSet:
    rows = [Row(row.values, row.where, PROJECTS) for row in read_rows(TABLE)]
    made = [task_of(BuiltinBug, row) for row in rows]
    splits = {split: [task for task in made if task.tags["repo"] in names] for split, names in SPLITS.items()}
    return TaskSet(splits | {"all": made}, Counter(), fingerprint(json.dumps(row.values) for row in rows))
