"""The paired difference between two runs."""

from pathlib import Path
from typing import Any

from arlenvs._support.settings import changes
from arlenvs.analysis.summary import paired_difference
from arlenvs.runs.run import Run, as_run, read_tallies


def compare(first: Run | str | Path, second: Run | str | Path) -> dict[str, Any]:
    """The difference between two runs, paired task by task.

    Args:
        first: A run or its folder.
        second: Another. The difference is this one minus the first.

    Returns:
        `environments` gives for each the number of shared `tasks`, the differences in `success` and `score` with their
        95% intervals, and the `settings` that differ. `warnings` names the environments that could not be paired.

    Raises:
        DataError: A folder cannot be read.
    """
    first = as_run(first)
    second = as_run(second)
    tallies = [read_tallies(run, lambda place: None) for run in (first, second)]
    environments = {}
    warnings = []
    for env_id, ours in first.manifest.environments.items():
        theirs = second.manifest.environments.get(env_id)
        if theirs is None:
            warnings.append(f"{env_id}: only {first.path} played it.")
        elif theirs.fingerprint != ours.fingerprint:
            warnings.append(f"{env_id}: the runs played different data, so their tasks cannot be paired.")
        elif paired := paired_difference(tallies[0][env_id], tallies[1][env_id]):
            settings = {
                key: list(values)
                for key, values in changes(ours.identity() | ours.services, theirs.identity() | theirs.services).items()
            }
            environments[env_id] = paired | {"settings": settings}
        else:
            warnings.append(f"{env_id}: the runs have no finished task in common.")
    return {"first": str(first.path), "second": str(second.path), "environments": environments, "warnings": warnings}
