"""Remembering which tasks work on this machine, so that each is tried once."""

import json
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from arlenvs._support.files import locked, write_json
from arlenvs._support.hashing import fingerprint
from arlenvs.datasets.cache import home
from arlenvs.envs.code.problem import GRADER_VERSION, NotAdmittedError, Problem, Setup
from arlenvs.errors import BackendError

FORMAT = 1
GOLD_FAILS = "not admitted, since the gold solution does not pass"
NOTHING_PASSES = "not admitted, since doing nothing passes"
NOT_BUILT = "not admitted, since it cannot be built"

# A run begins many episodes at once, and each may have a build and a test suite to get through.
_trials = threading.BoundedSemaphore(os.cpu_count() or 1)


def folder() -> Path:
    return home() / "workspaces" / f"admissions-v{FORMAT}"


def once(problem: Problem, trial: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """What `trial` found out about the problem, now or earlier.

    Raises:
        NotAdmittedError: `trial` raised it. Only this process remembers that, since the user may mend the cause.
    """
    image = problem.image
    steps = [(step.script, step.source) for step in image.steps]
    name = fingerprint([dict(problem.row.values), image.base, steps, *_conditions(problem.setup)])
    path = folder() / f"{name}.json"
    if found := _read(path):
        return found
    try:
        with locked(path.parent, name=f".{name}.lock", wait=True):
            if found := _read(path):  # another episode of the task got there first
                return found
            if problem.refusal:
                raise NotAdmittedError(str(problem.refusal), problem.refusal.reason)
            with _trials:
                found = {"format": FORMAT, **trial()}
            write_json(path, found)
            return found
    except NotAdmittedError as error:
        problem.refusal = error
        raise
    except OSError as error:
        raise BackendError(f"Cannot write to {folder()}: {error}. ARLENVS_HOME moves the cache.") from None


def refusals(data: str, setup: Setup) -> Mapping[str, str]:
    """The reason for each task that `arlenvs data get` did not admit, of the set with the fingerprint `data`."""
    return dict((_read(_list_path(data, setup)) or {}).get("refused", {}))


def record_refusals(data: str, setup: Setup, tried: Iterable[str], refused: Mapping[str, str]) -> None:
    """Replace what is known of the `tried` tasks."""
    path = _list_path(data, setup)
    with locked(path.parent, name=f".{path.stem}.lock", wait=True):
        earlier = refusals(data, setup)
        untried = {task_id: earlier[task_id] for task_id in earlier.keys() - set(tried)}
        write_json(path, {"format": FORMAT, "refused": untried | dict(refused)})


def _conditions(setup: Setup) -> list[Any]:
    return [GRADER_VERSION, setup.backend.name, repr(setup.backend.limits), setup.image, setup.test_seconds]


def _list_path(data: str, setup: Setup) -> Path:
    return folder() / f"set-{fingerprint([data, *_conditions(setup)])}.json"


def _read(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return None
