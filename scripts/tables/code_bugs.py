"""Writes Code's built-in tasks: `PYTHONPATH=scripts python -m tables.code_bugs`. Other rows need a new id of Code."""

import gzip
import json
from collections.abc import Iterator
from typing import Any

from arlenvs.envs.code import builtin, sources
from arlenvs.envs.code.benchmarks import Environment
from arlenvs.envs.code.bugs import Injector
from arlenvs.envs.code.faults import REVERSIBLE


def rows(name: str) -> Iterator[dict[str, Any]]:
    """Only faults that the expert could undo."""
    files = sources.files_at(builtin.PROJECTS / name)
    injector = Injector(name, files, builtin.project(name), Environment(test=builtin.TEST_COMMAND))
    for row in injector.rows(most=1000, seed=0, kinds=REVERSIBLE):
        yield row | {"source": name}


if __name__ == "__main__":
    lines = (f"{json.dumps(row)}\n" for names in builtin.SPLITS.values() for name in names for row in rows(name))
    builtin.TABLE.write_bytes(gzip.compress("".join(lines).encode(), mtime=0))
