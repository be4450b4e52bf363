"""Run folders as data sets."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

from arlenvs.core.errors import DataError, OptionError, unknown
from arlenvs.core.splits import holds_test
from arlenvs.datasets.atomic import write_atomically
from arlenvs.datasets.writing import check_target, write_table
from arlenvs.runs.export import preference, sft, steps
from arlenvs.runs.export.card import card
from arlenvs.runs.export.conversation import Layout
from arlenvs.runs.export.source import Filters, Source
from arlenvs.runs.run import Run, as_run
from arlenvs.runs.writer import writing_to

_FORMATS = ("sft", "preference", "steps")


def export(
    runs: Run | str | Path | Sequence[Run | str | Path],
    out: str | Path,
    format: Literal["sft", "preference", "steps"] = "sft",
    *,
    messages: bool = False,
    by: Literal["score", "return"] = "score",
    allow_test: bool = False,
    overwrite: bool = False,
    options: Mapping[str, Any] | None = None,
    **filters: Any,
) -> dict[str, Any]:
    """Write the runs' turns to a JSONL or parquet file, with a data card beside it. Returns the counts.

    The filters are `success`, `min_score`, `best`, `valid_format` and `unique`. `messages` gives `sft` one
    column for the whole conversation. `by` is the outcome that `preference` compares. `options` go to the
    environments, which `steps` builds again.
    """
    _check_choices(format, messages, by)
    path, opened = Path(out).expanduser(), _opened(runs if isinstance(runs, list | tuple) else [runs], allow_test)
    card_path = path.with_name(f"{path.name}.card.md")
    check_target(path, (".jsonl", ".parquet"), overwrite)
    check_target(card_path, (".md",), overwrite)
    layout = Layout.of(opened)
    with closing(Source(opened, Filters.parse(filters, "export"))) as source:
        if format == "sft":
            columns, rows = sft.table(source, layout, messages)
        elif format == "preference":
            columns, rows = preference.table(source, layout, by)
        else:
            columns, rows = steps.table(source, layout, options)
        written = write_table(path, source.finished(rows, columns), columns, overwrite=overwrite)
    with writing_to(path.parent):
        write_atomically(card_path, card(path, format, source, columns, written).encode(errors="replace"))
    return {"file": str(path), "card": str(card_path), "rows": written, "left": source.left, "damaged": source.damaged}


def _check_choices(format: str, messages: bool, by: str) -> None:
    if format not in _FORMATS:
        raise OptionError(unknown("format", format, _FORMATS))
    if by not in ("score", "return"):
        raise OptionError(unknown("outcome", by, ("score", "return")))
    if (messages and format != "sft") or (by != "score" and format != "preference"):
        raise OptionError("--messages goes with --format sft, and --by with --format preference.")


def _opened(runs: Sequence[Any], allow_test: bool) -> list[Run]:
    opened = list({run.path.resolve(): run for run in map(as_run, runs)}.values())
    if not opened:
        raise OptionError("Name at least one run.")
    for run in () if allow_test else opened:
        for env_id, record in run.manifest.environments.items():
            if record.holds_test or holds_test(record.split):
                raise DataError(
                    f"{run.path} holds test tasks of {env_id} (split {record.split!r}), and training on them would "
                    "spoil its scores. Use 'arlenvs collect', which plays the train split, or add --allow-test."
                )
    return opened
