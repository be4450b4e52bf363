"""Building and admitting a whole set ahead of a run, as `arlenvs data get` does, and clearing what that leaves."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from arlenvs._support.files import remove
from arlenvs._support.progress import progress_bar
from arlenvs.core.tasks import choose_split
from arlenvs.core.types import Task
from arlenvs.envs.code import admission
from arlenvs.envs.code.env import CodeOptions, open_setup, open_tasks
from arlenvs.envs.code.problem import NotAdmittedError
from arlenvs.errors import BackendError, FatalBackendError


class Refusal(NamedTuple):
    task_id: str
    reason: str
    message: str


def prepare(data: str, given: Mapping[str, Any]) -> tuple[int, list[Refusal]]:
    """Try every task, and record which ones later runs with these options are to leave out.

    What an earlier call admitted is not tried again, and what it refused is.

    Returns:
        The number of tasks, and those that were not admitted.
    """
    options = CodeOptions.parse({**given, "data": data}, "arlenvs/Code-v0")
    setup = open_setup(options)
    found = open_tasks(options)
    tasks = found.splits[choose_split(options.split or "all", list(found.splits), data)]
    setup.backend.check()

    def try_task(task: Task) -> Refusal | None:
        try:
            problem = task.data.problem(setup)
            problem.admit()
            problem.backend.open(problem.image).close()  # the cache may have dropped it since
        except FatalBackendError:
            raise
        except BackendError as error:
            return Refusal(
                task.id, error.reason if isinstance(error, NotAdmittedError) else admission.NOT_BUILT, str(error)
            )
        return None

    refusals = []
    with progress_bar(f"Preparing {data}", counts=True) as show:
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            for done, refusal in enumerate(pool.map(try_task, tasks), 1):
                refusals += [refusal] if refusal else []
                show(done, len(tasks))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    reasons = {refusal.task_id: refusal.reason for refusal in refusals}
    admission.record_refusals(found.fingerprint, setup, tried=[task.id for task in tasks], refused=reasons)
    return len(tasks), refusals


def clear() -> int:
    """Forget every admission, remove every layer that is not in use, and return how many bytes those had."""
    from arlenvs.workspaces import layers  # it does not load on every system

    remove(admission.folder())
    return layers.trim(-1)
