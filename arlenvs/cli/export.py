"""`arlenvs export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import arlenvs
from arlenvs.cli.arguments import AsJson, EnvOptions, Overwrite, OwnEnvs, rebuild_options
from arlenvs.cli.output import show, show_json


def command(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders.")],
    out: Annotated[Path, Option(help="A .jsonl or .parquet file.")],
    format: Annotated[str, Option(help="sft, preference or steps.")] = "sft",
    success: Annotated[bool, Option("--success", help="Only won episodes.")] = False,
    min_score: Annotated[float | None, Option(help="Only episodes with at least this score.")] = None,
    best: Annotated[int | None, Option(metavar="N", help="Only the best N episodes of each task.")] = None,
    valid_format: Annotated[bool, Option("--valid-format", help="Only turns with a well-formed reply.")] = False,
    unique: Annotated[
        bool, Option("--unique", help="No row with the same prompt and reply as an earlier one.")
    ] = False,
    messages: Annotated[bool, Option("--messages", help="sft: one column for the prompt and the reply.")] = False,
    by: Annotated[str, Option(help="preference: compare episodes by score or by return.")] = "score",
    allow_test: Annotated[bool, Option("--allow-test", help="Export episodes of a test split too.")] = False,
    overwrite: Overwrite = False,
    option: EnvOptions = None,
    env: OwnEnvs = None,
    as_json: AsJson = False,
) -> None:
    """Write runs as a data set for training, with a data card beside it."""
    filters = {"success": success, "min_score": min_score, "best": best, "valid_format": valid_format, "unique": unique}
    choices: dict[str, Any] = {"format": format, "messages": messages, "by": by, **filters}
    options = rebuild_options(env, option)
    result = arlenvs.export(runs, out, allow_test=allow_test, overwrite=overwrite, options=options, **choices)
    if as_json:
        show_json(result)
        return
    for stage, count in result["left"].items():
        show(f"{count:>9,} {stage}", "dim")
    show("Wrote {rows:,} rows to {file}, and the data card {card}".format(**result))
