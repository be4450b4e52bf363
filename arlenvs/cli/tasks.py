"""`arlenvs tasks`."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import arlenvs
from arlenvs.cli.arguments import Data, EnvName, EnvOptions, Overwrite, Split, env_options
from arlenvs.cli.output import show
from arlenvs.core.errors import OptionError

_RANGE = re.compile(r"(\d*\.?\d+)\s*(?:[:,-]|\.\.)\s*(\d*\.?\d+)")


def command(
    name: EnvName,
    out: Annotated[Path, Option(help="A .jsonl, .parquet or .csv file.")],
    format: Annotated[str, Option(help="plain, or the columns of verl or skyrl.")] = "plain",
    data: Data = None,
    split: Split = None,
    option: EnvOptions = None,
    run: Annotated[Path | None, Option(help="List the tasks that this run played, with their pass rates.")] = None,
    pass_rate: Annotated[str | None, Option(metavar="LOW:HIGH", help="Keep this range, ends included.")] = None,
    sort: Annotated[str | None, Option(help="easy or hard: which come first.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write an environment's tasks, for other trainers and for --task-file."""
    ends = _RANGE.fullmatch(pass_rate.strip()) if pass_rate else None
    if pass_rate is not None and not ends:
        raise OptionError(f"--pass-rate takes a range such as 0.1:0.9, not {pass_rate!r}.")
    choices: dict[str, Any] = {"run": run, "pass_rate": ends and (float(ends[1]), float(ends[2])), "sort": sort}
    choices["format"] = format.lower()
    options = env_options(option, data, split)
    show(f"Wrote {arlenvs.write_tasks(name, out, options=options, overwrite=overwrite, **choices):,} tasks to {out}")
