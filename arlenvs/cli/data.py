"""The commands that fetch or write data: `data`, `index`, `tasks`, `bugs` and `export`."""

import os
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import arlenvs
from arlenvs.cli.flags import AsJson, Data, EnvName, EnvOptions, Overwrite, OwnEnvs, Split, env_options, rebuild_options
from arlenvs.cli.output import say, show, show_json, show_table
from arlenvs.datasets import catalogue
from arlenvs.errors import OptionError

_RANGE = re.compile(r"(\d*\.?\d+)\s*(?:[:,-]|\.\.)\s*(\d*\.?\d+)")


app = Typer(no_args_is_help=True, help="List and download the catalogue's data sets, and prepare Code's.")


@app.command("list")
def list_command(as_json: AsJson = False) -> None:
    """List the data sets that --data knows by name."""
    rows = [_describe(dataset) for dataset in catalogue.CATALOGUE]
    if as_json:
        show_json(rows)
    else:
        keys = ("name", "env", "about", "gigabytes", "credit")
        cells = ((*(row[key] or "" for key in keys), "yes" if row["cached"] else "") for row in rows)
        show_table(("name", "environment", "about", "GB, if over 1", "credit", "cached"), cells)


@app.command("get")
def get_command(
    names: Annotated[
        list[str], Argument(metavar="NAME...", help="Names from 'arlenvs data list', or paths of Code's tasks.")
    ],
    option: EnvOptions = None,
    as_json: AsJson = False,
) -> None:
    """Download data sets into the cache (ARLENVS_HOME), and print their folders. Code's tasks are built and tried."""
    known = {name for dataset in catalogue.CATALOGUE for name in (dataset.name, dataset.alias)}
    paths = {name for name in names if name.lower() not in known and os.path.exists(name)}  # noqa: PTH110
    datasets = {name: None if name in paths else catalogue.named(name) for name in names}
    if option and any(dataset and dataset.env != "code" for dataset in datasets.values()):
        raise OptionError("-o goes with Code's tasks, since only they are built.")
    described = []
    for name, dataset in datasets.items():
        if dataset:
            folder = dataset.fetch(asked=True)
            if not as_json:
                say(f"{dataset.name}: {dataset.credit}", "dim")
                show(folder)
        about = _describe(dataset) if dataset else {"name": name, "env": "code"}
        if about["env"] == "code":
            about |= _prepare(str(about["name"]), env_options(option, None, None), is_quiet=as_json)
        described.append(about)
    if as_json:
        show_json(described)


@app.command("clear")
def clear_command() -> None:
    """Remove Code's built workspaces from the cache, except those in use. Downloads stay."""
    from arlenvs.envs.code.preparing import clear

    show(f"Freed {clear() / 1e6:,.0f} MB.")


def _prepare(data: str, options: dict[str, Any], *, is_quiet: bool) -> dict[str, object]:
    from arlenvs.envs.code.preparing import prepare

    count, refusals = prepare(data, options)
    if not is_quiet:
        for refusal in refusals:
            say(f"{refusal.task_id}: {refusal.message}", "dim")
        show(f"Admitted {count - len(refusals):,} of {count:,} tasks.")
        for reason, times in Counter(refusal.reason for refusal in refusals).items():
            show(f"{times:>9,} {reason}")
    return {"tasks": count, "admitted": count - len(refusals), "refused": [each._asdict() for each in refusals]}


def _describe(dataset: catalogue.Dataset) -> dict[str, object]:
    about = {key: getattr(dataset, key) for key in ("name", "env", "about", "credit", "alias", "gigabytes")}
    return about | {"cached": dataset.entry.is_cached, "path": str(dataset.entry.folder)}


def index(
    corpus: Annotated[str, Argument(help="A table of passages, a folder of text files, wiki-18 or wiki-18-e5.")],
    out: Annotated[Path, Option(help="The index folder. The same command resumes it.")],
    kind: Annotated[str | None, Option(help="bm25, dense or hybrid; bm25 if unset, or dense with --published.")] = None,
    encoder: Annotated[str | None, Option(help="A sentence-transformers model; intfloat/e5-base-v2 if unset.")] = None,
    vectors: Annotated[
        str | None, Option(help="flat (exact, the default), or the approximate hnsw, compressed or reranked.")
    ] = None,
    published: Annotated[
        str | None, Option(help="A flat FAISS file, or its parts, to make a reranked index of.")
    ] = None,
    encoding: Annotated[str | None, Option(help="The corpus's text encoding, where the guess is wrong.")] = None,
) -> None:
    """Index a corpus, for Search's retriever option and for 'arlenvs serve retriever'."""
    from arlenvs.retrieval import build_index
    from arlenvs.retrieval.manifest import IndexManifest

    choices: dict[str, Any] = {"kind": kind and kind.lower(), "vectors": vectors and vectors.lower()}
    folder = build_index(corpus, out, encoder=encoder, encoding=encoding, published=published, **choices)
    show(f"Indexed {IndexManifest.read(folder).passages:,} passages in {folder}")


