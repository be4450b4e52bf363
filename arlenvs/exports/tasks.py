"""Writing an environment's tasks for other trainers, chosen by how often a run passed them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import numpy as np

from arlenvs._support.hashing import stable_hash
from arlenvs.core.env import Env
from arlenvs.datasets.writing import JSON, Cells, Columns, check_target, write_table
from arlenvs.errors import DataError, OptionError, unknown
from arlenvs.rollout.spec import EnvSource
from arlenvs.runs.rebuild import recorded_spec
from arlenvs.runs.run import Run, as_run, read_tallies, warn_damaged

_FORMATS = ("plain", "verl", "skyrl")
_TASK: dict[str, Any] = {"env": str, "data": str, "split": str, "fingerprint": str, "task_id": str, "index": int}
_COLUMNS = _TASK | {"tags": JSON}


def write_tasks(
    env: str,
    out: str | Path,
    *,
    format: Literal["plain", "verl", "skyrl"] = "plain",
    run: Run | str | Path | None = None,
    pass_rate: tuple[float, float] | None = None,
    sort: Literal["easy", "hard"] | None = None,
    options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> int:
    """Write a row for each task of an environment, as `arlenvs tasks` does.

    Args:
        env: A name from `arlenvs list`, or `module:Id`.
        out: A JSONL, parquet or CSV file.
        format: `plain`, or `verl` or `skyrl` for those trainers' columns.
        run: List only the tasks that this run played, with their pass rates.
        pass_rate: Keep the tasks whose pass rate in `run` lies in this range, ends included.
        sort: Whether the `easy` or the `hard` tasks of `run` come first.
        options: The environment's options, such as `data` and `split`.
        overwrite: Replace the file if it exists.

    Returns:
        The number of rows.

    Raises:
        OptionError: The arguments do not go together.
        DataError: A file cannot be read or written.
    """
    source = EnvSource.find(env)
    env_id = source.id
    options = {**(options or {}), **source.env_class.options_type.for_listing}
    if format not in _FORMATS:
        raise OptionError(unknown("format", format, _FORMATS))
    if format != "plain":
        check_target(Path(out).expanduser(), (".parquet", ".jsonl"), overwrite)
    if sort not in (None, "easy", "hard"):
        raise OptionError(f"sort is 'easy' or 'hard', not {sort!r}.")
    if pass_rate and not 0 <= pass_rate[0] <= pass_rate[1] <= 1:
        raise OptionError(f"A range of pass rates runs upwards, within 0 to 1, unlike {pass_rate}.")
    if run is None:
        if pass_rate or sort:
            raise OptionError("Pass rates come from a run: add --run RUN.")
        with closing(source.make(**options)) as made:
            return write_table(out, *_table(format, made, _rows(made), _COLUMNS), overwrite=overwrite)
    run = as_run(run)
    if env_id not in run.manifest.environments:
        raise DataError(f"{run.path} has no episodes of {env_id}. It has: {', '.join(run.manifest.environments)}.")
    if run.manifest.branched_from:
        raise DataError(f"The episodes of {run.path} begin part of the way, so they give no pass rates.")
    with recorded_spec(run, env_id, options).env as made:
        played = list(_with_pass_rates(_rows(made), run, env_id))
    low, high = pass_rate or (0, 1)
    rows = [row for row in played if low <= row["pass_rate"] <= high]
    if not rows:
        raise DataError(
            f"None of the {len(played)} tasks that {run.path} played has a pass rate from {low:g} to {high:g}."
        )
    if sort:
        rows.sort(key=lambda row: row["pass_rate"], reverse=sort == "easy")
    columns = _COLUMNS | {"episodes": int, "pass_rate": float}
    return write_table(out, *_table(format, made, rows, columns), overwrite=overwrite)


def _table(format: str, env: Env[Any], rows: Iterable[Cells], columns: Columns) -> tuple[Iterable[Cells], Columns]:
    """A trainer's row holds all that builds the environment again. Its prompt only names the task."""
    if format == "plain":
        return rows, columns
    services = {"data", "split", *env.options.local, *env.options.for_listing}
    options = json.dumps(env.options.model_dump(mode="json", exclude_unset=True, exclude=services))
    own = {"agent_name": "arlenvs"} if format == "verl" else {"env_class": env.id}
    same: dict[str, Any] = {**own, "data_source": env.id, "reward_model": {"style": "rule", "ground_truth": ""}}
    shaped = (
        {"prompt": [{"role": "user", "content": f"{env.id}, task {row['task_id']}"}]}
        | same
        | {"extra_info": {key: row[key] for key in _TASK} | {"options": options}}
        for row in rows
    )
    kinds = {"prompt": [{"role": str, "content": str}]} | dict.fromkeys(same, str)
    return shaped, kinds | {"reward_model": {"style": str, "ground_truth": str}, "extra_info": _TASK | {"options": str}}


def _rows(env: Env[Any]) -> Iterator[dict[str, Any]]:
    data = str(Path(env.data).absolute()) if Path(env.data).exists() and env.data != "builtin" else env.data
    source = {"env": env.id, "data": data, "split": env.split, "fingerprint": env.fingerprint}
    return (source | {"task_id": task.id, "index": at, "tags": dict(task.tags)} for at, task in enumerate(env.tasks))


def _with_pass_rates(rows: Iterator[dict[str, Any]], run: Run, env_id: str) -> Iterator[dict[str, Any]]:
    tally = read_tallies(run, warn_damaged)[env_id]
    keys, task_of, tries = np.unique(tally.tasks, return_inverse=True, return_counts=True)
    wins = np.bincount(task_of, tally.outcome("success"))
    results = {int(key): (int(n), float(won / n)) for key, n, won in zip(keys, tries, wins, strict=True)}
    for row in rows:
        if result := results.get(stable_hash(row["task_id"])):
            yield row | {"episodes": result[0], "pass_rate": result[1]}
