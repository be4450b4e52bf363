"""A run's patches as the predictions file that SWE-bench's own harness reads."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from arlenvs.core import registry
from arlenvs.datasets.writing import write_table
from arlenvs.errors import DataError
from arlenvs.runs.run import Run

_COLUMNS = dict.fromkeys(("instance_id", "model_name_or_path", "model_patch"), str)


def write_predictions(runs: Sequence[Run], path: Path, *, overwrite: bool) -> dict[str, Any]:
    """One row for each task, from its first sample: the best one would flatter the model.

    An episode that never submitted has an empty patch. Returns the counts, as `export` does.
    """
    first: dict[str, tuple[int, Run, str]] = {}
    episodes = 0
    for run in runs:
        for episode in run.episodes():
            if registry.short_name(episode.env) != "code":
                continue
            episodes += 1
            sample, owner, _ = first.get(episode.task_id, (episode.sample + 1, run, ""))
            if owner is not run:
                raise DataError(f"{owner.path} and {run.path} both played {episode.task_id}. Export them one by one.")
            if episode.sample < sample:
                first[episode.task_id] = (episode.sample, run, episode.info.get("submitted", ""))
    if not first:
        raise DataError("These runs have no episode of Code, and so no patches.")
    for task_id, (*_, patch) in first.items():
        if re.search("[\udc80-\udcff]", patch):
            message = f"The patch for {task_id} has bytes that are not UTF-8. They are replaced, so it may not apply."
            warnings.warn(message, stacklevel=3)
    rows = (
        {"instance_id": task_id, "model_name_or_path": run.manifest.policy, "model_patch": patch}
        for task_id, (_, run, patch) in sorted(first.items())
    )
    written = write_table(path, rows, _COLUMNS, overwrite=overwrite)
    left = {"episodes of Code": episodes, "first samples": written}
    return {"file": str(path), "card": None, "rows": written, "left": left, "damaged": []}
