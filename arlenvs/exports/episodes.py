"""Run folders as data sets, each with its data card."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import arlenvs
from arlenvs._support.files import write_bytes, writing_to
from arlenvs.core import registry
from arlenvs.core.tasks import holds_test
from arlenvs.datasets.catalogue import CORPUS, names_for
from arlenvs.datasets.writing import check_target, write_table
from arlenvs.errors import DataError, OptionError, unknown
from arlenvs.exports.formats import preference_table, sft_table, steps_table
from arlenvs.exports.predictions import write_predictions
from arlenvs.exports.source import Filters, Layout, TurnSource
from arlenvs.runs.manifest import EnvRecord
from arlenvs.runs.run import Run, as_run

_FORMATS = ("sft", "preference", "steps", "swebench")
_TEST_WARNING = "**It holds test tasks.** Do not report on them after training on it.\n"


def export(
    runs: Run | str | Path | Sequence[Run | str | Path],
    out: str | Path,
    format: Literal["sft", "preference", "steps", "swebench"] = "sft",
    *,
    messages: bool = False,
    by: Literal["score", "return"] = "score",
    allow_test: bool = False,
    overwrite: bool = False,
    options: Mapping[str, Any] | None = None,
    **filters: Any,
) -> dict[str, Any]:
    """Write the runs' turns to a JSONL or parquet file, with a data card beside it, as `arlenvs export` does.

    Args:
        runs: Runs or their folders.
        out: The file.
        format: `sft`, `preference` or `steps`. `swebench` writes Code's patches for that benchmark's own harness, and
            takes no filters and writes no card.
        messages: Give `sft` one column for the whole conversation.
        by: The outcome that `preference` compares.
        allow_test: Export episodes of a test split too.
        overwrite: Replace the file if it exists.
        options: Options of the environments, which `steps` builds again.
        **filters: `success`, `min_score` and `best` choose episodes. `valid_format` keeps well-formed replies, `valid`
            those whose command the environment took, and `unique` one of each row. For `preference`, `min_margin` is
            the least gap between a pair's outcomes, and `min_count` the least number of tries behind each.

    Returns:
        The `file`, the `card`, the number of `rows`, how many were `left` after each stage, and the `damaged` lines.

    Raises:
        OptionError: The arguments do not go together.
        DataError: A run holds test tasks, nothing passes the filters, or a file cannot be read or written.
    """
    if format not in _FORMATS:
        raise OptionError(unknown("format", format, _FORMATS))
    if by not in ("score", "return"):
        raise OptionError(unknown("outcome", by, ("score", "return")))
    if (messages and format != "sft") or (by != "score" and format != "preference"):
        raise OptionError("--messages goes with --format sft, and --by with --format preference.")
    if format != "preference" and any(filters.get(name) is not None for name in ("min_margin", "min_count")):
        raise OptionError("--min-margin and --min-count go with --format preference.")
    path = Path(out).expanduser()
    opened = _opened(runs if isinstance(runs, list | tuple) else [runs], allow_test or format == "swebench")
    if format == "swebench":
        if Filters.parse(filters, "export").model_dump(exclude_defaults=True):
            raise OptionError("--format swebench takes no filters, since the harness must see every task.")
        check_target(path, (".jsonl",), overwrite)
        return write_predictions(opened, path, overwrite=overwrite)
    card_path = path.with_name(f"{path.name}.card.md")
    check_target(path, (".jsonl", ".parquet"), overwrite)
    check_target(card_path, (".md",), overwrite)
    layout = Layout.of(opened)
    with closing(TurnSource(opened, Filters.parse(filters, "export"))) as source:
        if format == "sft":
            columns, rows = sft_table(source, layout, messages)
        elif format == "preference":
            columns, rows = preference_table(source, layout, by)
        else:
            columns, rows = steps_table(source, layout, options)
        written = write_table(path, source.finished(rows, columns), columns, overwrite=overwrite)
    with writing_to(path.parent):
        write_bytes(
            card_path, _card(path, source, format=format, columns=columns, rows=written).encode(errors="replace")
        )
    return {"file": str(path), "card": str(card_path), "rows": written, "left": source.left, "damaged": source.damaged}


def _opened(runs: Sequence[Any], allow_test: bool) -> list[Run]:
    opened = list({run.path.resolve(): run for run in map(as_run, runs)}.values())
    if not opened:
        raise OptionError("Name at least one run.")
    for run in opened:
        for env_id, record in run.manifest.environments.items():
            if not allow_test and (record.holds_test or holds_test(record.split)):
                raise DataError(
                    f"{run.path} holds test tasks of {env_id} (split {record.split!r}), and training on them would "
                    "spoil its scores. Use 'arlenvs collect', which plays the train split, or add --allow-test."
                )
            if not allow_test and _may_hold_test(record):
                warnings.warn(
                    f"{run.path} was made by 'arlenvs eval', so its tasks of {env_id} ({record.data}) may be test "
                    "data. Do not report on them after training on this. If they are not, --allow-test says so.",
                    stacklevel=3,
                )
    return opened


def _may_hold_test(record: EnvRecord) -> bool:
    """A run that does not say how it was made is suspect where its data has no splits to go by."""
    return record.split == "all" if record.was_evaluated is None else record.was_evaluated and record.split != "train"


def _card(path: Path, source: TurnSource, *, format: str, columns: Mapping[str, Any], rows: int) -> str:
    """The data card that goes beside an export."""
    filters = source.filters.model_dump(exclude_defaults=True)
    records = [(run, *item) for run in source.runs for item in run.manifest.environments.items()]
    sources = (
        (run.path.name, run.manifest.policy, run.manifest.protocol, env_id, r.data, r.split, r.fingerprint)
        for run, env_id, r in records
    )
    lines = [
        f"# {_code(path.name)}\n",
        f"{rows:,} rows in the `{format}` format, written by arlenvs {arlenvs.__version__}.",
        f"Columns: {', '.join(map(_code, columns))}.\n",
        *([_TEST_WARNING] if any(record.holds_test for *_, record in records) else []),
        "## Sources\n",
        "| Run | Policy | Protocol | Environment | Data | Split | Fingerprint |\n|---|---|---|---|---|---|---|",
        *(f"| {' | '.join(map(_code, row))} |" for row in sources),
        "\n## Filters and counts\n",
        f"Filters: {', '.join(_code(f'{name}={value}') for name, value in filters.items()) or 'none'}.\n",
        *(f"- {count:,} {stage}" for stage, count in source.left.items()),
        *([f"- {len(source.damaged):,} damaged lines were skipped"] if source.damaged else []),
        "\n## Licences\n",
        *dict.fromkeys(line for _, env_id, record in records for line in _licences(env_id, record)),
        "- The replies are subject to the terms of the policy or model that wrote them.",
    ]
    return "\n".join(lines) + "\n"


def _licences(env_id: str, record: EnvRecord) -> Iterator[str]:
    name = f"- {_code(env_id)}, {_code(record.data)}"
    if dataset := names_for(registry.short_name(env_id)).get(record.data):
        yield f"{name}: {dataset.credit}. The publisher's terms apply."
    elif record.data == "builtin" and env_id.startswith("arlenvs/"):
        yield f"{name}: generated by arlenvs, MIT."
    else:
        yield f"{name}: not known here. The terms of that data apply."
    for corpus in filter(None, (names_for(CORPUS).get(str(value)) for value in record.given_options.values())):
        yield f"- Passages of {corpus.name}: {corpus.credit}."


def _code(text: object) -> str:
    """A code span that no name can break out of."""
    return "`{}`".format(re.sub(r"[`|\x00-\x1f]", " ", str(text)))
