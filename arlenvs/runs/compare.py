"""The paired difference between two runs."""

from pathlib import Path
from typing import Any

import numpy as np

from arlenvs.runs.run import Run, as_run, read_tallies
from arlenvs.runs.statistics import Floats, Keys, mean_difference
from arlenvs.runs.summary import OUTCOMES
from arlenvs.runs.tally import Tally


def compare(first: Run | str | Path, second: Run | str | Path) -> dict[str, Any]:
    """`second` minus `first`, task by task, for each environment in which they share tasks."""
    one, other = as_run(first), as_run(second)
    tallies = [read_tallies(run, lambda place: None) for run in (one, other)]
    environments, warnings = {}, []
    for env_id, ours in one.manifest.environments.items():
        theirs = other.manifest.environments.get(env_id)
        if theirs is None:
            warnings.append(f"{env_id}: only {one.path} played it.")
        elif theirs.fingerprint != ours.fingerprint:
            warnings.append(f"{env_id}: the runs played different data, so their tasks cannot be paired.")
        elif paired := _paired(tallies[0][env_id], tallies[1][env_id]):
            before, after = ours.identity(), theirs.identity()
            changed = (key for key in before | after if before.get(key) != after.get(key))
            environments[env_id] = paired | {"settings": {key: [before.get(key), after.get(key)] for key in changed}}
        else:
            warnings.append(f"{env_id}: the runs have no finished task in common.")
    return {"first": str(one.path), "second": str(other.path), "environments": environments, "warnings": warnings}


def _paired(first: Tally, second: Tally) -> dict[str, Any] | None:
    common, in_first, _ = np.intersect1d(first.tasks, second.tasks, return_indices=True)
    if not len(common):
        return None
    differences = {name: _task_means(second, name, common) - _task_means(first, name, common) for name in OUTCOMES}
    clusters = first.clusters[in_first]
    return {"tasks": len(common), **{name: mean_difference(values, clusters) for name, values in differences.items()}}


def _task_means(tally: Tally, outcome: str, wanted: Keys) -> Floats:
    tasks, task_of, counts = np.unique(tally.tasks, return_inverse=True, return_counts=True)
    means: Floats = np.bincount(task_of, tally.outcome(outcome)) / counts
    return means[tasks.searchsorted(wanted)]