def tasks(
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
    choices: dict[str, Any] = {
        "format": format.lower(),
        "run": run,
        "pass_rate": ends and (float(ends[1]), float(ends[2])),
        "sort": sort,
    }
    options = env_options(option, data, split)
    show(f"Wrote {arlenvs.write_tasks(name, out, options=options, overwrite=overwrite, **choices):,} tasks to {out}")


def bugs(
    source: Annotated[Path, Argument(help="A Python project that has tests: a folder or an archive.")],
    out: Annotated[Path, Option(help="A .jsonl file. An archive of the project is written beside it.")],
    tasks: Annotated[int, Option(help="Stop at this many.")] = 1000,
    seed: Annotated[int, Option(help="It chooses the order in which faults are tried.")] = 0,
    python: Annotated[str | None, Option(help="A version such as 3.9; this Python's if unset.")] = None,
    pip: Annotated[list[str] | None, Option(help="A package that the tests need. Repeat it for more.")] = None,
    test: Annotated[str | None, Option(help="A command of pytest or of 'unittest -v'; pytest if unset.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Make tasks for Code by injecting faults into a project, and keeping those that break some of its tests."""
    from arlenvs.envs.code.bugs import make_bugs

    made = make_bugs(source, out, tasks=tasks, seed=seed, python=python, pip=pip or (), test=test, overwrite=overwrite)
    for reason, count in made.dropped.items():
        show(f"{count:>9,} faults {reason}", "dim")
    show(f"Wrote {made.tasks:,} tasks to {out}")


def export(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders.")],
    out: Annotated[Path, Option(help="A .jsonl or .parquet file.")],
    format: Annotated[str, Option(help="sft, preference, steps, or swebench for Code's patches.")] = "sft",
    success: Annotated[bool, Option("--success", help="Only won episodes.")] = False,
    min_score: Annotated[float | None, Option(help="Only episodes with at least this score.")] = None,
    best: Annotated[int | None, Option(metavar="N", help="Only the best N episodes of each task.")] = None,
    valid_format: Annotated[bool, Option("--valid-format", help="Only turns with a well-formed reply.")] = False,
    valid: Annotated[bool, Option("--valid", help="Only turns whose command the environment took.")] = False,
    unique: Annotated[
        bool, Option("--unique", help="No row with the same prompt and reply as an earlier one.")
    ] = False,
    messages: Annotated[bool, Option("--messages", help="sft: one column for the prompt and the reply.")] = False,
    by: Annotated[str, Option(help="preference: compare episodes by score or by return.")] = "score",
    min_margin: Annotated[float | None, Option(help="preference: the least gap between a pair's outcomes.")] = None,
    min_count: Annotated[int | None, Option(help="preference: the least number of tries behind each reply.")] = None,
    allow_test: Annotated[bool, Option("--allow-test", help="Export episodes of a test split too.")] = False,
    overwrite: Overwrite = False,
    option: EnvOptions = None,
    env: OwnEnvs = None,
    as_json: AsJson = False,
) -> None:
    """Write runs as a data set for training, with a data card beside it."""
    filters = {"success": success, "min_score": min_score, "best": best, "valid_format": valid_format, "unique": unique}
    filters |= {"valid": valid, "min_margin": min_margin, "min_count": min_count}
    choices: dict[str, Any] = {"format": format, "messages": messages, "by": by, **filters}
    options = rebuild_options(env, option)
    result = arlenvs.export(runs, out, allow_test=allow_test, overwrite=overwrite, options=options, **choices)
    if as_json:
        show_json(result)
        return
    for (_, before), (stage, count) in pairwise([("", None), *result["left"].items()]):
        if count != before or "--" in stage:  # a step that nobody asked for is worth a line only if it did something
            show(f"{count:>9,} {stage}", "dim")
    card = f", and the data card {result['card']}" if result["card"] else ""
    show(f"Wrote {result['rows']:,} rows to {result['file']}{card}")
